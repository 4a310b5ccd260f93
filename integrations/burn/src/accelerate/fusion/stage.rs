//! A running segment's tensors and scalars. A tensor is lazy until an op crate or Burn needs it.

use burn::tensor::{BoolStore, DType, Slice};
use burn_cubecl::{CubeDevice, fusion::CubeFusionHandle};
use burn_fusion::stream::{Context, ScalarId};
use burn_ir::{ScalarIr, TensorId, TensorIr, TensorStatus};
use conv_core::{
    Error, Operand, Policy, Result,
    burn::element_type,
    internal::Device,
    tensor::{self, Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, ElemType};

use super::steps::{Fate, number};
use crate::accelerate::lazy::{Holder, Value};

/// A longer chain of lazy operations is computed, which bounds both its kernel and the stack.
const MOST_DEPTH: usize = 32;

/// The tensors that it is asked for are a segment's, whose ids and shapes are only placeholders.
pub struct Stage<'a> {
    pub context: &'a mut Context<CubeFusionHandle>,
    pub client: Client,
    pub device: &'a CubeDevice,
    fates: &'a [Fate],
    values: Vec<Option<Value>>,
    /// Results that outlive the segment, and that a later kernel may write on its way.
    unpublished: Vec<TensorIr>,
}

pub fn lacks(what: impl Into<String>) -> Error {
    Error::NoCounterpart { value: what.into() }
}

pub fn storage_type(dtype: DType) -> Result<ElemType> {
    match dtype {
        DType::Bool(BoolStore::U8) => Ok(u8::TYPE),
        DType::Bool(BoolStore::U32) => Ok(u32::TYPE),
        other => element_type(other),
    }
}

/// The order for a result that follows this tensor. Where its strides leave that open, it is our kernels' best.
pub fn order_of(tensor: &TensorHandle) -> MemoryOrder {
    let moves = |axis: usize| tensor.shape()[axis] > 1 && tensor.strides()[axis] > 0;
    let is_open = !moves(1) || !(2..tensor.shape().len()).any(moves);
    if is_open { MemoryOrder::ChannelsLast } else { MemoryOrder::of(tensor) }
}

impl<'a> Stage<'a> {
    pub fn new(
        context: &'a mut Context<CubeFusionHandle>,
        device: &'a CubeDevice,
        client: &Client,
        fates: &'a [Fate],
    ) -> Self {
        let (client, values) = (client.clone(), vec![None; fates.len()]);
        Self { context, client, device, fates, values, unpublished: Vec::new() }
    }

    pub fn policy(&self) -> Policy {
        super::POLICY.get().copied().unwrap_or_default()
    }

    /// The id of the real tensor that a placeholder stands for.
    pub fn id(&self, tensor: TensorId) -> TensorId {
        self.context.tensors[&tensor].id
    }

    pub fn shape(&self, tensor: &TensorIr) -> &[usize] {
        &self.context.tensors[&tensor.id].shape
    }

    pub fn scalar(&self, placeholder: ScalarIr) -> f64 {
        self.context.scalars[&ScalarId { value: placeholder.elem() }].elem()
    }

    pub fn range(&self, placeholder: &Slice) -> Slice {
        self.context.ranges[placeholder.start as usize]
    }

    pub fn expect_type(&self, dtype: DType) -> Result<()> {
        let found = storage_type(dtype)?;
        match Device::of(&self.client).has_type(found) {
            true => Ok(()),
            false => Err(Error::DeviceLacksType { operand: Operand::Tensor, found }),
        }
    }

    pub fn value(&mut self, tensor: &TensorIr) -> Result<Value> {
        if let Some(value) = &self.values[number(tensor.id)] {
            return Ok(value.clone());
        }
        let id = self.id(tensor.id);
        let stored = self.context.handles.get_handle_ref(&id);
        let stored = stored.ok_or_else(|| lacks("a tensor that was never written"))?;
        let (lasts, is_shared) = (!self.fates[number(tensor.id)].ends, !stored.handle.can_mut());
        let value = Value::stored(self.view(tensor, stored)?);
        value.hold(Holder { id, lasts, is_shared });
        Ok(self.values[number(tensor.id)].insert(value).clone())
    }

    pub fn view(&self, tensor: &TensorIr, stored: &CubeFusionHandle) -> Result<TensorHandle> {
        if stored.tiles.is_some() {
            return Err(Error::Tiled { operand: Operand::Tensor });
        }
        let (handle, dtype) = (stored.handle.clone(), storage_type(stored.dtype)?);
        Ok(TensorHandle::new(handle, self.shape(tensor), &stored.strides[..], dtype))
    }

