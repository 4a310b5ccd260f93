//! Case and result files: safetensors whose tensors are called `<case>/<role>`.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use anyhow::{Context, Result, bail};
use safetensors::{SafeTensors, tensor::TensorView};
use testkit::{Dtype, Values};

use crate::{files, operation::Roles};

pub struct Case {
    /// JSON, left unparsed so that one case's mistake cannot stop the others.
    pub options: String,
    pub tensors: Result<Roles<Values>>,
}

/// The cases of a file by name, without their answers.
pub fn read(path: &Path) -> Result<BTreeMap<String, Case>> {
    let bytes = files::read(path)?;
    parse(&bytes).with_context(|| format!("{} is not a case file", path.display()))
}

fn parse(bytes: &[u8]) -> Result<BTreeMap<String, Case>> {
    let (_, header) = SafeTensors::read_metadata(bytes)?;
    let options = header
        .metadata()
        .clone()
        .context("it has no metadata, where each case's options belong")?;
    let empty = |(name, options)| (name, Case { options, tensors: Ok(Roles(BTreeMap::new())) });
    let mut cases: BTreeMap<String, Case> = options.into_iter().map(empty).collect();
    for (key, view) in SafeTensors::deserialize(bytes)?.iter() {
        let (name, role) = key
            .rsplit_once('/')
            .with_context(|| format!("`{key}` is not called `<case>/<role>`"))?;
        let case = cases
            .get_mut(name)
            .with_context(|| format!("the metadata has no options for `{name}`"))?;
        if let (Ok(tensors), false) = (&mut case.tensors, role.starts_with("expected.")) {
            match decode(&view) {
                Ok(values) => drop(tensors.0.insert(role.into(), values)),
                Err(error) => case.tensors = Err(error.context(format!("`{role}` cannot be read"))),
            }
        }
    }
    Ok(cases)
}

fn decode(view: &TensorView) -> Result<Values> {
    let dtype = match view.dtype() {
        safetensors::Dtype::F32 => Dtype::F32,
        safetensors::Dtype::I64 => Dtype::I64,
        other => bail!("it holds {other}; expected F32 or I64"),
    };
    let values = view.data().chunks_exact(dtype.size()).map(|element| dtype.decode(element));
    Ok(Values::from_shape_vec(view.shape(), values.collect())?)
}

/// Writes each case's results, or its error's text in the metadata.
pub fn write(path: &Path, outcomes: &BTreeMap<String, Result<Roles<Values>>>) -> Result<()> {
    let (mut errors, mut encoded) = (HashMap::new(), Vec::new());
    for (name, outcome) in outcomes {
        match outcome {
            Ok(results) => encoded.extend(results.0.iter().map(|(role, values)| {
                (format!("{name}/{role}"), values.shape(), encode(role, values))
            })),
            Err(error) => drop(errors.insert(name.clone(), format!("{error:#}"))),
        }
    }
    let views = encoded.iter().map(|(key, shape, (dtype, bytes))| {
        Ok((key, TensorView::new(*dtype, shape.to_vec(), bytes)?))
    });
    let errors = Some(errors).filter(|errors| !errors.is_empty());
    files::write(path, &safetensors::serialize(views.collect::<Result<Vec<_>>>()?, errors)?)
}

fn encode(role: &str, values: &Values) -> (safetensors::Dtype, Vec<u8>) {
    match role {
        "indices" => (
            safetensors::Dtype::I64,
            values.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect(),
        ),
        _ => (
            safetensors::Dtype::F32,
            values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect(),
        ),
    }
}
