//! A network that predicts a displacement for each voxel, and moves a volume by it.

use burn::{
    module::{Initializer, Module},
    nn::PaddingConfig3d,
    tensor::{Device, Tensor, activation::leaky_relu, ops::GridSamplePaddingMode},
};
use cubeconv_burn::nn::{
    conv::{Conv3d, Conv3dConfig, ConvTranspose3d, ConvTranspose3dConfig},
    sample::{FlowSample3d, FlowSample3dConfig},
};

#[derive(Module, Debug)]
pub struct VoxelMorph {
    encoder: Vec<Conv3d>,
    upsample: ConvTranspose3d,
    warp: FlowSample3d,
}

impl VoxelMorph {
    pub fn new(width: usize, device: &Device) -> Self {
        let conv = |channels, stride| {
            Conv3dConfig::new(channels, [3; 3])
                .with_stride([stride; 3])
                .with_padding(PaddingConfig3d::Explicit(1, 1, 1))
                .with_initializer(Initializer::KaimingUniform { gain: 1.4, fan_out_only: false })
                .init(device)
        };
        Self {
            encoder: vec![
                conv([2, width], 1),
                conv([width, 2 * width], 2),
                conv([2 * width; 2], 1),
            ],
            // Zeros, so that training starts from no displacement.
            upsample: ConvTranspose3dConfig::new([2 * width, 3], [4; 3])
                .with_stride([2; 3])
                .with_padding([1; 3])
                .with_initializer(Initializer::Zeros)
                .init(device),
            warp: FlowSample3dConfig::new().with_padding_mode(GridSamplePaddingMode::Border).init(),
        }
    }

    /// The moved volumes, and the flow of `[N, 3, *size]` that moved them.
    pub fn forward(&self, moving: Tensor<5>, fixed: Tensor<5>) -> (Tensor<5>, Tensor<5>) {
        let pair = Tensor::cat(
            vec![moving.clone() + fixed.clone() - 1.0, (fixed - moving.clone()) * 4.0],
            1,
        );
        let features =
            self.encoder.iter().fold(pair, |input, conv| leaky_relu(conv.forward(input), 0.2));
        let flow = self.upsample.forward(features);
        // The sampler reads the permuted flow where it lies.
        (self.warp.forward(moving, flow.clone().permute([0, 2, 3, 4, 1])), flow)
    }
}