    pub fn read(&mut self, tensor: &TensorIr) -> Result<TensorHandle> {
        self.value(tensor)?.tensor(&self.client)
    }

    pub fn assign(&mut self, result: &TensorIr, value: Value) -> Result<()> {
        let (fate, is_number) = (self.fates[number(result.id)], value.as_number().is_some());
        if value.depth() > MOST_DEPTH {
            value.tensor(&self.client)?;
        }
        if !fate.ends {
            value.want();
            self.unpublished.push(result.clone());
        }
        self.values[number(result.id)] = Some(value);
        if !fate.ends && (!fate.is_read || is_number) { self.publish(result) } else { Ok(()) }
    }

    /// Allocates results of the shapes that Burn expects, and hands them over if `write` succeeds.
    pub fn write<const N: usize>(
        &mut self,
        results: [&TensorIr; N],
        order: MemoryOrder,
        write: impl FnOnce(&Client, &[TensorHandle]) -> Result<()>,
    ) -> Result<()> {
        self.write_some(results.map(|result| (Some(result), order)), |client, tensors| {
            write(client, &Vec::from_iter(tensors.into_iter().flatten()))
        })
    }

    /// The same for results that may be absent, each in an order of its own.
    pub fn write_some<const N: usize>(
        &mut self,
        results: [(Option<&TensorIr>, MemoryOrder); N],
        write: impl FnOnce(&Client, [Option<TensorHandle>; N]) -> Result<()>,
    ) -> Result<()> {
        let mut tensors = [const { None }; N];
        for (tensor, (result, order)) in tensors.iter_mut().zip(results) {
            let Some(result) = result else { continue };
            let (shape, dtype) = (self.shape(result), element_type(result.dtype)?);
            *tensor = Some(tensor::empty(&self.client, shape, dtype, order)?);
        }
        write(&self.client, tensors.clone())?;
        let written =
            results.into_iter().zip(tensors).filter_map(|((result, _), tensor)| result.zip(tensor));
        written.for_each(|(result, tensor)| self.register(result, tensor));
        Ok(())
    }

    /// Writes one result from one operand, in the memory order of `model`.
    pub fn map(
        &mut self,
        [operand, model, result]: [&TensorIr; 3],
        write: impl FnOnce(&Client, &TensorHandle, &TensorHandle) -> Result<()>,
    ) -> Result<()> {
        let (operand, order) = (self.read(operand)?, order_of(&self.read(model)?));
        self.write([result], order, |client, results| write(client, &operand, &results[0]))
    }

    fn register(&mut self, result: &TensorIr, tensor: TensorHandle) {
        let stored = CubeFusionHandle {
            client: self.client.clone(),
            device: self.device.clone(),
            dtype: result.dtype,
            strides: tensor.strides().clone(),
            handle: tensor.handle,
            tiles: None,
            qparams: None,
        };
        let id = self.id(result.id);
        self.context.handles.register_handle(id, stored);
    }

    /// Gives Burn a tensor that it lacks.
    fn publish(&mut self, tensor: &TensorIr) -> Result<()> {
        let (id, lasts) = (self.id(tensor.id), !self.fates[number(tensor.id)].ends);
        if let (Some(value), false) =
            (&self.values[number(tensor.id)], self.context.handles.has_handle(&id))
        {
            let whole = value.whole_tensor(&self.client)?;
            if lasts {
                value.hold(Holder { id, lasts, is_shared: false });
            }
            self.register(tensor, whole);
        }
        Ok(())
    }

    /// Gives Burn each result that outlives the segment. A later one's kernel may write earlier ones.
    pub fn publish_all(&mut self) -> Result<()> {
        while let Some(result) = self.unpublished.pop() {
            self.publish(&result)?;
        }
        Ok(())
    }

    /// Readies an operand of a kernel of Burn's, which may overwrite it unless we still refer to it.
    pub fn lend(&mut self, tensor: &TensorIr, is_last_read: bool) -> Result<()> {
        self.publish(tensor)?;
        if is_last_read {
            self.values[number(tensor.id)] = None;
        } else if tensor.status == TensorStatus::ReadWrite {
            // If we cannot view it, no step of ours reads it either.
            _ = self.value(tensor);
        }
        Ok(())
    }

    pub fn release(&mut self, tensors: &[TensorId]) {
        for &tensor in tensors {
            let id = self.id(tensor);
            self.values[number(tensor)] = None;
            self.context.handles.remove_handle(id);
        }
    }
}
