//! A tensor with any strides as kernels see it, read and written in runs.
//!
//! A run is `R` elements, `step` apart, held in a vector of any type. It moves in `R / N` accesses
//! of `N` elements, where `N` is above 1 only if the planner found `step` to be 1 and the run aligned.
//! On a processor, a run whose `step` is a constant 1 is one access at any alignment.

use cubecl::prelude::*;

use super::{Cell, Layout, convert, convert_one, instructions, known::has_lane};

/// Where a tensor's elements lie in its buffer.
#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Offsets {
    start: usize,
    strides: Sequence<usize>,
}

impl OffsetsLaunch {
    pub fn of(layout: &Layout) -> Self {
        Self::new(layout.start, layout.strides.into())
    }
}

#[cube]
impl Offsets {
    pub fn stride(&self, #[comptime] axis: usize) -> usize {
        self.strides[axis]
    }

    /// The offset of a channel's first element.
    pub fn channel(&self, batch: usize, channel: usize) -> usize {
        self.start + batch * self.strides[0] + channel * self.strides[1]
    }

    /// The offset of the element with these five coordinates.
    pub fn at(&self, place: &Sequence<usize>) -> usize {
        let mut offset = self.start;
        #[unroll]
        for axis in 0..5usize {
            offset += place[axis] * self.strides[axis];
        }
        offset
    }

    /// How far an element lies from the tensor's first.
    pub fn distance(&self, batch: usize, channel: usize, position: &Sequence<usize>) -> usize {
        batch * self.strides[0] + channel * self.strides[1] + self.spatial(position)
    }

