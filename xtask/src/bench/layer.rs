//! Layer lists: reading them, picking rows, and counting a row's work.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use conv_core::{Policy, tensor::MemoryOrder};
use serde::{Deserialize, Deserializer, de::Error};
use testkit::Dtype;

use crate::{
    files,
    operation::{self, Roles, Shapes},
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
    pub shapes: BTreeMap<String, Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

impl Layout {
    pub fn order(self) -> MemoryOrder {
        match self {
            Self::ChannelsFirst => MemoryOrder::ChannelsFirst,
            Self::ChannelsLast => MemoryOrder::ChannelsLast,
        }
    }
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
        operation::build(&self.options, &shapes, Policy::new())?.output_shape(&shapes)
    }

    pub fn work(&self) -> Result<Work> {
        let (shapes, outputs) = (self.shapes(), elements(&self.output_shape()?));
        let products = match self.options["op"].as_str() {
            Some("conv") => outputs * elements(&shapes.get("weight")?[1..]),
            Some("conv_transpose") => {
                elements(shapes.get("input")?) * elements(&shapes.get("weight")?[1..])
            }
            _ => 0.0,
        };
        Ok(Work {
            flops: 2.0 * products,
            elements: outputs + self.shapes.values().map(|shape| elements(shape)).sum::<f64>(),
        })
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
        assert_eq!(names("narrow").len(), 5);
    }
}
