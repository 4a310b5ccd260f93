//! An expression as one nest of loops, in which every operand has a stride for each loop.

use std::{cmp::Reverse, rc::Rc};

use conv_core::{Result, tensor::TensorHandle};
use cubecl::prelude::Client;

use super::{
    Memory, Value,
    kernel::Instruction,
    loops::{Launch, Operand},
    value::{Node, Source, allocate},
    view::{Dims, Obstacle, Walk, row_major},
};

/// More would spill a processor's address registers.
const MOST_BUFFERS: usize = 16;
/// A value that takes more operations is stored for its later readers, and not computed again.
const MOST_REPEATED: usize = 6;

/// A loop along one of the value's axes, or along a part of it.
#[derive(Clone, Copy)]
pub struct Loop {
    pub extent: usize,
    pub axis: usize,
    /// The indices of that axis in each step.
    pub pace: usize,
}

/// A node, as one walk meets it.
struct Visit {
    node: Rc<Node>,
    walk: Walk,
    operands: Dims,
    readers: usize,
    /// The instruction that gives its value.
    instruction: usize,
    /// In its whole expression: the operations, the loads, and a bit for each input that is not broadcast.
    cost: usize,
    loads: usize,
    full_inputs: u64,
}

pub struct Nest {
    /// In the value's row-major order, and none of them 1 long.
    pub loops: Vec<Loop>,
    extents: Vec<usize>,
    /// Operands come before their readers, so the last is the value itself.
    visits: Vec<Visit>,
    inputs: Vec<(Rc<Memory>, Walk)>,
    instructions: Vec<Instruction>,
    numbers: Vec<f32>,
    most_buffers: usize,
}

impl Nest {
    /// Stores any part of the expression that cannot share a kernel with the rest.
    pub fn new(client: &Client, value: &Value) -> Result<Self> {
        // The launch's sizes and its work counters take a binding each.
        let most_buffers = MOST_BUFFERS.min(client.properties().hardware.max_bindings as usize - 2);
        let axes = value.shape.iter().enumerate().filter(|(_, extent)| **extent > 1);
        let mut loops = Vec::from_iter(axes.map(|(axis, &extent)| Loop { extent, axis, pace: 1 }));
        loop {
            let (visits, inputs, instructions, numbers) = Default::default();
            let extents = loops.iter().map(|each| each.extent).collect();
            let mut nest =
                Self { loops, extents, visits, inputs, instructions, numbers, most_buffers };
            let outcome = nest.visit(&value.node, nest.walk(&row_major(&value.shape), 0));
            let part = match outcome {
                Ok(_) if nest.inputs.len() < most_buffers => return Ok(nest),
                Ok(_) => Some(nest.largest_part()),
                Err((node, Obstacle::Tangled)) => {
                    Some(Value { shape: Dims::from_elem(node.shape.iter().product(), 1), node })
                }
                Err((_, Obstacle::Split { index, inner })) => {
                    let whole = nest.loops[index];
                    let outer =
                        Loop { extent: whole.extent / inner, pace: whole.pace * inner, ..whole };
                    nest.loops.splice(index..=index, [outer, Loop { extent: inner, ..whole }]);
                    None
                }
            };
            loops = std::mem::take(&mut nest.loops);
            drop(nest);
            if let Some(part) = part {
                Self::new(client, &part)?.store(client, &part)?;
            }
        }
    }

    /// The walk through a tensor of the value's shape.
    fn walk(&self, strides: &[usize], start: usize) -> Walk {
        Walk {
            start,
            strides: self.loops.iter().map(|each| each.pace * strides[each.axis]).collect(),
        }
    }

