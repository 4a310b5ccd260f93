//! Windows as the rows or columns of a matrix, and back.

use anyhow::{Result, ensure};
use conv_core::Policy;
use im2col::{ColumnOrder, FromColumns, GemmOrder, ToColumns, UnfoldOrder};
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    Operation, Shapes, Slide,
    linear::linear,
    options::{array, parse, sliding},
    pool::OutputSize,
};

pub const OPS: &[&str] = &["im2col", "col2im", "unfold", "fold"];

#[derive(Deserialize)]
struct Options {
    #[serde(flatten)]
    slide: Slide,
    kernel: Vec<usize>,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    match options["op"].as_str() {
        Some("im2col") => to_columns::<GemmOrder>(options, shapes, policy),
        Some("unfold") => to_columns::<UnfoldOrder>(options, shapes, policy),
        Some("col2im") => from_columns::<GemmOrder>(options, policy),
        _ => from_columns::<UnfoldOrder>(options, policy),
    }
}

fn to_columns<O: ColumnOrder>(
    options: &Value,
    shapes: &Shapes,
    policy: Policy,
) -> Result<Box<dyn Operation>> {
    let Options { slide, kernel } = parse(options)?;
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => {
        let operation = ToColumns::<O, D>::new(array::<_, D>("kernel", &kernel)?);
        linear(sliding!(operation, slide).policy(policy))
    }))
}

fn from_columns<O: ColumnOrder>(options: &Value, policy: Policy) -> Result<Box<dyn Operation>> {
    let (Options { slide, kernel }, OutputSize { output_size }) =
        (parse(options)?, parse(options)?);
    let rank = output_size.len();
    ensure!((1..=3).contains(&rank), "`output_size` has {rank} entries; expected 1 to 3");
    Ok(with_rank!(rank, D in [1, 2, 3] => {
        let size = array::<_, D>("output_size", &output_size)?;
        let operation = FromColumns::<O, D>::new(size, array::<_, D>("kernel", &kernel)?);
        linear(sliding!(operation, slide).policy(policy))
    }))
}
