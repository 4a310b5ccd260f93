//! Cutting a problem into tiles of outputs, and its kernel into chunks of taps.
//!
//! A kernel that is longer than its transform is a sum of shorter ones, so its chunks lie side by
//! side in K. Under a dilation a tile's outputs lie that far apart, and as many tiles interleave.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::matrices::{Transform, Transforms};
use crate::{
    gemm::{
        coordinates::Row,
        families::processor::shared::{
            gemm::LINE_ELEMENTS, lines::run_column, microkernel::Microkernel,
        },
        problem::{GatherAxis, Problem},
    },
    internal::{saturating_product, unravel},
};

/// The most positions of the source that one tile reads.
pub const MOST_INPUTS: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub transforms: Transforms,
    pub microkernel: Microkernel,
    axes: [GatherAxis; 3],
    batch: usize,
    /// The vectors of a group's source channels.
    pub vectors: usize,
}

impl Tiling {
    /// Present if each transformed axis has a stride of 1, and a tile's inputs are few enough.
    pub fn new(
        problem: &Problem,
        transforms: Transforms,
        microkernel: Microkernel,
    ) -> Option<Self> {
        let (axes, vectors) = (problem.axes, problem.channels().div_ceil(microkernel.lanes));
        let tiling = Self { transforms, microkernel, axes, batch: problem.batch(), vectors };
        let fits = |(axis, transform): (GatherAxis, Transform)| {
            axis.spacing() == 1 && (axis.row_step == 1 || transform == Transform::NONE)
        };
        let all_fit = axes.into_iter().zip(transforms.0).all(fits);
        (all_fit && saturating_product(tiling.spans()) <= MOST_INPUTS).then_some(tiling)
    }

    fn per_axis<T>(&self, of: impl Fn(GatherAxis, Transform) -> T) -> [T; 3] {
        std::array::from_fn(|axis| of(self.axes[axis], self.transforms.0[axis]))
    }

    pub fn chunks(&self) -> usize {
        self.per_axis(chunks).iter().product()
    }

    /// The inputs of a tile along each axis.
    fn spans(&self) -> [usize; 3] {
        self.per_axis(span)
    }

    fn counts(&self) -> [usize; 3] {
        self.per_axis(|axis, transform| {
            let interleaved = interleaved(axis, transform);
            let cell = transform.outputs.saturating_mul(interleaved);
            axis.output / cell * interleaved + (axis.output % cell).min(interleaved)
        })
    }

    pub fn tiles(&self) -> usize {
        saturating_product(self.counts()).saturating_mul(self.batch)
    }

    /// The vectors of K: each chunk's channels, of which the last vector overlaps the one before.
    pub fn k_vectors(&self) -> usize {
        self.chunks() * self.vectors
    }

    pub fn k(&self) -> usize {
        self.k_vectors() * self.microkernel.lanes
    }

    /// At least so many vectors in an odd number of cache lines, which spreads rows over all sets.
    pub fn pitch(&self, vectors: usize) -> usize {
        let in_a_line = LINE_ELEMENTS.div_ceil(self.microkernel.lanes);
        (vectors.div_ceil(in_a_line) | 1).saturating_mul(in_a_line)
    }

    /// A bound on the coordinates that a tile computes.
    pub fn index_bound(&self) -> usize {
        let bounds = self.per_axis(|axis, transform| {
            axis.index_bound.saturating_add(span(axis, transform).saturating_mul(axis.dilation))
        });
        bounds.into_iter().fold(self.tiles(), usize::max)
    }

    pub fn arg(&self, problem: &Problem) -> TilesLaunch {
        let axes = self.per_axis(|axis, transform| {
            TileAxisLaunch::new(
                axis.source,
                axis.output,
                axis.kernel,
                chunks(axis, transform),
                span(axis, transform),
                axis.row_step,
                axis.dilation,
                axis.least_source(),
                interleaved(axis, transform),
                (axis.tap_step < 0).into(),
            )
        });
        TilesLaunch::new(
            axes.into(),
            self.counts().into(),
            self.tiles(),
            problem.channels(),
            self.vectors,
            problem.outputs(),
            self.transforms,
        )
    }
}

fn chunks(axis: GatherAxis, transform: Transform) -> usize {
    axis.kernel.div_ceil(transform.taps)
}

fn span(axis: GatherAxis, transform: Transform) -> usize {
    axis.kernel.next_multiple_of(transform.taps) + transform.outputs - 1
}

fn interleaved(axis: GatherAxis, transform: Transform) -> usize {
    if transform == Transform::NONE { 1 } else { axis.dilation }
}

/// One axis as a correlation: output `q` reads the sources `q·row_step + lead + j·dilation`.
#[derive(CubeType, CubeLaunch)]
pub struct TileAxis {
    pub source: usize,
    pub output: usize,
    pub kernel: usize,
    pub chunks: usize,
    pub span: usize,
    pub row_step: usize,
    pub dilation: usize,
    pub lead: isize,
    pub interleaved: FastDivmod<usize>,
    /// Whether `j` counts the weight's taps from the last, as in a transposed convolution.
    pub is_flipped: u32,
}

