//! Timing one pass of a layer.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use burn::{
    backend::{
        Autodiff, Flex,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, Ops, OpsKind, unary},
        },
        tensor::FloatTensor,
    },
    tensor::Tensor,
};

use crate::{
    operands::{Loader, Operand},
    steady::steady_micros,
    task::Reply,
};

/// A backward pass needs a graph of its own, made before the clock starts.
const MOST_CALLS: u32 = 100;

type Results = Vec<(String, Box<dyn Operand>)>;

pub fn time<const R: usize>(mut loader: Loader, layer: impl Fn() -> Tensor<R>) -> Result<Reply> {
    let grad_output = loader.optional::<R>("grad_output")?;
    let Loader { folder, device, leaves, .. } = loader;
    let batch = |count: u32| -> Result<(Duration, Results)> {
        let roots =
            grad_output.iter().flat_map(|gradient| (0..count).map(|_| seeded(layer(), gradient)));
        let mut roots = roots.collect::<Result<Vec<_>>>()?;
        device.sync()?;
        let (start, mut results) = (Instant::now(), Results::new());
        for _ in 0..count {
            results = match roots.pop().map(|root| root.backward()) {
                None => vec![("output".into(), Box::new(layer()))],
                Some(gradients) => {
                    let found = leaves
                        .iter()
                        .map(|(role, leaf)| Some((role.clone(), leaf.gradient(&gradients)?)));
                    found.collect::<Option<_>>().context("an operand got no gradient")?
                }
            };
            // While the results are held, so that fusion cannot leave them out.
            device.flush()?;
        }
        device.sync()?;
        Ok((start.elapsed(), results))
    };

    let (first, results) = batch(1)?;
    for (role, result) in results {
        fs::write(folder.join(role), bytemuck::cast_slice(&result.values()?))?;
    }
    let micros = steady_micros(MOST_CALLS, |count| Ok(batch(count)?.0))?;
    Ok(Reply::Timed { micros, first_micros: first.as_secs_f64() * 1e6, device_micros: None })
}

/// A scalar whose backward pass hands `gradient` to `output` as it is. Multiplying by it would add
/// kernels that our side does not run.
fn seeded<const R: usize>(output: Tensor<R>, gradient: &Tensor<R>) -> Result<Tensor<1>> {
    #[derive(Debug)]
    struct Seed;

    let unexpected = |error| anyhow!("a tensor is on another backend: {error:?}");
    // Burn converts a tensor only to a backend that is named, so this cannot be a generic function.
    macro_rules! on {
        ($Backend:ty) => {{
            impl Backward<$Backend, 1> for Seed {
                type State = FloatTensor<$Backend>;

                fn backward(
                    self,
                    ops: Ops<Self::State, 1>,
                    gradients: &mut Gradients,
                    _: &mut Checkpointer,
                ) {
                    unary::<$Backend, _>(ops.parents, ops.node, gradients, |_| ops.state);
                }
            }

            let scalar = Tensor::<1>::zeros([1], &gradient.device());
            let scalar = scalar.try_into_primitive::<$Backend>().map_err(unexpected)?;
            let gradient = gradient.clone().try_into_primitive::<$Backend>().map_err(unexpected)?;
            let output = output.try_into_primitive::<Autodiff<$Backend>>().map_err(unexpected)?;
            let prepared =
                Backward::<$Backend, 1>::prepare::<NoCheckpointing>(Seed, [output.node()]);
            Tensor::from_primitive::<Autodiff<$Backend>>(
                match prepared.compute_bound().stateful() {
                    OpsKind::Tracked(node) => node.finish(gradient, scalar),
                    OpsKind::UnTracked(node) => node.finish(scalar),
                },
            )
        }};
    }
    #[cfg(feature = "burn-peer")]
    if gradient.device() != burn::tensor::Device::flex() {
        return Ok(on!(burn::backend::Cube));
    }
    Ok(on!(Flex))
}
