//! Burn's deformable convolution, and its one operation for all gradients.

use burn_ir::{
    DeformConv2dBackwardOpIr, DeformConv2dOpIr, DeformableConv2dOptionsIr,
    ModuleOperationIr as Module, OperationIr,
};
use conv_core::{
    PackedWeight, Result, Weight,
    cubecl::prelude::Client,
    gemm::Nonlinearity,
    tensor::{MemoryOrder, TensorHandle},
};
use conv_gemm_args::{DeformConv2d, DeformGradients, DeformOperands};

use super::{
    claim::{Claim, Sums},
    conv::policy,
    layer::{Kernel, Layer},
    stage::order_of,
};

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    match operations.first()? {
        OperationIr::Module(Module::DeformableConv2d(call)) => Some(forward(*call.clone())),
        OperationIr::Module(Module::DeformableConv2dBackward(call)) => {
            Some(backward(*call.clone()))
        }
        _ => None,
    }
}

fn operation(options: &DeformableConv2dOptionsIr) -> DeformConv2d {
    let sliding = DeformConv2d::new().stride(options.stride).padding(options.padding);
    sliding.dilation(options.dilation).groups(options.weight_groups).policy(policy(true))
}

struct Deformed {
    operation: DeformConv2d,
    offset: TensorHandle,
    mask: Option<TensorHandle>,
}

impl Kernel for Deformed {
    fn activated(self, nonlinearity: Nonlinearity) -> Self {
        Self { operation: self.operation.nonlinearity(nonlinearity), ..self }
    }

    fn pack(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight> {
        self.operation.pack_weight(client, input, weight)
    }

    fn launch(
        &self,
        client: &Client,
        [input, output]: [&TensorHandle; 2],
        weight: Weight,
        [bias, residual]: [Option<&TensorHandle>; 2],
    ) -> Result<()> {
        let (offset, mask) = (&self.offset, self.mask.as_ref());
        let operands = DeformOperands { input, offset, weight, mask, bias, residual };
        self.operation.forward_into(client, operands, output)
    }
}

fn forward(call: DeformConv2dOpIr) -> Claim {
    let sums = Sums { tensor: call.out.clone(), has_bias: call.bias.is_some(), is_matrix: false };
    Claim::with_epilogue(sums, move |stage, epilogue| {
        let (offset, mask) =
            (stage.read(&call.offset)?, call.mask.as_ref().map(|mask| stage.read(mask)));
        let kernel =
            Deformed { operation: operation(&call.options), offset, mask: mask.transpose()? };
        Layer::run(stage, epilogue, kernel, [&call.x, &call.weight, &call.out], call.bias.as_ref())
    })
}

fn backward(call: DeformConv2dBackwardOpIr) -> Claim {
    Claim::new(move |stage| {
        let (input, offset) = (stage.read(&call.x)?, stage.read(&call.offset)?);
        let (weight, grad_output) = (stage.read(&call.weight)?, stage.read(&call.out_grad)?);
        let mask = call.mask.as_ref().map(|mask| stage.read(mask)).transpose()?;
        let results = [
            (Some(&call.input_grad), order_of(&input)),
            (Some(&call.offset_grad), order_of(&offset)),
            (Some(&call.weight_grad), MemoryOrder::of(&weight)),
            (call.mask_grad.as_ref(), order_of(&offset)),
            (call.bias_grad.as_ref(), MemoryOrder::ChannelsFirst),
        ];
        let operands =
            DeformOperands { mask: mask.as_ref(), ..DeformOperands::new(&input, &offset, &weight) };
        stage.write_some(results, |client, [input, offset, weight, mask, bias]| {
            let gradients = DeformGradients { input, offset, weight, mask, bias };
            operation(&call.options).backward_into(client, operands, &grad_output, &gradients)
        })
    })
}