    fn visit(&mut self, node: &Rc<Node>, walk: Walk) -> Result<usize, (Rc<Node>, Obstacle)> {
        let is_same = |visit: &Visit| Rc::ptr_eq(&visit.node, node) && visit.walk == walk;
        if let Some(index) = self.visits.iter().position(is_same) {
            self.visits[index].readers += 1;
            return Ok(index);
        }
        let blame = |obstacle| (node.clone(), obstacle);
        let (mut operands, mut cost, mut loads, mut full_inputs) = (Dims::new(), 0, 0, 0);
        let instruction = match &*node.source.borrow() {
            Source::Number(number) => {
                self.numbers.push(*number as f32);
                Some(Instruction::Number(self.numbers.len() - 1))
            }
            Source::Stored(memory) => {
                let inside = memory.view.follow(&self.extents, &walk).map_err(blame)?;
                loads = 1;
                full_inputs = u64::from(!inside.strides.contains(&0)) << (self.inputs.len() % 64);
                self.inputs.push((memory.clone(), inside));
                Some(Instruction::Load(self.inputs.len() - 1))
            }
            Source::Viewed(viewed, view) => {
                let inside = view.follow(&self.extents, &walk).map_err(blame)?;
                operands.push(self.visit(viewed, inside)?);
                None
            }
            Source::Computed(function, nodes) => {
                for operand in nodes {
                    operands.push(self.visit(operand, walk.clone())?);
                }
                cost = if function.is_slow() { MOST_REPEATED + 1 } else { 1 };
                let operand = |index: usize| operands.get(index).unwrap_or(&operands[0]);
                let results = [0, 1, 2].map(|index| self.visits[*operand(index)].instruction);
                Some(Instruction::Apply(*function, results))
            }
        };
        for operand in operands.iter().map(|&index| &self.visits[index]) {
            (cost, loads) =
                (operand.cost.saturating_add(cost), operand.loads.saturating_add(loads));
            full_inputs |= operand.full_inputs;
        }
        self.instructions.extend(instruction);
        let instruction = match instruction {
            Some(_) => self.instructions.len() - 1,
            None => self.visits[operands[0]].instruction,
        };
        let node = node.clone();
        self.visits.push(Visit {
            node,
            walk,
            operands,
            readers: 1,
            instruction,
            cost,
            loads,
            full_inputs,
        });
        Ok(self.visits.len() - 1)
    }

    /// A part of the expression that has many inputs, and few enough for a kernel.
    fn largest_part(&self) -> Value {
        let mut visit = self.root();
        while visit.loads >= self.most_buffers {
            let operands = visit.operands.iter().map(|&index| &self.visits[index]);
            visit = operands.max_by_key(|operand| operand.loads).expect("only operands add loads");
        }
        Value { node: visit.node.clone(), shape: visit.node.shape.clone() }
    }

    fn root(&self) -> &Visit {
        self.visits.last().expect("a nest has visited its value")
    }

    /// If the value only views memory, and each of its axes steps evenly: the stride of each.
    pub fn as_view(&self, shape: &[usize]) -> Option<(&Memory, Walk)> {
        let ([(memory, walk)], 1) = (&self.inputs[..], self.instructions.len()) else {
            return None;
        };
        let (mut strides, mut natural) = (Dims::from_elem(0, shape.len()), 1);
        for axis in (0..shape.len()).rev() {
            let finest = self.loops.iter().rposition(|each| each.axis == axis);
            strides[axis] = finest.map_or(natural, |index| walk.strides[index]);
            natural = (strides[axis] * shape[axis]).max(1);
        }
        (self.walk(&strides, walk.start) == *walk)
            .then_some((memory, Walk { start: walk.start, strides }))
    }

    /// The strides whose order the loops and the results should take: those of a large input.
    /// Between layouts it prefers the unusual one, since that is a convolution's.
    pub fn leading_strides(&self) -> &[usize] {
        let walks =
            self.inputs.iter().map(|(_, walk)| walk).filter(|walk| !walk.strides.contains(&0));
        let leading =
            walks.min_by_key(|walk| walk.strides.is_sorted_by(|outer, inner| outer > inner));
        &leading.unwrap_or(&self.root().walk).strides
    }

