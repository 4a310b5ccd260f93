//! The pools whose windows slide.

use conv_core::{
    PerAxis, Plan, Policy, Result, WindowArgs,
    internal::{
        Call, NEW,
        Target::{self, Given, New},
    },
    tensor::TensorHandle,
};
use cubecl::prelude::{Client, ElemType};

use super::methods::{average_methods, backward_methods, forward_methods, max_methods, ranks};
use crate::{
    IndexType,
    backward::{self, Saved},
    forward,
    problem::Problem,
    reduction::{Divisor, Kind},
};

/// Windows of this size with a stride of the same size, as in PyTorch.
fn tiling<const D: usize>(kernel: impl Into<PerAxis<D>>) -> WindowArgs<D> {
    let kernel = kernel.into();
    WindowArgs::new(kernel).stride(kernel)
}

/// The largest value of each window over `D` spatial axes.
///
/// Of equal values the first wins. A NaN beats every number, and of several the last wins.
/// Padding never wins, and a window that lies wholly in it gives -∞.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct MaxPool<const D: usize> {
    args: WindowArgs<D>,
    policy: Policy,
}

ranks!(MaxPool: MaxPool1d, MaxPool2d, MaxPool3d);

impl<const D: usize> MaxPool<D> {
    /// Windows of this size with a stride of the same size, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis<D>>) -> Self {
        tiling(kernel).into()
    }

    conv_core::setters!(args: stride, padding, dilation, ceil_mode);
    conv_core::getters!(args: get_kernel, get_stride, get_padding, get_dilation, get_ceil_mode);
    max_methods!();

    fn problem(&self, input: &[usize]) -> Result<Problem> {
        Problem::sliding(Kind::Max, &self.args, self.policy, input)
    }
}

impl<const D: usize> From<WindowArgs<D>> for MaxPool<D> {
    fn from(args: WindowArgs<D>) -> Self {
        Self { args, policy: Policy::new() }
    }
}

/// The mean of each window over `D` spatial axes. A window with nothing to count gives 0.
///
/// ```
/// use pool3d::{AvgPool1d, cubecl, tensor};
///
/// let client = cubecl::Device::default().client();
/// let input = tensor::upload(&client, [1, 1, 2], &[2.0f32, 4.0])?;
/// let pool = AvgPool1d::new(2).padding(1);
/// let mean = |pool: AvgPool1d| tensor::download::<f32>(&client, &pool.forward(&client, &input)?);
/// assert_eq!(mean(pool)?, [1.0, 2.0]);
/// assert_eq!(mean(pool.count_include_pad(false))?, [2.0, 4.0]);
/// assert_eq!(mean(pool.divisor(4))?, [0.5, 1.0]);
/// # Ok::<(), pool3d::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct AvgPool<const D: usize> {
    args: WindowArgs<D>,
    count_include_pad: bool,
    divisor: Option<usize>,
    policy: Policy,
}

ranks!(AvgPool: AvgPool1d, AvgPool2d, AvgPool3d);

impl<const D: usize> AvgPool<D> {
    /// Windows of this size with a stride of the same size, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis<D>>) -> Self {
        tiling(kernel).into()
    }

    conv_core::setters!(args: stride, padding, dilation, ceil_mode);
    conv_core::getters!(args: get_kernel, get_stride, get_padding, get_dilation, get_ceil_mode);

    /// Sets whether taps in the padding count, as they do by default. A ceil-mode overhang never does.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    /// Divides every sum by this, in place of its count of taps. `None` goes back to the count.
    pub fn divisor(self, divisor: impl Into<Option<usize>>) -> Self {
        Self { divisor: divisor.into(), ..self }
    }

    /// Whether taps in the padding count.
    pub fn get_count_include_pad(&self) -> bool {
        self.count_include_pad
    }

    /// What every sum is divided by, unless that is its count of taps.
    pub fn get_divisor(&self) -> Option<usize> {
        self.divisor
    }

    average_methods!();

    fn problem(&self, input: &[usize]) -> Result<Problem> {
        let divisor = match self.divisor {
            Some(divisor) => Divisor::Fixed(divisor),
            None if self.count_include_pad => Divisor::TapsInPaddedInput,
            None => Divisor::TapsInInput,
        };
        Problem::sliding(Kind::Average(divisor), &self.args, self.policy, input)
    }
}

#[doc(hidden)]
impl<const D: usize> conv_core::internal::LinearMap for AvgPool<D> {
    conv_core::linear_map!(input_size);
}

impl<const D: usize> From<WindowArgs<D>> for AvgPool<D> {
    fn from(args: WindowArgs<D>) -> Self {
        Self { args, count_include_pad: true, divisor: None, policy: Policy::new() }
    }
}

/// The norm `(Σ |x|^p)^(1/p)` of each window over `D` spatial axes, as in ONNX.
///
/// PyTorch's `lp_pool` takes no absolute value, so it differs for odd `p` on negative inputs.
/// The sum is kept in f32, and must stay within its range.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct LpPool<const D: usize> {
    p: f32,
    args: WindowArgs<D>,
    policy: Policy,
}

ranks!(LpPool: LpPool1d, LpPool2d, LpPool3d);

impl<const D: usize> LpPool<D> {
    /// Windows of this size with a stride of the same size, for a `p` above 0.
    ///
    /// An infinite `p` gives the largest magnitude, and the first such tap gets the gradient.
    pub fn new(p: f32, kernel: impl Into<PerAxis<D>>) -> Self {
        Self::from_window(p, tiling(kernel))
    }

    /// The same, with all of the window's arguments at once.
    pub fn from_window(p: f32, args: WindowArgs<D>) -> Self {
        Self { p, args, policy: Policy::new() }
    }

    conv_core::setters!(args: stride, padding, dilation, ceil_mode);
    conv_core::getters!(args: get_kernel, get_stride, get_padding, get_dilation, get_ceil_mode);
    forward_methods!();

    /// The norm's exponent.
    pub fn get_p(&self) -> f32 {
        self.p
    }

    conv_core::call_methods! {
        backward_call(grad_output: &TensorHandle, input: &TensorHandle);
        /// The gradient for `input`, in `grad_output`'s memory order. It is 0 where a norm is.
        ///
        /// The norms are found again, in f32 workspace, because stored 16-bit ones are too coarse.
        ///
        /// # Errors
        ///
        /// If `grad_output` is not what a forward pass gives, or the workspace limit is too low.
        backward_input, plan_backward_input();
        /// As [`Self::backward_input`], overwriting every element of `grad_input`.
        backward_input_into, plan_backward_input_into(grad_input);
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        input: &'a TensorHandle,
        grad_input: Target<'a>,
    ) -> Result<Call<'a>> {
        let (shape, saved) = (input.shape(), Saved::Input(input));
        backward::call(client, self.problem(shape)?, shape, grad_output, saved, grad_input)
    }

    fn problem(&self, input: &[usize]) -> Result<Problem> {
        Problem::sliding(Kind::Lp(self.p), &self.args, self.policy, input)
    }
}
