//! Shrinking a layer for a device that would take minutes over it.

use anyhow::Result;

use super::layer::{Layer, Work};

impl Layer {
    /// Halves the batch, then the longest spatial axis, until the work is within `budget` or the
    /// window would no longer fit. Returns whether it changed anything.
    pub fn shrink(&mut self, budget: Work) -> Result<bool> {
        let original = self.shapes.clone();
        while self
            .work()
            .map(|work| work.flops > budget.flops || work.elements > budget.elements)?
        {
            let Some(input) = self.shapes.get("input") else { break };
            let mut spatial: Vec<usize> = (2..input.len()).collect();
            spatial.sort_by_key(|&axis| std::cmp::Reverse(input[axis]));
            let mut halved = [0]
                .into_iter()
                .chain(spatial)
                .filter(|&axis| input[axis] > 1)
                .map(|axis| self.halved(axis));
            let Some(smaller) = halved.find(|layer| layer.output_shape().is_ok()) else { break };
            *self = smaller;
        }
        Ok(self.shapes != original)
    }

    fn halved(&self, axis: usize) -> Self {
        let mut layer = self.clone();
        // A grid has no channel axis before its points.
        for (role, axis) in
            [("input", axis), ("grid", axis.saturating_sub(1)), ("flow", axis.saturating_sub(1))]
        {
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
        layer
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
    fn the_batch_shrinks_first() {
        let mut layer = select(None, "dcgan-discriminator2").unwrap().remove(0);
        assert_eq!(layer.work().unwrap().flops, 2.0 * 64.0 * 128.0 * 256.0 * 1024.0);
        assert!(layer.shrink(Work { flops: 2e9, elements: 1e9 }).unwrap());
        assert_eq!(layer.shapes["input"], [16, 64, 32, 32]);
    }
}
