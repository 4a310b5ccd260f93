//! The backward pass. A block's patches are sampled again for the weight's gradient, and their own
//! gradient gives those of the offset, the mask and the input.

use conv_core::{
    Error, Operand, Result,
    gemm::{Convolution, Job, Problem, RepeatedGather, bias_gradient},
    internal::{
        BATCH, CHANNEL, Call, ConvGeometry, DeviceKind, Layout, Operands, Schedule, Target, clear,
        expect_type, ranges, saturating_product,
    },
    sampling::{Format, SumsLayout, SumsWorkspace, round_all},
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use super::{
    DeformOperands,
    blocks::{Block, Blocks},
    checks,
    offset_gradient::gather_for_offset,
    running_sum::sum_over,
    sample::{sample, staged},
    scatter::Scatter,
    taps::Deformation,
};

/// For the gradients of the input, the offset, the weight, the mask and the bias.
pub type Targets<'a> = [Option<Target<'a>>; 5];

pub fn call<'a, const D: usize>(
    engine: &Convolution<D>,
    client: &'a Client,
    tensors: DeformOperands<'a>,
    grad_output: &'a TensorHandle,
    [grad_input, grad_offset, grad_weight, grad_mask, grad_bias]: Targets<'a>,
) -> Result<Call<'a>> {
    let DeformOperands { input, offset, weight, mask, .. } = tensors;
    engine.nonlinearity.expect_identity()?;
    let (geometry, dtype) = (engine.args.geometry(input.shape(), weight.shape())?, input.dtype);
    let mut operands = Operands::new(client);
    let deformation = checks::deformation(&mut operands, &geometry, &tensors)?;
    expect_type(Operand::Weight, dtype, weight.dtype)?;
    let mask = match (grad_mask, mask) {
        (Some(_), None) => {
            return Err(Error::Incompatible { option: "grad_mask", with: "no mask" });
        }
        (_, mask) => mask.unwrap_or(offset),
    };
    let (shape, order) = (&geometry.output_shape, MemoryOrder::of(input));
    let grad_output = operands.matching(Operand::GradOutput, grad_output, shape, dtype)?;
    let images = operands.input(Operand::Input, input)?;
    let filters = operands.input(Operand::Weight, weight)?;
    let mut output = |role, target: Option<Target<'a>>, shape: &[usize], dtype| {
        target.map(|target| operands.output(role, target, shape, dtype, order)).transpose()
    };
    let pass = Backward {
        geometry: &geometry,
        deformation,
        grad_output,
        input: images,
        weight: filters,
        grad_input: output(Operand::GradInput, grad_input, input.shape(), dtype)?,
        grad_offset: output(Operand::GradOffset, grad_offset, offset.shape(), offset.dtype)?,
        grad_weight: output(Operand::GradWeight, grad_weight, weight.shape(), dtype)?,
        grad_mask: output(Operand::GradMask, grad_mask, mask.shape(), mask.dtype)?,
        grad_bias: output(Operand::GradBias, grad_bias, &shape[1..2], dtype)?,
    };
    operands.schedule(engine.policy, |schedule| pass.schedule(schedule, engine))
}

/// The checked tensors of a backward pass.
struct Backward<'a> {
    geometry: &'a ConvGeometry,
    deformation: Deformation,
    grad_output: Layout,
    input: Layout,
    weight: Layout,
    grad_input: Option<Layout>,
    grad_offset: Option<Layout>,
    grad_weight: Option<Layout>,
    grad_mask: Option<Layout>,
    grad_bias: Option<Layout>,
}

