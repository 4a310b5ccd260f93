//! Recording a call in Burn's graph, with no more than the wanted gradients read.

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn_autodiff::{
    Autodiff, NodeId,
    checkpoint::{base::Checkpointer, strategy::CheckpointStrategy},
    grads::Gradients,
    ops::{Backward, Ops, OpsKind},
};
use conv_core::Result;

use super::{Call, Extension, Outcome, Tensors, fail};
use crate::operator::Group;

impl<B: Extension, C: CheckpointStrategy> Extension for Autodiff<B, C> {
    fn run(operands: Tensors<Self>, call: Call) -> Outcome<Self> {
        Outcome::of(|| match operands.floats.len() {
            1 => record::<B, C, 1>(operands, call),
            2 => record::<B, C, 2>(operands, call),
            3 => record::<B, C, 3>(operands, call),
            4 => record::<B, C, 4>(operands, call),
            5 => record::<B, C, 5>(operands, call),
            _ => unreachable!("a `Request` has one to five floats"),
        })
    }
}

fn record<B: Extension, C: CheckpointStrategy, const N: usize>(
    operands: Tensors<Autodiff<B, C>>,
    mut call: Call,
) -> Result<Tensors<Autodiff<B, C>>> {
    let (specs, Group { floats, indices }) = (operands.specs(), operands);
    let wanted: Vec<bool> = floats.iter().map(|float| float.is_tracked()).collect();
    if wanted.contains(&true)
        && let Some(operator) = call.operator.for_training(&specs)?
    {
        call = Call::forward(call.name, operator, &specs)?;
    }
    let values = floats.iter().map(|float| float.primitive().clone()).collect();
    let mut results =
        B::run(Group { floats: values, indices: indices.clone() }, call.clone()).into_result()?;
    let output = results.floats.remove(0);

    let parents = std::array::from_fn(|operand| floats[operand].node());
    let output = match Backward::<B, N>::prepare::<C>(Step, parents).compute_bound().stateful() {
        OpsKind::UnTracked(node) => node.finish(output),
        OpsKind::Tracked(mut node) => {
            let saved = (0..N).filter(|&operand| call.operator.saves(operand, &wanted));
            let saved = saved.map(|operand| node.checkpoint(&floats[operand])).collect();
            let indices = indices.or_else(|| results.indices.clone());
            node.finish(Tape { call: call.backward(specs, wanted), saved, indices }, output)
        }
    };
    Ok(Group { floats: vec![output], indices: results.indices })
}

#[derive(Debug)]
struct Step;

/// A backward pass in waiting. Operands are kept by their nodes, so that checkpointing may
/// compute them again.
#[derive(Clone, Debug)]
struct Tape<B: Extension> {
    call: Call,
    saved: Vec<NodeId>,
    indices: Option<IntTensor<B>>,
}

impl<B: Extension, const N: usize> Backward<B, N> for Step {
    type State = Tape<B>;

    fn backward(
        self,
        ops: Ops<Tape<B>, N>,
        grads: &mut Gradients,
        checkpointer: &mut Checkpointer,
    ) {
        let Tape { call, saved, indices } = ops.state;
        let saved =
            saved.into_iter().map(|node| checkpointer.retrieve_node_output::<FloatTensor<B>>(node));
        let floats = [grads.consume::<B>(&ops.node)].into_iter().chain(saved).collect();
        let name = call.name;
        let gradients = B::run(Group { floats, indices }, call).into_result();
        let gradients =
            gradients.unwrap_or_else(|error| fail(&format!("{name} (backward)"), &error));
        for (parent, gradient) in ops.parents.into_iter().flatten().zip(gradients.floats) {
            grads.register::<B>(parent.id, gradient);
        }
    }
}
