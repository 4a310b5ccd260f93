//! Sums, maxima and minima along some of a value's axes, in the kernel that computes that value.

use conv_core::{
    Result,
    tensor::{Element, TensorHandle},
};
use cubecl::prelude::Client;

use super::{
    Reduction, Value,
    nest::{Nest, slowest_first},
    value::{Memory, Source},
    view::packed_strides,
};

impl Value {
    /// Reduces these axes to length 1, and divides the result. It is kept in f32 until it is read.
    pub fn reduce(
        self,
        client: &Client,
        reduction: Reduction,
        axes: &[usize],
        divisor: f32,
    ) -> Result<Self> {
        let nest = Nest::new(client, &self)?;
        let is_reduced = Vec::from_iter(nest.loops.iter().map(|each| axes.contains(&each.axis)));
        let kept = nest.loops.iter().zip(&is_reduced);
        let kept = Vec::from_iter(
            kept.map(|(each, &is_reduced)| if is_reduced { 1 } else { each.extent }),
        );
        let (order, result) = (slowest_first(nest.leading_strides()), nest.result());
        let strides = packed_strides(&kept, order.iter().copied());
        let partials = nest.launch(client, order, None, false, |launch| {
            launch.reduce(client, (reduction, result), &is_reduced, &strides, divisor)
        })?;
        let totals = match partials.shape()[0] {
            1 => partials,
            _ => Self::stored(partials).reduce(client, reduction, &[0], divisor)?.tensor(client)?,
        };
        let totals = TensorHandle::new(totals.handle, &kept[..], &strides[..], f32::TYPE);
        let mut shape = self.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        Ok(Self::new(Source::Stored(Memory::new(totals)), &shape, self.dtype()))
    }
}