/// A [`Tiling`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    pub axes: Sequence<TileAxis>,
    counts: Sequence<FastDivmod<usize>>,
    pub count: usize,
    /// Of one group.
    pub channels: usize,
    pub vectors: usize,
    pub columns: usize,
    #[cube(comptime)]
    pub transforms: Transforms,
}

#[cube]
impl Tiles {
    /// A tile's first output.
    pub fn corner(&self, tile: usize) -> Row {
        let digits = unravel(tile, &self.counts);
        let mut position = Sequence::<usize>::new();
        #[unroll]
        for axis in 0..3usize {
            let number = digits[comptime![axis + 1]];
            let (_, phase) = self.axes.index(axis).interleaved.div_mod(number);
            position.push((number - phase) * comptime![self.transforms.0[axis].outputs] + phase);
        }
        Row { batch: digits[0], position }
    }

    /// The output at a place in the tile of this corner.
    pub fn output(&self, corner: &Row, place: &Sequence<usize>) -> Row {
        let mut position = Sequence::<usize>::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(corner.position[axis] + place[axis] * self.axes.index(axis).dilation);
        }
        Row { batch: corner.batch, position }
    }

    pub fn exists(&self, output: &Row) -> bool {
        (output.position[0] < self.axes.index(0usize).output)
            & (output.position[1] < self.axes.index(1usize).output)
            & (output.position[2] < self.axes.index(2usize).output)
    }

    /// The source that an output reads first. A coordinate below zero wraps around.
    pub fn origin(&self, output: &Row, #[comptime] axis: usize) -> usize {
        output.position[axis] * self.axes.index(axis).row_step
            + usize::cast_from(self.axes.index(axis).lead)
    }

    /// The position that an output reads at a tap, and whether both exist.
    pub fn read_by(&self, output: &Row, tap: &Sequence<usize>) -> (Sequence<usize>, bool) {
        let mut position = Sequence::<usize>::new();
        let mut exists = self.exists(output);
        #[unroll]
        for axis in 0..3usize {
            position.push(self.origin(output, axis) + tap[axis] * self.axes.index(axis).dilation);
            exists &= position[axis] < self.axes.index(axis).source;
        }
        (position, exists)
    }

    pub fn chunks(&self) -> usize {
        self.axes.index(0usize).chunks
            * self.axes.index(1usize).chunks
            * self.axes.index(2usize).chunks
    }

    pub fn k_vectors(&self) -> usize {
        self.chunks() * self.vectors
    }

    pub fn taps(&self) -> usize {
        self.axes.index(0usize).kernel
            * self.axes.index(1usize).kernel
            * self.axes.index(2usize).kernel
    }

    /// A chunk's first tap on each axis.
    pub fn first_taps(&self, chunk: usize) -> Sequence<usize> {
        let (height, width) = (self.axes.index(1usize).chunks, self.axes.index(2usize).chunks);
        let mut taps = Sequence::<usize>::new();
        taps.push(chunk / width / height * comptime![self.transforms.0[0].taps]);
        taps.push(chunk / width % height * comptime![self.transforms.0[1].taps]);
        taps.push(chunk % width * comptime![self.transforms.0[2].taps]);
        taps
    }

    /// The place of the correlation's tap with this number.
    pub fn tap(&self, index: usize) -> Sequence<usize> {
        let (height, width) = (self.axes.index(1usize).kernel, self.axes.index(2usize).kernel);
        let mut place = Sequence::<usize>::new();
        place.push(index / width / height);
        place.push(index / width % height);
        place.push(index % width);
        place
    }

    /// The weight's tap for a place in a chunk, and whether the kernel has it.
    pub fn weight_tap(&self, first: &Sequence<usize>, place: &Sequence<usize>) -> (usize, bool) {
        let mut index = 0usize;
        let mut exists = true;
        #[unroll]
        for axis in 0..3usize {
            let (along, tap) = (self.axes.index(axis), first[axis] + place[axis]);
            exists &= tap < along.kernel;
            index =
                index * along.kernel + select(along.is_flipped != 0, along.kernel - 1 - tap, tap);
        }
        (index, exists)
    }

    /// The channel in a lane of one of K's vectors, and whether it is that channel's only lane.
    pub fn channel<V: Size>(&self, vector: usize, lane: usize) -> (usize, bool) {
        let channel = run_column::<V>(vector, self.channels) + lane;
        (channel, (channel >= vector * V::value()) & (channel < self.channels))
    }

    /// The number of a place among a tile's inputs.
    pub fn input(&self, place: &Sequence<usize>) -> usize {
        (place[0] * self.axes.index(1usize).span + place[1]) * self.axes.index(2usize).span
            + place[2]
    }

    pub fn inputs(&self) -> usize {
        self.axes.index(0usize).span * self.axes.index(1usize).span * self.axes.index(2usize).span
    }
}
