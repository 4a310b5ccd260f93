//! Layer lists: reading them, picking rows, and counting a row's work.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use conv_core::{Policy, Precision, tensor::MemoryOrder};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value};
use testkit::Dtype;
use xtask_portable::operation::{self, Roles, Shapes};

use crate::files;

const DEFAULT_LIST: &str = include_str!("../../layers.json");

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Layer {
    pub name: String,
    pub class: String,
    #[serde(deserialize_with = "dtype_by_name")]
    pub dtype: Dtype,
    pub layout: Layout,
    #[serde(default)]
    pub grid: Grid,
    #[serde(default, deserialize_with = "precision_by_name")]
    pub precision: Precision,
    pub options: Value,
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// What else its row has, in words.
    #[serde(flatten, deserialize_with = "field_names")]
    pub unused: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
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

fn field_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Map::deserialize(deserializer)?.keys().map(|name| format!("the field `{name}`")).collect())
}

/// Any other value is only warned of, because older lists could hold anything under this name.
fn precision_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Precision, D::Error> {
    let name = Value::deserialize(deserializer)?;
    if !(name.is_null() || name == "full" || name == "tf32") {
        eprintln!("warning: the precision {name} is neither `full` nor `tf32`, so `full` is used");
    }
    Ok(if name == "tf32" { Precision::Tf32 } else { Precision::Full })
}

/// The rows of a list that `filter` picks: the row of that name, or else those that contain it.
pub fn select(path: Option<&Path>, filter: &str) -> Result<Vec<Layer>> {
    let mut layers = match path {
        Some(path) => parse(&files::read(path)?)
            .with_context(|| format!("{} is not a layer list", path.display()))?,
        None => parse(DEFAULT_LIST.as_bytes())?,
    };
    let wanted = filter.to_lowercase();
    let is_exact = |layer: &Layer| layer.name.to_lowercase() == wanted;
    if layers.iter().any(is_exact) {
        layers.retain(is_exact);
    }
    layers.retain(|layer| {
        layer.name.to_lowercase().contains(&wanted) || layer.class.contains(&wanted)
    });
    ensure!(!layers.is_empty(), "no layer's name or class contains `{filter}`");
    for layer in &layers {
        for unused in &layer.unused {
            eprintln!("warning: the layer `{}` does not use {unused}", layer.name);
        }
    }
    Ok(layers)
}

/// Letter case counts only in how a name is shown. Every row is checked before any is timed.
fn parse(bytes: &[u8]) -> Result<Vec<Layer>> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let layer = |(index, row): (usize, Map<String, Value>)| {
        let name = row
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case("name"))
            .map(|(_, name)| name.clone());
        let label = name.as_ref().map_or_else(String::new, |name| format!(", {name}"));
        let mut row = operation::lowercased(row.into());
        name.into_iter().for_each(|name| row["name"] = name);
        let layer = serde_json::from_value(row).map_err(Into::into).and_then(Layer::standardised);
        layer.with_context(|| format!("row {}{label}", index + 1))
    };
    let rows: Vec<Map<String, Value>> = serde_json::from_slice(json)?;
    ensure!(!rows.is_empty(), "it has no rows");
    rows.into_iter().enumerate().map(layer).collect()
}

/// The work of a forward pass.
#[derive(Clone, Copy)]
pub struct Work {
    pub flops: f64,
    /// Of the output and every operand but the weight, which no smaller image makes smaller.
    pub elements: f64,
}

pub fn elements(shape: &[usize]) -> f64 {
    shape.iter().map(|&extent| extent as f64).product()
}

impl Layer {
    fn standardised(mut self) -> Result<Self> {
        let mut standard = operation::standardise(self.options, &self.shapes)?;
        self.shapes = standard.operands(self.shapes).0;
        self.options = standard.options;
        self.unused.extend(standard.unused);
        self.output_shape().map(|_| self)
    }

    pub fn shapes(&self) -> Shapes {
        Roles(self.shapes.clone())
    }

    /// The type and the order in which a tensor is stored.
    pub fn storage(&self, role: &str) -> (Dtype, MemoryOrder) {
        match operation::holds_points(&self.options, role) {
            true => (Dtype::F32, MemoryOrder::ChannelsFirst),
            false => (self.dtype, self.layout.order()),
        }
    }

