//! MobileNetV3-Small.

use anyhow::Result;
use burn::{
    module::Module,
    nn::{Linear, LinearConfig, conv::Conv2d},
    tensor::{
        Device, Tensor,
        activation::{hard_sigmoid, hard_swish, relu},
    },
};

use crate::{
    layers::{Normalised, conv, global_mean},
    measure::Measurement,
    numbers::Numbers,
};

const EPSILON: f64 = 1e-3;

/// For each block: its channels in, expanded, squeezed and out, its kernel and its stride.
const BLOCKS: [([usize; 4], usize, usize); 11] = [
    ([16, 16, 8, 16], 3, 2),
    ([16, 72, 0, 24], 3, 2),
    ([24, 88, 0, 24], 3, 1),
    ([24, 96, 24, 40], 5, 2),
    ([40, 240, 64, 40], 5, 1),
    ([40, 240, 64, 40], 5, 1),
    ([40, 120, 32, 48], 5, 1),
    ([48, 144, 40, 48], 5, 1),
    ([48, 288, 72, 96], 5, 2),
    ([96, 576, 144, 96], 5, 1),
    ([96, 576, 144, 96], 5, 1),
];

#[derive(Module, Debug)]
struct SqueezeAndExcitation {
    squeeze: Conv2d,
    excite: Conv2d,
}

impl SqueezeAndExcitation {
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let scores = self.excite.forward(relu(self.squeeze.forward(global_mean(input.clone()))));
        input * hard_sigmoid(scores, 1.0 / 6.0, 0.5)
    }
}

#[derive(Module, Debug)]
struct Block {
    expand: Option<Normalised>,
    depthwise: Normalised,
    attention: Option<SqueezeAndExcitation>,
    project: Normalised,
    has_hard_swish: bool,
    has_shortcut: bool,
}

impl Block {
    fn new(
        ([inputs, expanded, squeezed, outputs], kernel, stride): ([usize; 4], usize, usize),
        device: &Device,
    ) -> Self {
        let normalised = |conv| Normalised::new(conv, EPSILON, device);
        Self {
            expand: (expanded != inputs).then(|| normalised(conv([inputs, expanded], 1, 1))),
            depthwise: normalised(conv([expanded; 2], kernel, stride).with_groups(expanded)),
            attention: (squeezed > 0).then(|| SqueezeAndExcitation {
                squeeze: conv([expanded, squeezed], 1, 1).init(device),
                excite: conv([squeezed, expanded], 1, 1).init(device),
            }),
            project: normalised(conv([expanded, outputs], 1, 1)),
            has_hard_swish: kernel == 5,
            has_shortcut: stride == 1 && inputs == outputs,
        }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let activate = if self.has_hard_swish { hard_swish } else { relu };
        let mut x = input.clone();
        if let Some(expand) = &self.expand {
            x = activate(expand.forward(x));
        }
        x = activate(self.depthwise.forward(x));
        if let Some(attention) = &self.attention {
            x = attention.forward(x);
        }
        x = self.project.forward(x);
        if self.has_shortcut { x + input } else { x }
    }
}

#[derive(Module, Debug)]
struct MobileNet {
    stem: Normalised,
    blocks: Vec<Block>,
    last: Normalised,
    hidden: Linear,
    head: Linear,
}

impl MobileNet {
    fn new(device: &Device) -> Self {
        Self {
            stem: Normalised::new(conv([3, 16], 3, 2), EPSILON, device),
            blocks: BLOCKS.map(|block| Block::new(block, device)).into(),
            last: Normalised::new(conv([96, 576], 1, 1), EPSILON, device),
            hidden: LinearConfig::new(576, 1024).init(device),
            head: LinearConfig::new(1024, 1000).init(device),
        }
    }

    fn forward(&self, pictures: Tensor<4>) -> Tensor<2> {
        let x = self
            .blocks
            .iter()
            .fold(hard_swish(self.stem.forward(pictures)), |x, block| block.forward(x));
        let x = global_mean(hard_swish(self.last.forward(x))).flatten(1, 3);
        self.head.forward(hard_swish(self.hidden.forward(x)))
    }
}

pub fn measure(numbers: &mut Numbers, device: &Device) -> Result<Measurement> {
    let model = numbers.initialise(MobileNet::new(device))?;
    let picture = numbers.input([1, 3, 224, 224], device);
    Measurement::of(device, || model.forward(picture.clone()))
}
