//! Queueing a call in Burn's lazy stream.

use std::marker::PhantomData;

use burn::backend::TensorMetadata;
use burn_cubecl::CubeDevice;
use burn_fusion::{
    ExecutionError, Fusion, FusionBackend, FusionHandle, FusionRuntime,
    custom::{CustomOpIr, HandleContainer, Operation, OperationIr, StreamId, TensorIr},
};
use conv_core::{
    Error, Result,
    burn::element_type,
    cubecl::prelude::Client,
    tensor::{MemoryOrder, placeholder},
};

use super::{Call, Extension, Outcome, Pass, Tensors};
use crate::operator::{Group, Spec, Specs};

impl<B> Extension for Fusion<B>
where
    B: FusionBackend + Extension,
    B::FusionRuntime: FusionRuntime<FusionDevice = CubeDevice>,
{
    fn run(operands: Tensors<Self>, call: Call) -> Outcome<Self> {
        Outcome::of(|| {
            if let Pass::Forward = call.pass {
                check(&operands.floats[0].device().client(), &call, operands.specs())?;
            }
            let client = operands.floats[0].client.clone();
            let unwritten =
                |spec: Spec| TensorIr::uninit(client.create_empty_handle(), spec.shape, spec.dtype);
            let operands = operands.map(|float| float.into_ir(), |int| int.into_ir());
            let results = call.results.clone().map(unwritten, unwritten);
            let [inputs, outputs] =
                [&operands, &results].map(|tensors| Vec::from_iter(tensors.iter().cloned()));
            let record = OperationIr::Custom(CustomOpIr::new(call.name, &inputs, &outputs));

            let float_count = results.floats.len();
            let queued = Queued::<B> { call, operands, results, backend: PhantomData };
            let mut floats = client.register(StreamId::current(), record, queued);
            Ok(Group { indices: floats.split_off(float_count).pop(), floats })
        })
    }
}

/// Plans the call on tensors that own no memory, so that its error is returned now and not on a read.
fn check(client: &Client, call: &Call, operands: Specs) -> Result<()> {
    let stand_in = |spec: Spec| {
        placeholder(client, &spec.shape[..], element_type(spec.dtype)?, MemoryOrder::ChannelsFirst)
    };
    // An expanded operand can be larger than any buffer, and strides decide whether a forced
    // variant can run. Neither is known until the call runs.
    let Ok(operands) = operands.try_map(stand_in) else { return Ok(()) };
    match call.operator.plan(client, &operands) {
        Ok(_) | Err(Error::VariantUnavailable { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

#[derive(Debug)]
struct Queued<B> {
    call: Call,
    operands: Group<TensorIr, TensorIr>,
    results: Group<TensorIr, TensorIr>,
    backend: PhantomData<B>,
}

impl<B: FusionBackend + Extension> Operation<B::FusionRuntime> for Queued<B> {
    fn execute(
        &self,
        handles: &mut HandleContainer<FusionHandle<B::FusionRuntime>>,
    ) -> Result<(), ExecutionError> {
        let Self { call, operands, results, .. } = self;
        let floats =
            operands.floats.iter().map(|float| handles.get_float_tensor::<B>(float)).collect();
        let indices = operands.indices.as_ref().map(|indices| handles.get_int_tensor::<B>(indices));
        let Group { floats, indices } = B::run(Group { floats, indices }, call.clone())
            .into_result()
            .map_err(|error| ExecutionError::generic(format!("{}: {error}", call.name)))?;
        for (result, float) in results.floats.iter().zip(floats) {
            handles.register_float_tensor::<B>(&result.id, float);
        }
        if let Some((result, indices)) = results.indices.as_ref().zip(indices) {
            handles.register_int_tensor::<B>(&result.id, indices);
        }
        Ok(())
    }
}
