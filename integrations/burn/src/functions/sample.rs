//! Sampling by a grid, a flow or a matrix, affine grids, and resizing.

use burn::tensor::Tensor;
use conv_core::{Operand, Plan, Result, cubecl::prelude::Client, tensor::TensorHandle};
use grid_sample::{AffineGrid, AffineSample, FlowSample, GridSample, Resize};

use super::request::Request;
use crate::operator::{Backward, Group, Handles, Linear, Operator, Specs, forward_from};

const INPUT: usize = 0;
const POINTS: usize = 1;

macro_rules! sampler {
    (
        #[$doc:meta]
        $sampler:ident: $function:ident, $fallible:ident($points:ident: $type:ty as $role:ident), $backward:ident
    ) => {
        function! {
            #[$doc]
            ///
            #[doc = concat!("`", stringify!($points), "` is f32 or of the input's type.")]
            fn $function, $fallible(input: Tensor<R>, $points: $type, operation: $sampler<D>) -> Tensor<R> |name| {
                Request::new(name, Operand::Input, input).second(Operand::$role, $points).run(operation)
            }
        }

        impl<const D: usize> Operator for $sampler<D> {
            forward_from!(0, 1);

            fn saves(&self, operand: usize, wanted: &[bool]) -> bool {
                operand == POINTS || wanted[POINTS]
            }

            fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
                let (gradient, points) = (pass.grad_output, pass.saved(POINTS));
                Ok(match pass.wanted {
                    [_, false] => vec![self.backward_input(client, gradient, points, pass.size(INPUT))?],
                    [false, _] => vec![self.$backward(client, gradient, pass.saved(INPUT), points)?],
                    _ => <[_; 2]>::from(self.backward(client, gradient, pass.saved(INPUT), points)?).into(),
                })
            }
        }
    };
}

sampler! {
    /// Samples `[N, C, *size]` at a grid of `[N, *points, D]`: x first, the input between -1 and 1.
    GridSample: grid_sample, try_grid_sample(grid: Tensor<R> as Grid), backward_grid
}

sampler! {
    /// Samples pixel `p + flow[p]` for a flow of `[N, *points, D]`: x first, in pixels.
    FlowSample: flow_sample, try_flow_sample(flow: Tensor<R> as Flow), backward_flow
}

sampler! {
    /// Samples at the [`affine_grid`] of a `theta` of `[N, D, D + 1]`, with no grid in memory.
    AffineSample: affine_sample, try_affine_sample(theta: Tensor<3> as Theta), backward_theta
}

function! {
    /// The grid of `[N, *size, D]` that a `theta` of `[N, D, D + 1]` makes of the output's coordinates.
    fn affine_grid, try_affine_grid(theta: Tensor<3>, operation: AffineGrid<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Theta, theta).run(operation)
    }
}

impl<const D: usize> Operator for AffineGrid<D> {
    forward_from!(0);

    fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
        Ok(vec![self.backward_theta(client, pass.grad_output)?])
    }
}

function! {
    /// Resizes the spatial axes of `[N, C, *size]`, as PyTorch's `interpolate` does.
    #[doc(alias = "interpolate", alias = "upsample", alias = "bilinear", alias = "trilinear")]
    fn resize, try_resize(input: Tensor<R>, operation: Resize<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}
