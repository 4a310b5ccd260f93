//! `output[n, c, p] = max over k of input[n, c, p·stride + k·dilation - before]`
//!
//! A unit owns a run of outputs. Along channels they share a window, and each tap is one load.
//! Along the width they share a segment of each input row, which is loaded once in aligned vectors.
//! The kernel is bound by memory, and re-reads overlapping windows from the cache.

use conv_core::internal::{Axis, CHANNEL, Cells, Strided, WIDTH, Window, WindowAxis};
use cubecl::prelude::*;

/// The part of an input row that a run of windows along the width reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    kernel: usize,
    stride: usize,
    dilation: usize,
    /// Elements from the aligned start to the first tap.
    lead: usize,
    vectors: usize,
}

impl Segment {
    pub fn new(axis: Axis, run: usize, load: usize) -> Self {
        let Axis { kernel, stride, dilation, before, .. } = axis;
        let lead = (load - before % load) % load;
        let vectors = (lead + (run - 1) * stride + axis.span()).div_ceil(load);
        Self { kernel, stride, dilation, lead, vectors }
    }
}

/// The best of each lane so far. It compares in f32, because 16-bit maxima drop NaN on CUDA.
#[derive(CubeType)]
struct Maxima<I: Int, R: Size> {
    values: Array<Vector<f32, R>>,
    positions: Array<Vector<I, R>>,
    #[cube(comptime)]
    keeps_positions: bool,
}

#[cube]
impl<I: Int, R: Size> Maxima<I, R> {
    fn start(lowest: f32, #[comptime] keeps_positions: bool) -> Self {
        let mut values = Array::new(1usize);
        let mut positions = Array::new(1usize);
        values[0] = Vector::new(lowest);
        positions[0] = Vector::new(I::from_int(-1));
        Maxima::<I, R> { values, positions, keeps_positions }
    }

    /// A lane in the padding offers -∞ at position -1.
    fn offer(&mut self, values: Vector<f32, R>, positions: Vector<I, R>) {
        let wins = values.greater_than(&self.values[0]).or(values.is_nan());
        self.values[0] = select_many(wins, values, self.values[0]);
        if comptime![self.keeps_positions] {
            let first = self.positions[0].less_than(&Vector::zero());
            self.positions[0] = select_many(wins.or(first), positions, self.positions[0]);
        }
    }
}

/// One row of a window.
#[derive(CubeType)]
struct WindowRow {
    offset: usize,
    /// The flat position of the input row's first element.
    position: usize,
    inside: bool,
    /// -∞, which WGSL does not allow as a constant.
    lowest: f32,
}

#[cube]
impl WindowRow {
    fn position_of<I: Int>(&self, column: usize, inside: bool) -> I {
        select(inside, I::cast_from(self.position + column), I::from_int(-1))
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn max_pool<E: Numeric, I: Int, R: Size, Load: Size, Store: Size, IndexStore: Size>(
    cells: &Cells,
    window: &Window,
    input: &Strided<E, Load>,
    output: &mut Strided<E, Store>,
    indices: &mut ComptimeOption<Strided<I, IndexStore>>,
    output_width: usize,
    lowest: f32,
    #[comptime] segment: Option<Segment>,
    #[define(E, I)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let (depth, height, width) = (&window.axes[0], &window.axes[1], &window.axes[2]);
    let volume = input.channel_offset(cell.batch, cell.channel);
    let mut maxima = Maxima::<I, R>::start(lowest, indices.is_some());
    #[unroll(window.unrolled)]
    for depth_tap in 0..depth.taps() {
        let (z, z_inside) = depth.tap(cell.position[0], depth_tap);
        #[unroll(window.unrolled)]
        for height_tap in 0..height.taps() {
            let (y, y_inside) = height.tap(cell.position[1], height_tap);
            let row = WindowRow {
                offset: volume + z * input.stride(2usize) + y * input.stride(3usize),
                position: (z * height.input + y) * width.input,
                inside: z_inside & y_inside,
                lowest,
            };
            match segment {
                Some(segment) => scan_segment::<E, I, R, Load>(
                    &mut maxima,
                    input,
                    &row,
                    width,
                    cell.position[2],
                    segment,
                ),
                None => scan_taps::<E, I, R, Load>(
                    &mut maxima,
                    input,
                    &row,
                    width,
                    cell.position[2],
                    window.unrolled,
                ),
            }
        }
    }

    let axis = comptime![if segment.is_some() { WIDTH } else { CHANNEL }];
    let count = if comptime![axis == WIDTH] {
        output_width - cell.position[2]
    } else {
        R::value().runtime()
    };
    let (offset, step) = (output.offset(&cell), output.stride(axis));
    output.write_first::<f32, R>(offset, step, maxima.values[0], count);
    #[comptime]
    if let ComptimeOption::Some(indices) = indices {
        let (offset, step) = (indices.offset(&cell), indices.stride(axis));
        indices.write_first::<I, R>(offset, step, maxima.positions[0], count);
    }
}

/// One row of one window, for a run of channels.
#[cube]
fn scan_taps<E: Numeric, I: Int, R: Size, Load: Size>(
    maxima: &mut Maxima<I, R>,
    input: &Strided<E, Load>,
    row: &WindowRow,
    width: &WindowAxis,
    window: usize,
    #[comptime] unrolled: bool,
) {
    #[unroll(unrolled)]
    for tap in 0..width.taps() {
        let (x, x_inside) = width.tap(window, tap);
        let inside = row.inside & x_inside;
        let offset = row.offset + x * input.stride(WIDTH);
        let values = input.read_or::<f32, R>(offset, input.stride(CHANNEL), inside, row.lowest);
        maxima.offer(values, Vector::new(row.position_of::<I>(x, inside)));
    }
}

/// One row of a run of neighbouring windows, for one channel.
#[cube]
fn scan_segment<E: Numeric, I: Int, R: Size, Load: Size>(
    maxima: &mut Maxima<I, R>,
    input: &Strided<E, Load>,
    row: &WindowRow,
    width: &WindowAxis,
    first_window: usize,
    #[comptime] segment: Segment,
) {
    let (first_tap, _) = width.tap(first_window, 0);
    let mut elements = Sequence::<f32>::new();
    let mut places = Sequence::<I>::new();
    #[unroll]
    for vector in 0..segment.vectors {
        // The load width divides the row's length, so a vector is wholly inside or wholly outside.
        let x = first_tap - segment.lead + vector * Load::value();
        let inside = row.inside & (x < width.input);
        let values =
            input.read_or::<f32, Load>(row.offset + x * input.stride(WIDTH), 0, inside, row.lowest);
        #[unroll]
        for lane in 0..Load::value() {
            elements.push(values.extract(lane));
            places.push(row.position_of::<I>(x + lane, inside));
        }
    }
    #[unroll]
    for tap in 0..segment.kernel {
        let mut values = Vector::<f32, R>::empty();
        let mut positions = Vector::<I, R>::empty();
        #[unroll]
        for lane in 0..R::value() {
            let element = comptime![segment.lead + lane * segment.stride + tap * segment.dilation];
            values.insert(lane, elements[element]);
            positions.insert(lane, places[element]);
        }
        maxima.offer(values, positions);
    }
}
