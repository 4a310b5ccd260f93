//! The resize operation.

mod args;
mod bands;
mod filter;
mod kernels;
mod passes;
mod tables;
mod weights;

use conv_core::{
    Operand, PerAxis, Policy, Result,
    internal::{
        Call, LinearMap, Operands, Target, expect_float, expect_image, streaming_preference,
    },
    tensor::{MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use self::args::{Extent, ResizeArgs};
pub use self::args::{ResizeMode, Scale};

/// Resizes `D` spatial axes, one at a time, as PyTorch's `interpolate` does.
///
/// With a step of `input / output`, or of `1 / scale`, output `i` of an axis reads:
///
/// | Mode | At |
/// |---|---|
/// | [`Nearest`](ResizeMode::Nearest) | ⌊i·step⌋ |
/// | [`NearestExact`](ResizeMode::NearestExact) | ⌊(i + ½)·step⌋ |
/// | [`Linear`](ResizeMode::Linear), [`Cubic`](ResizeMode::Cubic) | (i + ½)·step - ½, and repeats the edge |
/// | [`Lanczos`](ResizeMode::Lanczos) | The same, and leaves out what lies beyond the edge |
/// | Those three with [`align_corners`](Self::align_corners) | i·(input - 1)/(output - 1) |
///
/// ```
/// use grid_sample::{Resize1d, ResizeMode, cubecl, tensor};
///
/// let client = cubecl::Device::default().client();
/// let signal = tensor::upload(&client, [1, 1, 2], &[0.0f32, 4.0])?;
///
/// let double = Resize1d::by_scale(2.0).mode(ResizeMode::Linear);
/// let output = double.forward(&client, &signal)?;
/// assert_eq!(tensor::download::<f32>(&client, &output)?, [0.0, 1.0, 3.0, 4.0]);
///
/// let gradient = double.backward_input(&client, &output, [2])?;
/// assert_eq!(tensor::download::<f32>(&client, &gradient)?, [1.5, 6.5]);
/// # Ok::<(), grid_sample::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "interpolate", alias = "upsample", alias = "downsample", alias = "resample")]
#[must_use]
pub struct Resize<const D: usize> {
    args: ResizeArgs<D>,
    policy: Policy,
}

/// A resize of `[N, C, W]`.
pub type Resize1d = Resize<1>;
/// A resize of `[N, C, H, W]`.
#[doc(alias = "bilinear", alias = "bicubic")]
pub type Resize2d = Resize<2>;
/// A resize of `[N, C, D, H, W]`.
#[doc(alias = "trilinear", alias = "tricubic")]
pub type Resize3d = Resize<3>;

impl<const D: usize> Resize<D> {
    /// To an output with these spatial axes, in the nearest mode.
    pub fn to_size(output_size: impl Into<PerAxis<D>>) -> Self {
        let size: [usize; D] = output_size.into().into();
        Self { args: ResizeArgs::new(size.map(Extent::Size)), policy: Policy::new() }
    }

    /// To ⌊input·scale⌋ outputs on each axis, in the nearest mode.
    pub fn by_scale(scale: impl Into<Scale<D>>) -> Self {
        Self { args: ResizeArgs::new(scale.into().0.map(Extent::Scale)), policy: Policy::new() }
    }

    /// Sets how a point between pixels gets its value. The default is nearest.
    pub fn mode(mut self, mode: ResizeMode) -> Self {
        self.args.mode = mode;
        self
    }

    /// Lines up the centres of the corner pixels, not their outer edges. Not for the nearest modes.
    pub fn align_corners(mut self, align_corners: bool) -> Self {
        self.args.align_corners = align_corners;
        self
    }

    /// Widens the filter by the step where an axis shrinks, as Pillow does. Not for the nearest modes.
    ///
    /// The cubic filter then has A = -0.5, and the weights that lie inside the input are scaled to add up to 1.
    pub fn antialias(mut self, antialias: bool) -> Self {
        self.args.antialias = antialias;
        self
    }

    conv_core::policy_setter!();

    /// The output's spatial extents, unless a scale was given in their place.
    pub fn get_output_size(&self) -> Option<[usize; D]> {
        let sizes =
            self.args.extents.iter().filter_map(|extent| {
                if let Extent::Size(size) = *extent { Some(size) } else { None }
            });
        Vec::from_iter(sizes).try_into().ok()
    }

    /// The scale of each axis, if one was given.
    pub fn get_scale(&self) -> Option<[f64; D]> {
        let scales = self.args.extents.iter().filter_map(|extent| {
            if let Extent::Scale(bits) = *extent { Some(f64::from_bits(bits)) } else { None }
        });
        Vec::from_iter(scales).try_into().ok()
    }

    /// How an output gets its value from the pixels near it.
    pub fn get_mode(&self) -> ResizeMode {
        self.args.mode
    }

    /// Whether the corner pixels of the input and the output have the same centres.
    pub fn get_align_corners(&self) -> bool {
        self.args.align_corners
    }

    /// Whether the filter widens where an axis shrinks.
    pub fn get_antialias(&self) -> bool {
        self.args.antialias
    }

    /// The output's shape, or the error that this input would get.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(self.args.resolve(input)?.output_shape)
    }

    conv_core::call_methods! {
        forward_call(input: &TensorHandle);
        /// Resizes `[N, C, *size]` into a tensor of the same type and memory order.
        ///
        /// # Errors
        ///
        /// If a scale is not a finite number above 0, an output axis would be empty, a nearest mode has
        /// `align_corners` or `antialias`, or no kernel fits the device and the policy.
        forward, plan();
        /// As [`Self::forward`], overwriting `output`, which may share no memory with `input`.
        forward_into, plan_into(output);
    }

    conv_core::call_methods! {
        backward_call(grad_output: &TensorHandle);
        /// The gradient for an input whose spatial axes are `input_size`, with the same bits on every run.
        ///
        /// # Errors
        ///
        /// If a forward pass over such an input would fail, or would not have `grad_output`'s shape.
        backward_input, plan_backward_input(input_size: [usize; D]);
        /// As [`Self::backward_input`], overwriting every element of `grad_input`.
        backward_input_into, plan_backward_input_into(grad_input);
    }

    fn forward_call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let (resolved, dtype) = (self.args.resolve(input.shape())?, input.dtype);
        expect_float(Operand::Input, dtype)?;
        let (mut operands, order) = (Operands::new(client), MemoryOrder::of(input));
        let source = operands.input(Operand::Input, input)?;
        let target =
            operands.output(Operand::Output, output, &resolved.output_shape, dtype, order)?;
        operands.schedule(self.policy, |schedule| {
            schedule.choose(streaming_preference(&target), |schedule| {
                passes::schedule(schedule, resolved.axes, resolved.filter, [source, target])
            })
        })
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        grad_input: Target<'a, [usize; D]>,
    ) -> Result<Call<'a>> {
        expect_image(Operand::GradOutput, grad_output.shape(), D)?;
        let shape = [&grad_output.shape()[..2], &grad_input.size(Operand::GradInput)?].concat();
        let (resolved, dtype) = (self.args.resolve(&shape)?, grad_output.dtype);
        expect_float(Operand::GradOutput, dtype)?;
        let (mut operands, order) = (Operands::new(client), MemoryOrder::of(grad_output));
        let source =
            operands.matching(Operand::GradOutput, grad_output, &resolved.output_shape, dtype)?;
        let target = operands.output(Operand::GradInput, grad_input, &shape, dtype, order)?;
        operands.schedule(self.policy, |schedule| {
            schedule.choose(streaming_preference(&source), |schedule| {
                passes::schedule(
                    schedule,
                    resolved.axes,
                    resolved.filter.transposed(),
                    [source, target],
                )
            })
        })
    }
}

#[doc(hidden)]
impl<const D: usize> LinearMap for Resize<D> {
    conv_core::linear_map!(input_size);
}
