//! A layer's tensors, made on the host so that no kernel but the operator's own runs.

mod indices;
mod points;

use std::collections::BTreeMap;

use anyhow::Result;
use conv_core::{
    Policy,
    tensor::{self, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;
use testkit::{Dtype, uniform};
use xtask_portable::operation::{self, Roles, Tensors, gradient_roles};

use super::{Pass, layer::Layer};

/// Random values repeat after this many. It is prime, so no axis lines up with the repeat.
const PERIOD: usize = 1_000_003;

pub struct Operands {
    /// Every tensor of a pass.
    pub tensors: Tensors,
    /// The roles that it writes.
    pub results: Vec<String>,
}

impl Operands {
    pub fn make(client: &Client, layer: &Layer, pass: Pass) -> Result<Self> {
        let (shapes, output) = (layer.shapes(), layer.output_shape()?);
        let mut read: Vec<_> = shapes.0.iter().map(|(role, shape)| (&role[..], shape)).collect();
        let mut written = vec![("output".into(), &output)];
        if pass == Pass::Backward {
            read.push(("grad_output", &output));
            written = gradient_roles(&shapes).collect();
        }

        let mut tensors = BTreeMap::new();
        for (role, shape) in read.into_iter().filter(|&(role, _)| role != "indices") {
            let (dtype, order) = layer.storage(role);
            let tensor = match points::make(client, layer, role, shape)? {
                Some(points) => points,
                None => random(client, shape, dtype, order)?,
            };
            tensors.insert(role.into(), tensor);
        }
        tensors
            .extend(indices::make(client, layer, pass)?.map(|indices| ("indices".into(), indices)));
        let mut results = Vec::new();
        for (role, shape) in written {
            let (dtype, order) = layer.storage(&role);
            tensors.insert(role.clone(), tensor::empty(client, shape, dtype.elem(), order)?);
            results.push(role);
        }
        Ok(Self { tensors: Roles(tensors), results })
    }

    /// The same operands, with results that are newly allocated.
    pub fn with_new_results(&self, client: &Client) -> Self {
        let tensors = self.tensors.map(|role, tensor| {
            let mut tensor = tensor.clone();
            if self.results.iter().any(|result| result == role) {
                tensor.handle = client.empty(tensor.handle.size_in_used() as usize);
            }
            tensor
        });
        Self { tensors, results: self.results.clone() }
    }

    pub fn bytes(&self) -> u64 {
        self.tensors.0.values().map(|tensor| tensor.handle.size_in_used()).sum()
    }

    pub fn written(&self) -> Result<Vec<TensorHandle>> {
        self.results.iter().map(|role| self.tensors.get(role).cloned()).collect()
    }

    /// Replaces the made-up indices of a max pool's backward pass with those that a peer will find.
    pub fn find_true_indices(&self, client: &Client, layer: &Layer) -> Result<()> {
        let operation = operation::build(&layer.options, &layer.shapes(), Policy::new())?;
        let Some(indices) = self.tensors.optional("indices").filter(|_| operation.writes_indices())
        else {
            return Ok(());
        };
        let mut tensors = self.tensors.map(|_, tensor| tensor.clone());
        let output =
            tensor::empty(client, &indices.shape()[..], layer.dtype.elem(), layer.layout.order())?;
        tensors.0.insert("output".into(), output);
        operation.forward(client, &tensors)
    }
}

fn random(
    client: &Client,
    shape: &[usize],
    dtype: Dtype,
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let mut tensor = tensor::empty(client, shape, dtype.elem(), order)?;
    let count = shape.iter().product::<usize>().max(1);
    let values = uniform(&[count.min(PERIOD)], count as u64);
    let mut period = vec![0; values.len() * dtype.size()];
    period
        .chunks_exact_mut(dtype.size())
        .zip(values)
        .for_each(|(element, value)| dtype.encode(value, element));
    tensor.handle =
        client.create_from_slice(&period.repeat(count.div_ceil(PERIOD))[..count * dtype.size()]);
    Ok(tensor)
}
