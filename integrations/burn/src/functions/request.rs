//! From a function's tensors to the backend extension, and back.

use std::sync::Arc;

use burn::{
    backend::{Dispatch, DispatchDevice, DispatchTensor, TensorMetadata},
    tensor::{Int, Tensor},
};
use conv_core::{Error, Operand, Result};

use crate::{
    extension::{Call, Extension, Tensors},
    operator::{Group, Operator},
};

/// The operands of a call, with the roles that its errors name.
///
/// `N` counts its floats. Only the last ones may be absent, and there cannot be more than autodiff records.
pub struct Request<const N: usize> {
    name: &'static str,
    operands: Group<(Operand, DispatchTensor), (Operand, DispatchTensor)>,
}

impl Request<1> {
    pub fn new<const R: usize>(name: &'static str, role: Operand, tensor: Tensor<R>) -> Self {
        Request::<0> { name, operands: Group { floats: Vec::new(), indices: None } }
            .and(role, Some(tensor))
    }

    pub fn second<const R: usize>(self, role: Operand, tensor: Tensor<R>) -> Request<2> {
        self.and(role, Some(tensor))
    }
}

impl Request<2> {
    pub fn third<const R: usize>(self, role: Operand, tensor: Option<Tensor<R>>) -> Request<3> {
        self.and(role, tensor)
    }
}

impl Request<3> {
    pub fn last_two<const R: usize, const S: usize>(
        self,
        fourth: (Operand, Option<Tensor<R>>),
        fifth: (Operand, Option<Tensor<S>>),
    ) -> Request<5> {
        self.and::<R, 4>(fourth.0, fourth.1).and(fifth.0, fifth.1)
    }
}

impl<const N: usize> Request<N> {
    fn and<const R: usize, const M: usize>(
        mut self,
        role: Operand,
        tensor: Option<Tensor<R>>,
    ) -> Request<M> {
        self.operands
            .floats
            .extend(tensor.map(|tensor| (role, tensor.dequantize().into_dispatch())));
        Request { name: self.name, operands: self.operands }
    }

    pub fn indices<const R: usize>(mut self, indices: Tensor<R, Int>) -> Self {
        self.operands.indices = Some((Operand::Indices, indices.into_dispatch()));
        self
    }

    pub fn run<const R: usize>(self, operator: impl Operator) -> Result<Tensor<R>> {
        Ok(Tensor::from_dispatch(self.results(Arc::new(operator))?.floats.remove(0)))
    }

    /// For an operator that writes indices.
    pub fn run_with_indices<const R: usize>(
        self,
        operator: impl Operator,
    ) -> Result<(Tensor<R>, Tensor<R, Int>)> {
        let Group { mut floats, indices } = self.results(Arc::new(operator))?;
        let indices = indices.expect("the operator was asked for indices");
        Ok((Tensor::from_dispatch(floats.remove(0)), Tensor::from_dispatch(indices)))
    }

    fn results(self, operator: Arc<dyn Operator>) -> Result<Tensors<Dispatch>> {
        let device = plain_device(&self.operands.floats[0].1);
        let operands = self.operands.try_map(|(operand, tensor)| match plain_device(&tensor) {
            found if !is_cubecl(&found) => {
                Err(Error::Backend { operand, found: format!("{found:?}") })
            }
            found if found != device => Err(Error::ForeignDevice { operand }),
            _ => Ok(tensor),
        })?;
        let call = Call::forward(self.name, operator, &operands.specs())?;
        Dispatch::run(operands, call).into_result()
    }
}

fn plain_device(tensor: &DispatchTensor) -> DispatchDevice {
    match tensor.device() {
        DispatchDevice::Autodiff(device) => device.inner(),
        device => device,
    }
}

fn is_cubecl(device: &DispatchDevice) -> bool {
    match device {
        #[cfg(any(feature = "wgpu", feature = "cuda", feature = "rocm", feature = "cpu"))]
        DispatchDevice::Cube(_) => true,
        _ => false,
    }
}