impl Backward<'_> {
    fn schedule<const D: usize>(
        mut self,
        schedule: &mut Schedule,
        engine: &Convolution<D>,
    ) -> Result<()> {
        if let Some(grad_bias) = self.grad_bias {
            schedule.briefly(|schedule| bias_gradient(schedule, self.grad_output, grad_bias))?;
        }
        let is_empty = self.input.shape[BATCH] == 0;
        if is_empty {
            return self.grad_weight.iter().try_for_each(|sums| clear(schedule, "clear", sums));
        }
        let moves_taps = self.grad_offset.or(self.grad_mask).is_some();
        if moves_taps || self.grad_weight.is_some() {
            self.input = staged(schedule, &self.deformation, self.input)?;
        }
        let sums =
            self.grad_input.map(|gradient| InputSums::new(schedule, gradient)).transpose()?;
        let most_images = sums.as_ref().map_or(usize::MAX, InputSums::images);
        let columns = (self.deformation.channels, self.input.dtype);
        let blocks = Blocks::fitting(schedule, self.geometry, columns, most_images);
        let blocks = blocks.allocate(schedule)?;
        if let Some(grad_weight) = self.grad_weight {
            schedule.turn_to(engine.policy, Operand::GradWeight);
            schedule.briefly(|schedule| self.weight_gradient(schedule, &blocks, grad_weight))?;
        }
        if moves_taps || sums.is_some() {
            schedule.turn_to(engine.policy, Operand::GradInput);
            self.through_patches(schedule, &blocks, sums)?;
        }
        Ok(())
    }

    fn weight_gradient(&self, schedule: &mut Schedule, blocks: &Blocks, sum: Layout) -> Result<()> {
        sum_over(schedule, &blocks.all(), sum, |schedule, block, term| {
            let (patches, geometry) = blocks.patches_of(block);
            sample(schedule, &self.deformation, block, self.input, patches)?;
            let problem = Problem::new(&geometry, patches, term, block.of(self.grad_output));
            schedule.briefly(|schedule| Job::Reduction(problem).add_to(schedule))
        })
    }

    /// The gradients that follow from that of the patches.
    fn through_patches(
        &self,
        schedule: &mut Schedule,
        blocks: &Blocks,
        sums: Option<InputSums>,
    ) -> Result<()> {
        let (deformation, for_taps) = (&self.deformation, [self.grad_offset, self.grad_mask]);
        let mut gather = RepeatedGather::new(blocks.all().len());
        let mut pull_back = |schedule: &mut Schedule, block: &Block, is_first_time: bool| {
            let (patches, geometry) = blocks.patches_of(block);
            let (reversed, gradient) =
                (geometry.reversed(&patches.shape), block.of(self.grad_output));
            gather.add_to(schedule, Problem::new(&reversed, gradient, self.weight, patches))?;
            if is_first_time && for_taps != [None; 2] {
                gather_for_offset(schedule, deformation, block, [self.input, patches], for_taps)?;
            }
            Ok::<_, Error>(patches)
        };
        let Some(input_sums) = sums else {
            return blocks
                .all()
                .iter()
                .try_for_each(|block| pull_back(schedule, block, true).map(drop));
        };
        let terms =
            saturating_product(self.grad_output.spatial()).saturating_mul(deformation.taps());
        for same_images in blocks.by_images() {
            for channels in &Vec::from_iter(ranges(deformation.channels, input_sums.channels())) {
                let slab = same_images[0].images_of(input_sums.gradient).narrow(CHANNEL, channels);
                let (sums, mut is_first) =
                    (input_sums.begin(schedule, slab, terms)?, channels.start == 0);
                let scatter =
                    |block, grad_patches| Scatter { deformation, block, channels, grad_patches };
                // Fixed point needs the scale of all blocks before the first is scattered.
                if let (Some(exponents), [_, _, ..]) = (sums.exponents, &same_images[..]) {
                    for block in &same_images {
                        scatter(block, pull_back(schedule, block, is_first)?)
                            .measure(schedule, exponents)?;
                    }
                    is_first = false;
                }
                for block in &same_images {
                    let scatter = scatter(block, pull_back(schedule, block, is_first)?);
                    if let (Some(exponents), [_]) = (sums.exponents, &same_images[..]) {
                        scatter.measure(schedule, exponents)?;
                    }
                    scatter.add_to(schedule, sums)?;
                }
                input_sums.workspace.iter().try_for_each(|_| round_all(schedule, sums, slab))?;
            }
        }
        Ok(())
    }
}

/// Where the input's gradient is summed: in itself if it is channels-last f32, or else a slab at a time in workspace.
struct InputSums {
    gradient: Layout,
    workspace: Option<SumsWorkspace>,
}

impl InputSums {
    fn new(schedule: &mut Schedule, gradient: Layout) -> Result<Self> {
        let device = schedule.device;
        // A processor's threads add in a fixed order.
        let format = match device.kind {
            DeviceKind::Processor => Format::Float,
            _ => Format::choose(device, schedule.is_deterministic()),
        };
        let has_vectors = gradient.strides[CHANNEL] <= 1;
        let is_direct = format == Format::Float && gradient.dtype == f32::TYPE && has_vectors;
        let room = schedule.room() / 2;
        let workspace = (!is_direct).then(|| SumsWorkspace::new(schedule, format, &gradient, room));
        Ok(Self { gradient, workspace: workspace.transpose()? })
    }

    /// The most images of a slab, and its channels.
    fn images(&self) -> usize {
        self.workspace.as_ref().map_or(usize::MAX, |workspace| workspace.images)
    }

    fn channels(&self) -> usize {
        self.workspace.as_ref().map_or(self.gradient.shape[CHANNEL], |workspace| workspace.channels)
    }

    /// The cleared sums of a slab, for so many terms in each of its channels.
    fn begin(&self, schedule: &mut Schedule, slab: Layout, terms: usize) -> Result<SumsLayout> {
        let Some(workspace) = &self.workspace else {
            return clear(schedule, "clear", &slab).map(|()| SumsLayout::of_floats(slab));
        };
        let sums = workspace.begin(schedule, &slab, CHANNEL, terms)?;
        workspace.clear(schedule, &slab).map(|()| sums)
    }
}
