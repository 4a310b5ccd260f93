//! A running segment's tensors and scalars, as the op crates take them.

use burn::tensor::DType;
use burn_cubecl::{CubeBackend, CubeDevice, fusion::CubeFusionHandle, kernel::cast};
use burn_fusion::stream::{Context, ScalarId};
use burn_ir::{BackendIr, OperationIr, ScalarIr, TensorIr};
use conv_core::{
    Error, Operand, Policy, Result,
    burn::element_type,
    cubecl::prelude::Client,
    tensor::{self, MemoryOrder, TensorHandle},
};

/// The tensors that it is asked for are a segment's, whose ids and shapes are only placeholders.
pub struct Stage<'a> {
    pub context: &'a mut Context<CubeFusionHandle>,
    pub client: Client,
    pub device: CubeDevice,
}

pub fn lacks(what: impl Into<String>) -> Error {
    Error::NoCounterpart { value: what.into() }
}

impl<'a> Stage<'a> {
    pub fn new(context: &'a mut Context<CubeFusionHandle>, first: &OperationIr) -> Result<Self> {
        let input = first.inputs().next().ok_or_else(|| lacks("an operation without operands"))?;
        let CubeFusionHandle { client, device, .. } = handle(context, input)?.clone();
        Ok(Self { context, client, device })
    }

    pub fn policy(&self) -> Policy {
        super::POLICY.get().copied().unwrap_or_default()
    }

    /// The real tensor that a placeholder stands for.
    pub fn actual(&self, tensor: &TensorIr) -> &TensorIr {
        &self.context.tensors[&tensor.id]
    }

    pub fn read(&self, tensor: &TensorIr) -> Result<TensorHandle> {
        self.view(tensor, handle(self.context, tensor)?)
    }

    /// A tensor of integers, or a copy of it if it has another type.
    pub fn read_as(&self, tensor: &TensorIr, dtype: DType) -> Result<TensorHandle> {
        self.view(tensor, &self.converted(tensor, dtype)?)
    }

    /// Gives a result of integers another type.
    pub fn cast(&mut self, result: &TensorIr, dtype: DType) -> Result<()> {
        let (id, stored) = (self.actual(result).id, self.converted(result, dtype)?);
        self.context.handles.register_handle(id, stored);
        Ok(())
    }

    fn converted(&self, tensor: &TensorIr, dtype: DType) -> Result<CubeFusionHandle> {
        let (handle, shape) =
            (handle(self.context, tensor)?.clone(), self.actual(tensor).shape.clone());
        Ok(cast(CubeBackend::int_tensor(burn_ir::TensorHandle { handle, shape }), dtype).into())
    }

    fn view(&self, tensor: &TensorIr, stored: &CubeFusionHandle) -> Result<TensorHandle> {
        if stored.tiles.is_some() {
            return Err(Error::Tiled { operand: Operand::Tensor });
        }
        let (shape, strides) = (&self.actual(tensor).shape[..], &stored.strides[..]);
        Ok(TensorHandle::new(stored.handle.clone(), shape, strides, element_type(stored.dtype)?))
    }

    pub fn scalar(&self, placeholder: ScalarIr) -> f64 {
        self.context.scalars[&ScalarId { value: placeholder.elem() }].elem()
    }

    /// Allocates results of the shapes that Burn expects, and hands them over if `write` succeeds.
    pub fn write<const N: usize>(
        &mut self,
        results: [&TensorIr; N],
        order: MemoryOrder,
        write: impl FnOnce(&Client, &[TensorHandle]) -> Result<()>,
    ) -> Result<()> {
        let allocate = |result: &&TensorIr| {
            tensor::empty(
                &self.client,
                &self.actual(result).shape[..],
                element_type(result.dtype)?,
                order,
            )
        };
        let tensors = results.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        write(&self.client, &tensors)?;
        for (result, tensor) in results.into_iter().zip(tensors) {
            let stored = CubeFusionHandle {
                client: self.client.clone(),
                device: self.device.clone(),
                dtype: result.dtype,
                strides: tensor.strides().clone(),
                handle: tensor.handle,
                tiles: None,
                qparams: None,
            };
            let id = self.actual(result).id;
            self.context.handles.register_handle(id, stored);
        }
        Ok(())
    }

    /// Writes one result from one operand, in that operand's memory order.
    pub fn map(
        &mut self,
        [operand, result]: [&TensorIr; 2],
        write: impl FnOnce(&Client, &TensorHandle, &TensorHandle) -> Result<()>,
    ) -> Result<()> {
        let operand = self.read(operand)?;
        self.write([result], MemoryOrder::of(&operand), |client, results| {
            write(client, &operand, &results[0])
        })
    }
}

fn handle<'a>(
    context: &'a Context<CubeFusionHandle>,
    tensor: &TensorIr,
) -> Result<&'a CubeFusionHandle> {
    let stored = context.handles.get_handle_ref(&context.tensors[&tensor.id].id);
    stored.ok_or_else(|| lacks("a tensor that was never written"))
}
