//! A U-Net with two poolings.

use burn::{
    module::{Initializer, Module},
    nn::PaddingConfig3d,
    tensor::{Device, Tensor, activation::relu},
};
use cubeconv_burn::nn::{
    conv::{Conv3d, Conv3dConfig, ConvTranspose3d, ConvTranspose3dConfig},
    pool::{MaxPool3d, MaxPool3dConfig},
};

#[derive(Module, Debug)]
pub struct UNet {
    levels: Vec<Level>,
    pool: MaxPool3d,
    bottom: Conv3d,
    head: Conv3d,
}

/// The layers of one resolution, on the way down and on the way up.
#[derive(Module, Debug)]
struct Level {
    encode: Conv3d,
    upsample: ConvTranspose3d,
    decode: Conv3d,
}

impl UNet {
    pub fn new(width: usize, device: &Device) -> Self {
        let conv = |channels| {
            Conv3dConfig::new(channels, [3; 3])
                .with_padding(PaddingConfig3d::Same)
                .with_initializer(Initializer::KaimingUniform { gain: 1.0, fan_out_only: false })
                .init(device)
        };
        let level = |inputs, width| Level {
            encode: conv([inputs, width]),
            upsample: ConvTranspose3dConfig::new([2 * width, width], [2; 3])
                .with_stride([2; 3])
                .init(device),
            decode: conv([2 * width, width]),
        };
        Self {
            levels: vec![level(1, width), level(width, 2 * width)],
            pool: MaxPool3dConfig::new([2; 3]).init(),
            bottom: conv([2 * width, 4 * width]),
            head: Conv3dConfig::new([width, 1], [1; 3]).init(device),
        }
    }

    /// A logit for each voxel.
    pub fn forward(&self, scans: Tensor<5>) -> Tensor<5> {
        self.head.forward(self.descend(&self.levels, scans))
    }

    fn descend(&self, levels: &[Level], input: Tensor<5>) -> Tensor<5> {
        let Some((level, deeper)) = levels.split_first() else {
            return relu(self.bottom.forward(input));
        };
        let fine = relu(level.encode.forward(input));
        let coarse = self.descend(deeper, self.pool.forward(fine.clone()));
        relu(level.decode.forward(Tensor::cat(vec![fine, level.upsample.forward(coarse)], 1)))
    }
}
