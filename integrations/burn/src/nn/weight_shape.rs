//! A convolution layer's new parameters.

use burn::{
    module::{Initializer, Param},
    tensor::{Device, Tensor},
};
use conv_core::{
    Error, Operand, Result,
    internal::{expect_filled, expect_image},
};

/// A weight's checked extents, and the fans that initialisers scale by.
pub struct WeightShape<const R: usize> {
    extents: [usize; R],
    outputs: usize,
    fan_in: usize,
    fan_out: usize,
}

impl<const R: usize> WeightShape<R> {
    pub fn new(
        channels: [usize; 2],
        groups: usize,
        kernel: &[usize],
        transposed: bool,
    ) -> Result<Self> {
        if groups == 0 {
            return Err(Error::invalid("groups", 0, "at least 1"));
        }
        for (operand, channels) in [Operand::Input, Operand::Output].into_iter().zip(channels) {
            if !channels.is_multiple_of(groups) {
                return Err(Error::Groups { operand, axis: 1, channels, groups });
            }
        }
        let [inputs, outputs] = channels;
        let (whole, split) = if transposed { (inputs, outputs) } else { (outputs, inputs) };
        let mut extents = [whole; R];
        extents[1] = split / groups;
        extents[2..].copy_from_slice(kernel);
        expect_image(Operand::Weight, &extents, kernel.len())?;
        expect_filled(Operand::Weight, &extents, 0..1)?;

        let taps: usize = kernel.iter().product();
        Ok(Self { extents, outputs, fan_in: extents[1] * taps, fan_out: whole / groups * taps })
    }

    /// The weight, and a bias if there is to be one.
    pub fn parameters(
        &self,
        has_bias: bool,
        initializer: &Initializer,
        device: &Device,
    ) -> (Param<Tensor<R>>, Option<Param<Tensor<1>>>) {
        let (fan_in, fan_out) = (Some(self.fan_in), Some(self.fan_out));
        let weight = initializer.init_with(self.extents, fan_in, fan_out, device);
        (weight, has_bias.then(|| initializer.init_with([self.outputs], fan_in, fan_out, device)))
    }
}
