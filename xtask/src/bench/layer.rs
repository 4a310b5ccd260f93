//! Layer lists: reading them, picking rows, and shrinking a row for a slow device.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use conv_core::Policy;
use serde::{Deserialize, Deserializer, de::Error};
use testkit::Dtype;

use crate::{
    files,
    operation::{Options, Roles, Shapes},
};

const DEFAULT_LIST: &str = include_str!("../../layers.json");

#[derive(Clone, Deserialize)]
pub struct Layer {
    pub name: String,
    pub class: String,
    #[serde(deserialize_with = "dtype_by_name")]
    pub dtype: Dtype,
    pub layout: Layout,
    #[serde(default)]
    pub grid: Grid,
    pub options: serde_json::Value,
    shapes: BTreeMap<String, Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grid {
    /// The identity, plus a gentle displacement of a few pixels.
    #[default]
    Smooth,
    /// Uniform in [-1, 1].
    Random,
}

fn dtype_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Dtype, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

/// The rows of a list that `filter` picks: the row of that name, or else those that contain it.
pub fn select(path: Option<&Path>, filter: &str) -> Result<Vec<Layer>> {
    let mut layers: Vec<Layer> = match path {
        Some(path) => {
            let bytes = files::read(path)?;
            let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            serde_json::from_slice(json)
                .with_context(|| format!("{} is not a layer list", path.display()))?
        }
        None => serde_json::from_str(DEFAULT_LIST)?,
    };
    let exact = layers.iter().any(|layer| layer.name == filter);
    layers.retain(|layer| {
        if exact {
            layer.name == filter
        } else {
            layer.name.contains(filter) || layer.class.contains(filter)
        }
    });
    ensure!(!layers.is_empty(), "no layer's name or class contains `{filter}`");
    Ok(layers)
}

/// The work of a forward pass.
#[derive(Clone, Copy)]
pub struct Work {
    pub flops: f64,
    /// Of all operands and the output.
    pub elements: f64,
}

pub fn elements(shape: &[usize]) -> f64 {
    shape.iter().map(|&extent| extent as f64).product()
}

impl Layer {
    pub fn shapes(&self) -> Shapes {
        Roles(self.shapes.clone())
    }

    pub fn output_shape(&self) -> Result<Vec<usize>> {
        let shapes = self.shapes();
        Options::parse(&self.options)?.build(&shapes, Policy::new())?.output_shape(&shapes)
    }

    pub fn work(&self) -> Result<Work> {
        let (shapes, outputs) = (self.shapes(), elements(&self.output_shape()?));
        let products = match Options::parse(&self.options)? {
            Options::Conv { .. } => outputs * elements(&shapes.get("weight")?[1..]),
            Options::ConvTranspose { .. } => {
                elements(shapes.get("input")?) * elements(&shapes.get("weight")?[1..])
            }
            _ => 0.0,
        };
        Ok(Work {
            flops: 2.0 * products,
            elements: outputs + self.shapes.values().map(|shape| elements(shape)).sum::<f64>(),
        })
    }

    /// Halves the batch, then the longest spatial axis, until the work is within `budget` or the
    /// window would no longer fit. Returns whether it changed anything.
    pub fn shrink(&mut self, budget: Work) -> Result<bool> {
        let original = self.shapes.clone();
        while self
            .work()
            .map(|work| work.flops > budget.flops || work.elements > budget.elements)?
        {
            let input = &self.shapes["input"];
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
        for (role, axis) in [("input", axis), ("grid", axis.saturating_sub(1))] {
            if let Some(extent) = layer.shapes.get_mut(role).and_then(|shape| shape.get_mut(axis)) {
                *extent = extent.div_ceil(2);
            }
        }
        layer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(filter: &str) -> Vec<String> {
        select(None, filter).unwrap().into_iter().map(|layer| layer.name).collect()
    }

    #[test]
    fn an_exact_name_picks_one_row_and_a_part_picks_several() {
        assert_eq!(names("hifigan-up"), ["hifigan-up1", "hifigan-up3"]);
        assert_eq!(names("hifigan-up1"), ["hifigan-up1"]);
        assert_eq!(names("columns"), ["nnunet-im2col"]);
    }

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
