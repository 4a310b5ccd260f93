//! Handing our operands to a peer, and holding its results against ours.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use conv_core::{
    half::{bf16, f16},
    tensor::{self, Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;
use testkit::Dtype;

use super::task::Stored;
use xtask_portable::operation::Tensors;

/// Writes the packed tensors that a peer reads: all but the results, and a max pool's indices.
pub fn write_operands(
    client: &Client,
    folder: &Path,
    tensors: &Tensors,
    results: &[String],
) -> Result<BTreeMap<String, Stored>> {
    let operands = tensors.0.iter().filter(|(role, _)| !results.contains(role));
    let typed = operands.filter_map(|(role, tensor)| Some((role, tensor, float_type(tensor)?)));
    typed
        .map(|(role, tensor, dtype)| {
            let mut shape = tensor.shape().to_vec();
            let channels_last = MemoryOrder::of(tensor) == MemoryOrder::ChannelsLast;
            if channels_last {
                shape[1..].rotate_left(1);
            }
            let length = shape.iter().product::<usize>() * dtype.size();
            fs::write(folder.join(role), &client.read_one(tensor.handle.clone())?[..length])?;
            Ok((role.clone(), Stored { dtype: dtype.to_string(), shape, channels_last }))
        })
        .collect()
}

/// How the peer's result differs from ours, if it does.
pub fn difference(
    client: &Client,
    folder: &Path,
    role: &str,
    ours: &TensorHandle,
    dtype: Dtype,
) -> Result<Option<String>> {
    fn singles<T: Element + Into<f32>>(client: &Client, tensor: &TensorHandle) -> Result<Vec<f32>> {
        Ok(tensor::download::<T>(client, tensor)?.into_iter().map(Into::into).collect())
    }
    let ours = match float_type(ours) {
        Some(Dtype::F16) => singles::<f16>(client, ours)?,
        Some(Dtype::Bf16) => singles::<bf16>(client, ours)?,
        _ => singles::<f32>(client, ours)?,
    };
    let path = folder.join(role);
    let theirs = fs::read(&path).with_context(|| format!("the peer wrote no `{role}`"))?;
    fs::remove_file(path)?;
    let theirs: Vec<f32> = theirs.chunks_exact(4).map(bytemuck::pod_read_unaligned).collect();
    Ok(disagreement(&ours, &theirs, dtype).map(|how| format!("{role} {how}")))
}

fn float_type(tensor: &TensorHandle) -> Option<Dtype> {
    Dtype::FLOATS.into_iter().find(|dtype| dtype.elem() == tensor.dtype)
}

/// Lenient, so that a peer which sums in 16 bits stays in the race. One value in a thousand may be
/// anything, since a sample near a pixel's edge can round to either side.
fn disagreement(ours: &[f32], theirs: &[f32], dtype: Dtype) -> Option<String> {
    if ours.len() != theirs.len() {
        return Some(format!("has {} values for our {}", theirs.len(), ours.len()));
    }
    let finite = ours.iter().map(|value| value.abs()).filter(|value| value.is_finite());
    let allowed = finite.fold(0.0, f32::max) * if dtype == Dtype::F32 { 1e-3 } else { 3e-2 };
    let agrees =
        |&(ours, theirs): &(&f32, &f32)| ours == theirs || (ours - theirs).abs() <= allowed;
    let off = ours.len() - ours.iter().zip(theirs).filter(agrees).count();
    let percent = 100.0 * off as f64 / ours.len() as f64;
    (off * 1000 > ours.len()).then(|| format!("differs in {percent:.1}% of its values"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_agrees_and_a_wrong_edge_does_not() {
        let ours: Vec<f32> = (0..2000).map(|index| index as f32).collect();
        let shifted = |by: f32, count: usize| {
            let shift =
                |(index, value): (usize, &f32)| if index < count { value + by } else { *value };
            Vec::from_iter(ours.iter().enumerate().map(shift))
        };
        assert_eq!(disagreement(&ours, &shifted(1.0, 2000), Dtype::F32), None);
        assert_eq!(disagreement(&ours, &shifted(9.0, 2), Dtype::F32), None);
        assert_eq!(disagreement(&ours, &shifted(9.0, 20), Dtype::F16), None);
        for wrong in [9.0, f32::NAN] {
            let found = disagreement(&ours, &shifted(wrong, 20), Dtype::F32);
            assert_eq!(found.unwrap(), "differs in 1.0% of its values");
        }
        assert_eq!(
            disagreement(&ours, &ours[1..], Dtype::F32).unwrap(),
            "has 1999 values for our 2000"
        );
    }
}