    /// Whether its f32 operands may be rounded to TF32.
    pub fn allows_tf32(&self) -> bool {
        self.precision == Precision::Tf32 && self.dtype == Dtype::F32
    }

    pub fn output_shape(&self) -> Result<Vec<usize>> {
        let shapes = self.shapes();
        operation::build(&self.options, &shapes, Policy::new())?.output_shape(&shapes)
    }

    pub fn work(&self) -> Result<Work> {
        let (shapes, outputs) = (self.shapes(), elements(&self.output_shape()?));
        let products = match self.options["op"].as_str() {
            Some("conv" | "deform_conv") => outputs * elements(&shapes.get("weight")?[1..]),
            Some("conv_transpose") => {
                elements(shapes.get("input")?) * elements(&shapes.get("weight")?[1..])
            }
            _ => 0.0,
        };
        let images = self.shapes.iter().filter(|(role, _)| *role != "weight");
        Ok(Work {
            flops: 2.0 * products,
            elements: outputs + images.map(|(_, shape)| elements(shape)).sum::<f64>(),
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
        assert_eq!(names("Narrow").len(), 5);
    }

    #[test]
    fn the_other_lists_are_valid() {
        let lists = [
            include_str!("../../layers-cpu.json"),
            include_str!("../../layers-cpu-odd.json"),
            include_str!("../../layers-cpu-resize.json"),
            include_str!("../../layers-odd.json"),
            include_str!("../../layers-growth.json"),
            include_str!("../../layers-as-called.json"),
            include_str!("../../layers-deformable.json"),
        ];
        assert_eq!(
            lists.map(|list| parse(list.as_bytes()).unwrap().len()),
            [20, 22, 6, 19, 14, 10, 5]
        );
    }

    #[test]
    fn a_mark_crlf_and_capitals_change_only_how_names_are_shown() {
        let typed = DEFAULT_LIST.to_uppercase().replace("TRUE", "true").replace("FALSE", "false");
        let typed = format!("\u{feff}{}", typed.replace("NULL", "null").replace('\n', "\r\n"));
        let mut expected = select(None, "").unwrap();
        expected.iter_mut().for_each(|layer| layer.name.make_ascii_uppercase());
        assert_eq!(parse(typed.as_bytes()).unwrap(), expected);
    }

    #[test]
    fn a_row_may_be_as_short_as_in_pytorch_and_names_what_it_does_not_use() {
        let row = r#"[{"name": "a", "class": "pool", "dtype": "f32", "layout": "channels-first",
            "options": {"op": "max_pool2d", "kernel_size": 2, "strides": 1}, "note": "mine",
            "shapes": {"input": [1, 1, 4, 6], "weight": [1]}}]"#;
        let layer = parse(row.as_bytes()).unwrap().remove(0);
        assert_eq!(layer.output_shape().unwrap(), [1, 1, 2, 3]);
        assert_eq!(
            layer.unused,
            ["the field `note`", "the option `strides`", "the tensor `weight`"]
        );
    }

    #[test]
    fn only_tf32_by_name_allows_rounding() {
        for (name, allows) in [(r#""TF32""#, true), (r#""full""#, false), ("16", false)] {
            let list =
                DEFAULT_LIST.replace(r#""class""#, &format!(r#""precision": {name}, "class""#));
            assert_eq!(parse(list.as_bytes()).unwrap().iter().any(Layer::allows_tf32), allows);
        }
    }

    #[test]
    fn a_bad_list_is_named_with_its_row_and_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mine.json");
        for (text, cause) in [
            (DEFAULT_LIST[..300].into(), "EOF while parsing"),
            ("[]".into(), "it has no rows"),
            (DEFAULT_LIST.replace("bf16", "f8"), r#"row 4, "nnunet-stage2": `f8` is not one of"#),
            (
                DEFAULT_LIST.replace("[32, 32, 3, 3, 3]", "[32, 3]"),
                r#"row 2, "nnunet-stage0": weight has 2 axes"#,
            ),
        ] {
            std::fs::write(&path, text).unwrap();
            let message = format!("{:#}", select(Some(&path), "").unwrap_err());
            assert!(
                message.contains("mine.json is not a layer list") && message.contains(cause),
                "{message}"
            );
        }
    }
}
