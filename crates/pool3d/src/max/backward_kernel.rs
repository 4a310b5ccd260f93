//! `grad_input[n, c, i] = Σ grad_output[n, c, p]` over the windows `p` whose index is `i`
//!
//! A unit owns a run of input positions and visits the windows that cover it, in a fixed order.
//! It writes each element once, with no fill and no atomics, and is bound by memory.

use conv_core::internal::{Axis, CHANNEL, Cells, Strided, WIDTH};
use cubecl::{prelude::*, std::FastDivmod};

/// Finds the windows of one axis that cover an input coordinate.
#[derive(CubeType, CubeLaunch)]
pub struct Covering {
    input: usize,
    output: usize,
    span: usize,
    before: usize,
    stride: usize,
    by_stride: FastDivmod<usize>,
    by_dilation: ComptimeOption<FastDivmod<usize>>,
}

impl CoveringLaunch {
    pub fn of(axis: Axis) -> Self {
        let dilation = (axis.dilation > 1).then_some(axis.dilation);
        Self::new(
            axis.input,
            axis.output,
            axis.span(),
            axis.before,
            axis.stride,
            axis.stride,
            dilation.into(),
        )
    }
}

#[cube]
impl Covering {
    /// The first window that reaches any of `count` coordinates, and the one after the last.
    fn windows(&self, first: usize, count: usize) -> (usize, usize) {
        let padded = first + self.before;
        let start = self.by_stride.div(max(padded + self.stride, self.span) - self.span);
        (start, min(self.by_stride.div(padded + count - 1) + 1, self.output))
    }

    /// A dilated window steps over most of the coordinates that it spans.
    fn has_tap(&self, window: usize, coordinate: usize) -> bool {
        #[comptime]
        match &self.by_dilation {
            ComptimeOption::Some(by_dilation) => {
                by_dilation.modulo(coordinate + self.before - window * self.stride) == 0
            }
            ComptimeOption::None => true.runtime(),
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn max_pool_backward<E: Numeric, I: Int, R: Size, Load: Size, IndexLoad: Size, Store: Size>(
    cells: &Cells,
    axes: &Sequence<Covering>,
    grad_output: &Strided<E, Load>,
    indices: &Strided<I, IndexLoad>,
    grad_input: &mut Strided<E, Store>,
    #[comptime] run_axis: usize,
    #[define(E, I)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let along_width = comptime![run_axis == WIDTH];
    let first = (cell.position[0] * axes.index(1usize).input + cell.position[1])
        * axes.index(2usize).input
        + cell.position[2];
    let mut own = Vector::<I, R>::empty();
    #[unroll]
    for lane in 0..R::value() {
        own.insert(lane, I::cast_from(first + comptime![if along_width { lane } else { 0 }]));
    }

    let run = R::value();
    let (first_z, end_z) = axes.index(0usize).windows(cell.position[0], 1);
    let (first_y, end_y) = axes.index(1usize).windows(cell.position[1], 1);
    let (first_x, end_x) =
        axes.index(2usize).windows(cell.position[2], comptime![if along_width { run } else { 1 }]);
    let mut sums = Vector::<f32, R>::zero();
    for z in first_z..end_z {
        for y in first_y..select(axes.index(0usize).has_tap(z, cell.position[0]), end_y, first_y) {
            for x in
                first_x..select(axes.index(1usize).has_tap(y, cell.position[1]), end_x, first_x)
            {
                let mut window = Sequence::new();
                window.push(z);
                window.push(y);
                window.push(x);
                let winners = of_window::<I, I, IndexLoad, R>(
                    indices,
                    cell.batch,
                    cell.channel,
                    &window,
                    along_width,
                );
                let gradients = of_window::<E, f32, Load, R>(
                    grad_output,
                    cell.batch,
                    cell.channel,
                    &window,
                    along_width,
                );
                sums += select_many(winners.equal(&own), gradients, Vector::zero());
            }
        }
    }
    let (offset, step) = (grad_input.offset(&cell), grad_input.stride(run_axis));
    grad_input.write::<f32, R>(offset, step, sums);
}

/// A window's value for each lane: its own channel's, or the same for all.
#[cube]
fn of_window<E: Numeric, T: Numeric, N: Size, R: Size>(
    tensor: &Strided<E, N>,
    batch: usize,
    channel: usize,
    window: &Sequence<usize>,
    #[comptime] one_channel: bool,
) -> Vector<T, R> {
    let offset = tensor.channel_offset(batch, channel) + tensor.spatial_offset(window);
    if one_channel {
        Vector::new(tensor.element::<T>(offset))
    } else {
        tensor.read::<T, R>(offset, tensor.stride(CHANNEL))
    }
}
