//! Shrinking a layer for a device that would take minutes over it.

use anyhow::Result;

use super::layer::{Layer, Work};

impl Layer {
    /// Halves the batch, then the longest spatial axis, until the work is within `budget` or a
    /// window would be mostly padding. Returns whether it changed anything.
    pub fn shrink(&mut self, budget: Work) -> Result<bool> {
        let original = self.shapes.clone();
        while self
            .work()
            .map(|work| work.flops > budget.flops || work.elements > budget.elements)?
        {
            let Some(input) = self.image()? else { break };
            let mut spatial: Vec<usize> = (2..input.len()).collect();
            spatial.sort_by_key(|&axis| std::cmp::Reverse(input[axis]));
            let mut halved = [0]
                .into_iter()
                .chain(spatial)
                .filter(|&axis| {
                    input[axis] > 1 && input[axis].div_ceil(2) >= self.least_extent(axis)
                })
                .filter_map(|axis| self.halved(axis, &input));
            let Some(smaller) = halved.find(|layer| layer.output_shape().is_ok()) else { break };
            *self = smaller;
        }
        Ok(self.shapes != original)
    }

    /// The taps of a sliding window on an axis of the image, or the outputs of an adaptive pool.
    fn least_extent(&self, axis: usize) -> usize {
        let of =
            |option: &str| self.options[option][axis - 2].as_u64().map(|extent| extent as usize);
        let least = match self.options["op"].as_str().unwrap_or_default() {
            _ if axis < 2 => None,
            "conv" | "deform_conv" => self.shapes.get("weight").map(|weight| weight[axis]),
            "adaptive_max_pool" | "adaptive_avg_pool" => of("output_size"),
            _ => of("kernel"),
        };
        least.unwrap_or(1)
    }

    /// The shape of the image that sets the layer's size.
    fn image(&self) -> Result<Option<Vec<usize>>> {
        match self.adjoint() {
            Some(_) => self.output_shape().map(Some),
            None => Ok(self.shapes.get("input").cloned()),
        }
    }

    /// For a layer whose input is columns, the operation that makes them.
    fn adjoint(&self) -> Option<&'static str> {
        match self.options["op"].as_str()? {
            "fold" => Some("unfold"),
            "col2im" => Some("im2col"),
            _ => None,
        }
    }

    fn halved(&self, axis: usize, image: &[usize]) -> Option<Self> {
        let mut layer = self.clone();
        if let Some(adjoint) = self.adjoint() {
            let mut maker = self.clone();
            maker.options["op"] = adjoint.into();
            maker.shapes.insert("input".into(), image.into());
            let maker = maker.halved(axis, image)?;
            layer.options["output_size"] = maker.shapes["input"][2..].into();
            layer.shapes.insert("input".into(), maker.output_shape().ok()?);
            return Some(layer);
        }
        if let (Some("max_unpool" | "resize"), 2..) = (self.options["op"].as_str(), axis)
            && let Some(size) = layer.options.get_mut("output_size").filter(|size| !size.is_null())
        {
            let extent = size.get_mut(axis - 2)?;
            *extent = extent.as_u64()?.div_ceil(2).into();
        }
        // A grid has no channel axis before its points.
        let points = axis.saturating_sub(1);
        let images = ["input", "indices", "offset", "mask"].map(|role| (role, axis));
        for (role, axis) in images.into_iter().chain([("grid", points), ("flow", points)]) {
            if let Some(extent) = layer.shapes.get_mut(role).and_then(|shape| shape.get_mut(axis)) {
                *extent = extent.div_ceil(2);
            }
        }
        if let (0, Some([batch, ..])) =
            (axis, layer.shapes.get_mut("theta").map(|shape| &mut shape[..]))
        {
            *batch = batch.div_ceil(2);
        }
        if let (true, Ok(output)) = (layer.shapes.contains_key("residual"), layer.output_shape()) {
            layer.shapes.insert("residual".into(), output);
        }
        Some(layer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::layer::select;

    #[test]
    fn every_default_row_is_valid_and_shrinks_to_a_budget() {
        for mut layer in select(None, "").unwrap() {
            layer.shrink(Work { flops: 1e9, elements: 8e6 }).unwrap();
            let work = layer.work().unwrap();
            assert!(work.flops <= 1e9 && work.elements <= 8e6, "{}", layer.name);
        }
    }

    #[test]
    fn columns_shrink_with_their_image() {
        let mut layer = select(None, "nnunet-im2col").unwrap().remove(0);
        layer.shapes.insert("input".into(), layer.output_shape().unwrap());
        layer.options["op"] = "col2im".into();
        layer.options["output_size"] = [32, 32, 32].as_slice().into();
        assert!(layer.shrink(Work { flops: 0.0, elements: 6e7 }).unwrap());
        assert_eq!(layer.output_shape().unwrap(), [1, 128, 16, 32, 32]);
    }

    #[test]
    fn no_axis_gets_shorter_than_its_window() {
        let mut layer = select(None, "nnunet-bottleneck").unwrap().remove(0);
        assert!(layer.shrink(Work { flops: 0.0, elements: 0.0 }).unwrap());
        assert_eq!(layer.shapes["input"], [1, 320, 4, 4, 4]);
    }

    #[test]
    fn the_batch_shrinks_first() {
        let mut layer = select(None, "dcgan-discriminator2").unwrap().remove(0);
        assert_eq!(layer.work().unwrap().flops, 2.0 * 64.0 * 128.0 * 256.0 * 1024.0);
        assert!(layer.shrink(Work { flops: 2e9, elements: 1e9 }).unwrap());
        assert_eq!(layer.shapes["input"], [16, 64, 32, 32]);
    }
}
