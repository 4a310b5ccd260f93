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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn file(key: &str, dtype: safetensors::Dtype) -> Vec<u8> {
        let view = TensorView::new(dtype, vec![2], &[0; 8]).unwrap();
        safetensors::serialize([(key, view)], Some([("case".into(), "{}".into())].into())).unwrap()
    }

    #[test]
    fn a_file_cut_anywhere_or_malformed_is_named_with_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mine.safetensors");
        let outcome = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            read(&path).map_err(|error| format!("{error:#}"))
        };
        let whole = file("case/input", safetensors::Dtype::F32);
        assert_eq!(outcome(&whole).unwrap()["case"].tensors.as_ref().unwrap().0["input"].len(), 2);
        for length in 0..whole.len() {
            let message = outcome(&whole[..length]).err().unwrap();
            assert!(message.contains("mine.safetensors is not a case file: "), "{message}");
        }
        for (key, cause) in
            [("input", "is not called `<case>/<role>`"), ("other/input", "no options for `other`")]
        {
            assert!(outcome(&file(key, safetensors::Dtype::F32)).err().unwrap().contains(cause));
        }
        let mut cases = outcome(&file("case/input", safetensors::Dtype::I32)).unwrap();
        let message = format!("{:#}", cases.remove("case").unwrap().tensors.err().unwrap());
        assert_eq!(message, "`input` cannot be read: it holds I32; expected F32 or I64");
    }
}
