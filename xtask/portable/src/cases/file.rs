//! Case and result files: safetensors whose tensors are called `<case>/<role>`.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use safetensors::{SafeTensors, tensor::TensorView};
use serde_json::Value;
use testkit::{Dtype, Values};

use crate::operation::{Roles, standardise};

pub struct Case {
    pub options: Value,
    pub tensors: Roles<Values>,
    /// What else the file has for it, in words.
    pub unused: Vec<String>,
}

/// Each case's results, or why it has none.
pub type Outcomes = BTreeMap<String, Result<Roles<Values>>>;

/// The cases of a file by name, without their answers. One case's mistake does not stop the others.
pub fn parse(bytes: &[u8]) -> Result<BTreeMap<String, Result<Case>>> {
    let (_, header) = SafeTensors::read_metadata(bytes)?;
    let options = header
        .metadata()
        .as_ref()
        .context("it has no metadata, where each case's options belong")?;
    let mut views: BTreeMap<_, _> = options.keys().map(|name| (&name[..], Vec::new())).collect();
    for (key, view) in SafeTensors::deserialize(bytes)?.iter() {
        let (name, role) = key
            .rsplit_once('/')
            .with_context(|| format!("`{key}` is not called `<case>/<role>`"))?;
        let case = views
            .get_mut(name)
            .with_context(|| format!("the metadata has no options for `{name}`"))?;
        if !role.to_lowercase().starts_with("expected.") {
            case.push((role.to_owned(), view));
        }
    }
    // Libraries that write safetensors note their own name there.
    views.retain(|&name, views| name != "format" || !views.is_empty());
    Ok(views.into_iter().map(|(name, views)| (name.into(), case(&options[name], views))).collect())
}

fn case(options: &str, views: Vec<(String, TensorView)>) -> Result<Case> {
    let options = serde_json::from_str(options).context("its options are not JSON")?;
    let shapes = views.iter().map(|(role, view)| (role.clone(), view.shape().to_vec())).collect();
    let mut standard = standardise(options, &shapes)?;
    let decoded =
        standard.operands(views.into_iter().collect()).0.into_iter().map(|(role, view)| {
            let values = decode(&view).with_context(|| format!("`{role}` cannot be read"))?;
            Ok((role, values))
        });
    let tensors = Roles(decoded.collect::<Result<_>>()?);
    Ok(Case { options: standard.options, tensors, unused: standard.unused })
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

/// A file with each case's results, or its error's text in the metadata.
pub fn serialize(outcomes: &Outcomes) -> Result<Vec<u8>> {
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
    Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, errors)?)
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
    use super::*;

    fn outcome(bytes: &[u8]) -> Result<BTreeMap<String, Result<Case>>, String> {
        parse(bytes).map_err(|error| format!("{error:#}"))
    }

    fn file(key: &str, dtype: safetensors::Dtype) -> Vec<u8> {
        let view = TensorView::new(dtype, vec![2], &[0; 8]).unwrap();
        let metadata = [("case", r#"{"op": "resize"}"#), ("format", "pt")];
        let metadata = metadata.map(|(key, value)| (key.into(), value.into()));
        safetensors::serialize([(key, view)], Some(metadata.into())).unwrap()
    }

    #[test]
    fn the_format_entry_is_no_case_and_roles_may_have_capitals() {
        let cases = outcome(&file("case/Input", safetensors::Dtype::F32)).unwrap();
        assert_eq!(cases.keys().collect::<Vec<_>>(), ["case"]);
        assert_eq!(cases["case"].as_ref().unwrap().tensors.0["input"].len(), 2);
    }

    #[test]
    fn a_float_keeps_its_last_bit() {
        let scale = 120.0 / 97.0;
        let metadata = [("case".into(), format!(r#"{{"op": "resize", "scale": [{scale}]}}"#))];
        let view = TensorView::new(safetensors::Dtype::F32, vec![2], &[0; 8]).unwrap();
        let bytes = safetensors::serialize([("case/input", view)], Some(metadata.into())).unwrap();
        let cases = outcome(&bytes).unwrap();
        assert_eq!(cases["case"].as_ref().unwrap().options["scale"][0].as_f64(), Some(scale));
    }

    #[test]
    fn a_file_cut_anywhere_or_malformed_is_refused_with_the_cause() {
        let whole = file("case/input", safetensors::Dtype::F32);
        assert!((0..whole.len()).all(|length| outcome(&whole[..length]).is_err()));
        for (key, cause) in
            [("input", "is not called `<case>/<role>`"), ("other/input", "no options for `other`")]
        {
            assert!(outcome(&file(key, safetensors::Dtype::F32)).err().unwrap().contains(cause));
        }
        let mut cases = outcome(&file("case/input", safetensors::Dtype::I32)).unwrap();
        let message = format!("{:#}", cases.remove("case").unwrap().err().unwrap());
        assert_eq!(message, "`input` cannot be read: it holds I32; expected F32 or I64");
    }
}