    /// How far a spatial position lies from its channel's first element.
    pub fn spatial(&self, position: &Sequence<usize>) -> usize {
        position[0] * self.strides[2]
            + position[1] * self.strides[3]
            + position[2] * self.strides[4]
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Strided<E: Numeric, N: Size> {
    data: Box<[Vector<E, N>]>,
    pub offsets: Offsets,
}

#[cube]
impl<E: Numeric, N: Size> Strided<E, N> {
    pub fn stride(&self, #[comptime] axis: usize) -> usize {
        self.offsets.stride(axis)
    }

    pub fn channel_offset(&self, batch: usize, channel: usize) -> usize {
        self.offsets.channel(batch, channel)
    }

    pub fn spatial_offset(&self, position: &Sequence<usize>) -> usize {
        self.offsets.spatial(position)
    }

    pub fn offset(&self, cell: &Cell) -> usize {
        self.channel_offset(cell.batch, cell.channel) + self.spatial_offset(&cell.position)
    }

    pub fn vectors(&self) -> &[Vector<E, N>] {
        &self.data
    }

    /// The aligned vector that starts at `offset`.
    pub fn load(&self, offset: usize) -> Vector<E, N> {
        self.data[offset / N::value()]
    }

    /// One element of a tensor bound with `N` = 1.
    pub fn element<T: Numeric>(&self, offset: usize) -> T {
        convert_one::<E, T>(self.load(offset).extract(0usize))
    }

    pub fn read<T: Numeric, R: Size>(&self, offset: usize, step: usize) -> Vector<T, R> {
        self.read_first::<T, R>(offset, step, R::value().runtime())
    }

    /// As [`Self::read`], from an offset that is already divided by `N`.
    pub fn read_indexed<T: Numeric, R: Size>(&self, index: usize, step: usize) -> Vector<T, R> {
        let (run, width) = (R::value(), N::value());
        if comptime![run == width] {
            Vector::cast_from(convert::<E, T, N>(self.data[index]))
        } else {
            self.read::<T, R>(index * width, step)
        }
    }

    /// The run's first `count` elements, a multiple of `N`, and zeros after them.
    pub fn read_first<T: Numeric, R: Size>(
        &self,
        offset: usize,
        step: usize,
        count: usize,
    ) -> Vector<T, R> {
        let width = N::value();
        if self.moves_at_once::<R>(step) {
            convert::<E, T, R>(instructions::load::<Vector<E, N>, E, R>(&self.data[offset], count))
        } else {
            let mut run = Vector::<T, R>::zero();
            #[unroll]
            for access in 0..accesses::<R, N>() {
                if has_lane(comptime![access * width], count) {
                    self.read_access::<T, R>(&mut run, offset, step, access);
                }
            }
            run
        }
    }

    /// The neighbours from coordinate `first` on, with `fill` for those outside a line of `length`
    /// that starts at `line`. A coordinate below zero wraps around.
    pub fn read_within<R: Size>(
        &self,
        line: usize,
        first: usize,
        length: usize,
        fill: E,
    ) -> Vector<E, R> {
        if self.moves_at_once::<R>(1) {
            let start = &self.data[line];
            instructions::load_within::<Vector<E, N>, E, R>(start, first, length, Vector::new(fill))
        } else {
            let mut run = Vector::<E, R>::new(fill);
            #[unroll]
            for lane in 0..R::value() {
                if first + lane < length {
                    run.insert(lane, self.load(line + first + lane).extract(0usize));
                }
            }
            run
        }
    }

    /// The run if `inside`, and `fill` in every lane if not.
    pub fn read_or<T: Numeric, R: Size>(
        &self,
        offset: usize,
        step: usize,
        inside: bool,
        fill: T,
    ) -> Vector<T, R> {
        let mut run = Vector::<T, R>::new(fill);
        if inside {
            run = self.read::<T, R>(offset, step);
        }
        run
    }

    pub fn write<T: Numeric, R: Size>(&mut self, offset: usize, step: usize, run: Vector<T, R>) {
        self.write_first::<T, R>(offset, step, run, R::value().runtime());
    }

    /// Writes the run's first `count` elements, a multiple of `N`.
    pub fn write_first<T: Numeric, R: Size>(
        &mut self,
        offset: usize,
        step: usize,
        run: Vector<T, R>,
        count: usize,
    ) {
        let width = N::value();
        if self.moves_at_once::<R>(step) {
            let values = convert::<T, E, R>(run);
            instructions::store::<Vector<E, N>, E, R>(&mut self.data[offset], count, values);
        } else {
            #[unroll]
            for access in 0..accesses::<R, N>() {
                if has_lane(comptime![access * width], count) {
                    self.write_access::<T, R>(run, offset, step, access);
                }
            }
        }
    }

    fn moves_at_once<R: Size>(&self, step: usize) -> comptime_type!(bool) {
        let (width, has_instruction) = (N::value(), instructions::moves_at_once::<R>(step));
        comptime![width == 1 && has_instruction]
    }

    fn read_access<T: Numeric, R: Size>(
        &self,
        run: &mut Vector<T, R>,
        offset: usize,
        step: usize,
        #[comptime] access: usize,
    ) {
        let values = convert::<E, T, N>(self.data[self.index(offset, step, access)]);
        let width = N::value();
        #[unroll]
        for lane in 0..width {
            run.insert(comptime![access * width + lane], values.extract(lane));
        }
    }

    fn write_access<T: Numeric, R: Size>(
        &mut self,
        run: Vector<T, R>,
        offset: usize,
        step: usize,
        #[comptime] access: usize,
    ) {
        let mut values = Vector::<T, N>::empty();
        let width = N::value();
        #[unroll]
        for lane in 0..width {
            values.insert(lane, run.extract(comptime![access * width + lane]));
        }
        let index = self.index(offset, step, access);
        self.data[index] = convert::<T, E, N>(values);
    }

    fn index(&self, offset: usize, step: usize, #[comptime] access: usize) -> usize {
        let width = N::value();
        if comptime![width == 1] { offset + access * step } else { offset / width + access }
    }
}

/// How many accesses of `N` elements move a run of `R`.
#[cube]
pub fn accesses<R: Size, N: Size>() -> comptime_type!(usize) {
    let run = R::value();
    let width = N::value();
    comptime![run / width]
}
