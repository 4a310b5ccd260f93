//! A segment's operations as steps, each with the tensors that nothing reads after it.

use std::{collections::HashMap, ops::Range};

use burn::tensor::DType;
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};

use super::{
    basic::{Argument, Basic, Kind},
    claim::Claim,
    epilogue::{Epilogue, Search},
    matmul,
};
use crate::accelerate::lazy::{Function, Reduction};

pub enum Action {
    /// With the epilogues that it can try, from the shortest. Their steps come next.
    Claim(Claim, Vec<Epilogue>),
    Basic(Basic),
    Burn,
}

pub struct Step {
    pub action: Action,
    pub operations: Range<usize>,
    pub last_reads: Vec<TensorId>,
    /// Its results that nothing reads.
    pub unread: Vec<TensorId>,
}

/// What becomes of a tensor.
#[derive(Clone, Copy, Default)]
pub struct Fate {
    /// Whether the segment ends its life, and whether the segment reads it.
    pub ends: bool,
    pub is_read: bool,
}

pub struct Steps {
    pub list: Vec<Step>,
    /// By id, since a segment numbers its tensors from 0.
    pub fates: Vec<Fate>,
}

pub fn number(id: TensorId) -> usize {
    id.value() as usize
}

impl Steps {
    /// On the processor every basic operation is ours, and elsewhere only those of an epilogue.
    pub fn new(operations: &[OperationIr], is_processor: bool) -> Self {
        let (mut list, mut next) = (Vec::new(), 0);
        let step = |action, operations| Step {
            action,
            operations,
            last_reads: Vec::new(),
            unread: Vec::new(),
        };
        let alone = |index: usize, is_ours: bool| {
            let basic = Basic::of(&operations[index]).filter(|_| is_ours);
            let is_drop = matches!(operations[index], OperationIr::Drop(_));
            (!is_drop).then(|| step(basic.map_or(Action::Burn, Action::Basic), index..index + 1))
        };
        while next < operations.len() {
            let rest = &operations[next..];
            let Some(claim) =
                Claim::of(rest).or_else(|| matmul::claim(rest).filter(|_| is_processor))
            else {
                list.extend(alone(next, is_processor));
                next += 1;
                continue;
            };
            let (search, after) =
                (Search::new(&claim, &rest[claim.length..], is_processor), next + claim.length);
            let preparing = (0..search.length).filter(|index| !search.dependent.contains(index));
            list.extend(preparing.filter_map(|index| alone(after + index, true)));
            list.push(step(Action::Claim(claim, search.epilogues), next..after));
            list.extend(search.dependent.iter().filter_map(|index| alone(after + index, true)));
            next = after + search.length;
        }
        share_sums(&mut list);
        let fates = find_fates(operations, &mut list);
        Self { list, fates }
    }
}

/// Divides an earlier sum in place of a mean of the same terms, as a batch norm's gradient has them.
fn share_sums(steps: &mut [Step]) {
    let mut sums = HashMap::<(TensorId, usize), TensorIr>::new();
    for step in steps {
        let Action::Basic(Basic { kind, arguments, result }) = &mut step.action else { continue };
        let Some(terms) = arguments[0].tensor().filter(|terms| terms.dtype == DType::F32).cloned()
        else {
            continue;
        };
        match kind {
            Kind::Reduce(Reduction::Sum, axes) if axes.len() == 1 => {
                sums.insert((terms.id, axes[0]), result.clone());
            }
            Kind::Mean(axes) if axes.len() == 1 => {
                if let Some(sum) = sums.get(&(terms.id, axes[0])) {
                    *arguments = vec![sum.into(), Argument::Extent(terms, axes[0])];
                    *kind = Kind::Map(Function::Div);
                }
            }
            _ => {}
        }
    }
}

/// Burn often drops a tensor long after its last reader, so the steps' own reads decide.
fn find_fates(operations: &[OperationIr], steps: &mut [Step]) -> Vec<Fate> {
    let tensors = || operations.iter().flat_map(OperationIr::nodes);
    let mut fates =
        vec![Fate::default(); tensors().map(|tensor| number(tensor.id) + 1).max().unwrap_or(0)];
    for tensor in tensors() {
        fates[number(tensor.id)].ends |= tensor.status == TensorStatus::ReadWrite;
    }
    for step in steps.iter_mut().rev() {
        let own = &operations[step.operations.clone()];
        let reads = match &step.action {
            Action::Basic(basic) => Vec::from_iter(basic.tensors()),
            _ => own.iter().flat_map(OperationIr::inputs).collect(),
        };
        for tensor in reads {
            let fate = &mut fates[number(tensor.id)];
            step.last_reads.extend((fate.ends && !fate.is_read).then_some(tensor.id));
            fate.is_read = true;
        }
        let results = own.iter().flat_map(OperationIr::outputs).map(|result| result.id);
        step.unread
            .extend(results.filter(|&id| fates[number(id)].ends && !fates[number(id)].is_read));
    }
    fates
}
