//! Cutting the output into blocks of positions, and the workspace that holds one block's patches.

use std::ops::Range;

use conv_core::{
    Result,
    internal::{
        Axis, BATCH, CHANNEL, ConvGeometry, DeviceKind, Layout, Schedule, even_length, ranges,
        saturating_product,
    },
};
use cubecl::prelude::ElemType;

/// A block's patches should still be in the last cache when the GEMM reads them.
const PROCESSOR_BYTES: usize = 4 << 20;
const GPU_BYTES: usize = 32 << 20;
/// Each block takes a few launches, so a workspace must hold one in this many of all positions.
const MOST_BLOCKS: usize = 1 << 14;

/// A box of the output's positions.
#[derive(Clone)]
pub struct Block {
    pub images: Range<usize>,
    pub positions: [Range<usize>; 3],
}

impl Block {
    /// Its part of a tensor that has the output's positions.
    pub fn of(&self, tensor: Layout) -> Layout {
        let axes = self.positions.iter().zip(2..);
        axes.fold(self.images_of(tensor), |tensor, (range, axis)| tensor.narrow(axis, range))
    }

    pub fn images_of(&self, tensor: Layout) -> Layout {
        tensor.narrow(BATCH, &self.images)
    }
}

pub struct Blocks {
    geometry: ConvGeometry,
    /// The batch entries of a whole block, and its positions on each axis.
    size: [usize; 4],
    /// Of a whole block.
    pub patches: Layout,
}

impl Blocks {
    /// Blocks of at most so many images, whose patches have no buffer yet.
    pub fn fitting(
        schedule: &Schedule,
        geometry: &ConvGeometry,
        (channels, dtype): (usize, ElemType),
        most_images: usize,
    ) -> Self {
        let is_processor = schedule.device.kind == DeviceKind::Processor;
        let bytes = if is_processor { PROCESSOR_BYTES } else { GPU_BYTES }.min(schedule.room() / 2);
        let taps = saturating_product(geometry.axes.map(|axis| axis.kernel));
        let [depth, height, width] = geometry.axes.map(|axis| axis.output);
        let mut size = [geometry.output_shape[0].max(1), depth, height, width];
        let least = saturating_product(size).div_ceil(MOST_BLOCKS);
        let mut positions = (bytes / saturating_product([taps, channels, dtype.size()])).max(least);
        for (axis, extent) in size.iter_mut().enumerate().rev() {
            let most = if axis == BATCH { positions.min(most_images) } else { positions };
            (positions, *extent) = (positions / *extent, even_length(*extent, most));
        }
        let patches = Layout::packed(patches_shape(geometry, channels, size), CHANNEL, dtype);
        Self { geometry: geometry.clone(), size, patches }
    }

    pub fn allocate(self, schedule: &mut Schedule) -> Result<Self> {
        Ok(Self { patches: schedule.workspace(self.patches)?, ..self })
    }

    /// The blocks in order, in lists that have the same images.
    pub fn by_images(&self) -> Vec<Vec<Block>> {
        let cut = |axis: usize| ranges(self.geometry.axes[axis].output, self.size[axis + 1]);
        let of_images = |images: Range<usize>| {
            let mut blocks = Vec::new();
            for layers in cut(0) {
                for rows in cut(1) {
                    blocks.extend(cut(2).map(|columns| Block {
                        images: images.clone(),
                        positions: [layers.clone(), rows.clone(), columns],
                    }));
                }
            }
            blocks
        };
        ranges(self.geometry.output_shape[0], self.size[BATCH]).map(of_images).collect()
    }

    pub fn all(&self) -> Vec<Block> {
        self.by_images().concat()
    }

    /// A block's patches, and the convolution that takes them to its outputs.
    pub fn patches_of(&self, block: &Block) -> (Layout, ConvGeometry) {
        let [depth, height, width] = block.positions.clone().map(|range| range.len());
        let size = [block.images.len(), depth, height, width];
        let shape = patches_shape(&self.geometry, self.patches.shape[CHANNEL], size);
        let axes = std::array::from_fn(|axis| {
            let (kernel, output) = (self.geometry.axes[axis].kernel, size[axis + 1]);
            Axis { input: kernel * output, output, kernel, stride: kernel, ..Axis::UNIT }
        });
        let strides = Layout::packed(shape, CHANNEL, self.patches.dtype).strides;
        (self.patches.with_axes(&shape, &strides), ConvGeometry { axes, ..self.geometry.clone() })
    }
}

fn patches_shape(geometry: &ConvGeometry, channels: usize, size: [usize; 4]) -> [usize; 5] {
    let side = |axis: usize| size[axis + 1].saturating_mul(geometry.axes[axis].kernel);
    [size[BATCH], channels, side(0), side(1), side(2)]
}
