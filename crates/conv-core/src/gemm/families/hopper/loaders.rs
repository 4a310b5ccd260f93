//! The TMA loads that fill a part of a stage.

use cubecl::prelude::*;

use super::{pipeline::stage_k, ring::Ring};
use crate::{
    Result,
    gemm::{
        coordinates::Row,
        parts::staging,
        problem::Problem,
        tensor_maps::{Im2colMap, Load, MappedTensor, least_rank},
    },
    internal::{Bindings, Layout, Schedule},
};

/// A load of `rows` whole rows of shared memory.
pub fn load_of(rows: usize, dtype: ElemType) -> Load {
    Load { rows, channels: stage_k(dtype), swizzled: true, dtype }
}

/// An image of the problem where it lies if TMA can read it there, and otherwise a copy.
pub fn mappable(
    schedule: &mut Schedule,
    problem: &Problem,
    name: &str,
    image: Layout,
) -> Result<Layout> {
    match MappedTensor::new(&image, least_rank(problem)) {
        Ok(_) => Ok(image),
        Err(_) => staging::channels_last(schedule, name, image),
    }
}

fn first_element(on: &Bindings, tensor: &Layout) -> cubecl::server::Handle {
    on.handle(tensor).offset_start((tensor.start * tensor.dtype.size()) as u64)
}

/// An image behind an im2col map.
#[derive(CubeType, CubeLaunch)]
pub struct ImageLoader<E: Numeric> {
    map: TensorMap<E, Im2col>,
    /// For each of three axes: where the map's box starts, and the step from one row to the next.
    lower: Sequence<i32>,
    steps: Sequence<usize>,
    #[cube(comptime)]
    rank: usize,
}

impl<E: Numeric> ImageLoaderLaunch<E> {
    pub fn of(on: &Bindings, map: &Im2colMap, image: &Layout) -> Self {
        let ([lower, _], steps) = (map.corners(), map.steps());
        let lifted = |axis: usize| (axis + lower.len()).checked_sub(3);
        let corner = (0..3).map(|axis| lifted(axis).map_or(0, |axis| lower[axis]));
        let steps = (0..3).map(|axis| lifted(axis).map_or(1, |axis| steps[axis]));
        Self::new(map.arg(first_element(on, image)), corner.collect(), steps.collect(), lower.len())
    }
}

#[cube]
impl<E: Numeric> ImageLoader<E> {
    /// Loads the rows from `row` on, to a `place` in the ring's stage. `first_source` is what the
    /// first row of all would read.
    pub fn load(
        &self,
        row: &Row,
        channel: usize,
        first_source: &Sequence<usize>,
        ring: &mut Ring<E>,
        place: usize,
    ) {
        let mut at = Sequence::<i32>::new();
        let mut by = Sequence::<u16>::new();
        #[unroll]
        for axis in 0..3usize {
            at.push(self.lower[axis] + (row.position[axis] * self.steps[axis]) as i32);
            by.push((first_source[axis] as i32 - self.lower[axis]) as u16);
        }
        let (map, batch, channel) = (&self.map, row.batch as i32, channel as i32);
        let start = ring.start() + place;
        let (filled, into) = (&ring.filled[ring.stage], &mut ring.values[start..start + 1]);
        if comptime![self.rank == 1] {
            filled.tma_load_im2col_3d(map, into, batch, at[2], channel, by[2]);
        } else if comptime![self.rank == 2] {
            filled.tma_load_im2col_4d(map, into, batch, at[1], at[2], channel, by[1], by[2]);
        } else {
            filled.tma_load_im2col_5d(
                map, into, batch, at[0], at[1], at[2], channel, by[0], by[1], by[2],
            );
        }
    }
}

/// A stack of matrices as `[row, column, matrix]`, whose columns are neighbours, known to fit a tiled map.
#[derive(Clone, Debug)]
pub struct Matrices {
    layout: Layout,
    mapped: MappedTensor,
}

impl Matrices {
    pub fn new(layout: Layout) -> Result<Self> {
        Ok(Self { layout, mapped: MappedTensor::new(&layout, 1)? })
    }

    /// For loads of at most 256 rows.
    pub fn arg<E: Numeric>(&self, on: &Bindings, load: Load) -> MatrixLoaderLaunch<E> {
        let map = self.mapped.tiled(first_element(on, &self.layout), load);
        MatrixLoaderLaunch::new(map.expect("a tile's rows are within a map's limits"))
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct MatrixLoader<E: Numeric> {
    map: TensorMap<E, Tiled>,
}

#[cube]
impl<E: Numeric> MatrixLoader<E> {
    /// Loads from a matrix's `row` and `column` on, to a `place` in the ring's stage.
    pub fn load(&self, matrix: usize, row: usize, column: usize, ring: &mut Ring<E>, place: usize) {
        let start = ring.start() + place;
        let (filled, into) = (&ring.filled[ring.stage], &mut ring.values[start..start + 1]);
        filled.tma_load_3d(&self.map, into, row as i32, matrix as i32, column as i32);
    }
}
