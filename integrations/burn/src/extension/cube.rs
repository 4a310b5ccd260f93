//! Running a call on CubeCL tensors: on their own client, and with the strides that they have.

use burn_cubecl::{CubeBackend, kernel::untile, tensor::CubeTensor};
use conv_core::{Result, burn::element_type, tensor::TensorHandle};

use super::{Call, Extension, Outcome, Tensors};
use crate::operator::{Group, Spec};

impl Extension for CubeBackend {
    fn run(operands: Tensors<Self>, call: Call) -> Outcome<Self> {
        let (client, device) =
            (operands.floats[0].client.clone(), operands.floats[0].device.clone());
        let tensor = |(result, spec): (TensorHandle, Spec)| {
            CubeTensor::new(
                client.clone(),
                result.handle,
                *result.metadata,
                device.clone(),
                spec.dtype,
            )
        };
        Outcome::of(|| {
            let Group { floats, indices } = call.launch(&client, &operands.try_map(handle)?)?;
            let floats = floats.into_iter().zip(call.results.floats).map(tensor).collect();
            Ok(Group { floats, indices: indices.zip(call.results.indices).map(tensor) })
        })
    }
}

fn handle(tensor: CubeTensor) -> Result<TensorHandle> {
    let CubeTensor { handle, meta, dtype, .. } = untile(tensor);
    Ok(TensorHandle { handle, metadata: meta, dtype: element_type(dtype)? })
}
