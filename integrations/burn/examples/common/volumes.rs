//! Batches of cubic, one-channel volumes.

use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};

#[derive(Clone)]
pub struct Volumes {
    pub edge: usize,
    pub values: Vec<f32>,
}

impl Volumes {
    pub fn new(edge: usize) -> Self {
        Self { edge, values: Vec::new() }
    }

    /// Adds a volume with the value of `field` at each voxel. The volume spans 0 to 1 on each axis.
    pub fn push(&mut self, mut field: impl FnMut([f32; 3]) -> f32) {
        let edge = self.edge;
        self.values.extend((0..edge.pow(3)).map(|voxel| {
            let place = [voxel / edge / edge, voxel / edge % edge, voxel % edge];
            field(place.map(|index| (index as f32 + 0.5) / edge as f32))
        }));
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.edge.pow(3)
    }

    pub fn upload(&self, device: &Device) -> Tensor<5> {
        let shape = [self.len(), 1, self.edge, self.edge, self.edge];
        Tensor::from_data(TensorData::new(self.values.clone(), shape), device)
    }

    pub fn download(tensor: Tensor<5>) -> Result<Self> {
        Ok(Self { edge: tensor.dims()[2], values: tensor.try_into_vec_as()? })
    }

    /// `combine` of each voxel and its counterpart.
    pub fn zip(&self, other: &Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        let values = self.values.iter().zip(&other.values).map(|(&a, &b)| combine(a, b)).collect();
        Self { edge: self.edge, values }
    }

    pub fn mean(&self) -> f32 {
        (self.values.iter().map(|&value| f64::from(value)).sum::<f64>() / self.values.len() as f64)
            as f32
    }
}