    /// The value's axes from the slowest, as its result should lie.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        let (leading, mut strides) = (self.leading_strides(), Vec::with_capacity(rank));
        for axis in 0..rank {
            let parts = self.loops.iter().zip(leading).filter(|(each, _)| each.axis == axis);
            let before = strides.last().copied().unwrap_or(usize::MAX);
            strides.push(parts.map(|(_, &stride)| stride).min().unwrap_or(before));
        }
        slowest_first(&strides)
    }

    /// Computes its value into a new tensor, which later readers of that value get too.
    pub fn store(self, client: &Client, value: &Value) -> Result<TensorHandle> {
        let tensor = allocate(client, &value.shape, &self.order(value.shape.len()), value.dtype())?;
        self.write(client, &tensor, 0, true)?;
        value.node.store(tensor.clone());
        Ok(tensor)
    }

    /// Computes the value into a tensor that has its axes. `is_whole` says that it fills that tensor.
    pub fn write(
        self,
        client: &Client,
        tensor: &TensorHandle,
        start: usize,
        is_whole: bool,
    ) -> Result<()> {
        let walk = self.walk(tensor.strides(), start);
        let order = slowest_first(&walk.strides);
        let target = (Operand::new(&Memory::new(tensor.clone()), walk), self.root().instruction);
        self.launch(client, order, Some(target), is_whole, |launch| launch.run(client))
    }

    /// Gives `run` a launch that computes the value, and also stores the parts that are needed later.
    pub fn launch<T>(
        self,
        client: &Client,
        order: Vec<usize>,
        target: Option<(Operand, usize)>,
        can_share_target: bool,
        run: impl FnOnce(Launch) -> Result<T>,
    ) -> Result<T> {
        let (mut outputs, mut stored) = (Vec::from_iter(target), Vec::new());
        let first_shared = if can_share_target { 0 } else { outputs.len() };
        // Whether something outside this kernel will read each node, and whether from memory.
        let mut needs = vec![(false, false); self.visits.len()];
        for (index, visit) in self.visits.iter().enumerate().rev() {
            let is_target = index + 1 == self.visits.len() && can_share_target;
            let is_needed = needs[index].0 || Rc::strong_count(&visit.node) > visit.readers + 1;
            let is_wanted = needs[index].1 || visit.node.is_wanted.get();
            if is_target || !is_needed {
                continue;
            }
            let is_computed = matches!(*visit.node.source.borrow(), Source::Computed(..));
            let written =
                (first_shared..outputs.len()).find(|&at| outputs[at].1 == visit.instruction);
            let is_dear = visit.cost > MOST_REPEATED || visit.full_inputs.count_ones() > 1;
            let has_room = self.inputs.len() + outputs.len() + 1 < self.most_buffers;
            let pays = written.is_some() || (is_wanted || is_dear) && has_room;
            if is_computed && pays && self.meets_each_element_once(visit) {
                if written.is_none() {
                    let tensor = allocate(client, &self.extents, &order, visit.node.dtype)?;
                    let walk = Walk { start: 0, strides: tensor.strides()[..].into() };
                    outputs.push((Operand::new(&Memory::new(tensor), walk), visit.instruction));
                }
                let (output, _) = &outputs[written.unwrap_or(outputs.len() - 1)];
                stored.push((&visit.node, self.as_seen_by(visit, output)));
            } else {
                for &operand in &visit.operands {
                    needs[operand] = (true, needs[operand].1 || is_wanted && !is_computed);
                }
            }
        }
        let inputs = self.inputs.into_iter().map(|(memory, walk)| Operand::new(&memory, walk));
        let result = run(Launch {
            extents: self.extents,
            order,
            instructions: self.instructions,
            numbers: self.numbers,
            inputs: inputs.collect(),
            outputs,
        })?;
        stored.into_iter().for_each(|(node, tensor)| node.store(tensor));
        Ok(result)
    }

    fn meets_each_element_once(&self, visit: &Visit) -> bool {
        let mut fastest_first = slowest_first(&visit.walk.strides).into_iter().rev();
        let fill = |count, index: usize| {
            (visit.walk.strides[index] == count).then_some(count * self.extents[index])
        };
        fastest_first.try_fold(1, fill) == Some(visit.node.shape.iter().product())
    }

    /// An output, with its axes in the order in which a node numbers its elements.
    fn as_seen_by(&self, visit: &Visit, output: &Operand) -> TensorHandle {
        let order = slowest_first(&visit.walk.strides);
        let sorted = |list: &[usize]| Vec::from_iter(order.iter().map(|&index| list[index]));
        let (shape, strides) = (sorted(&self.extents), sorted(&output.walk.strides));
        TensorHandle::new(output.handle.clone(), &shape[..], &strides[..], output.dtype)
    }

    /// The instruction that gives the value.
    pub fn result(&self) -> usize {
        self.root().instruction
    }
}

pub fn slowest_first(strides: &[usize]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..strides.len());
    order.sort_by_key(|&index| Reverse(strides[index]));
    order
}
