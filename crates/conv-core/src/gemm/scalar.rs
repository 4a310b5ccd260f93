//! The baseline: one output a unit, with the weight read in place.
//!
//! It skips padding and visits only its phase's taps, as the tiled kernels do, and neighbouring
//! units write neighbouring outputs. It is bound by its two loads for every multiply-add.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    coordinates::{Gather, Row, TapCounter},
    epilogue::Epilogue,
    problem::Problem,
};
use crate::internal::{CHANNEL, CellGrid, Cells, Strided};

/// The output, with each spatial axis rounded up to whole strides.
pub fn output_cells(problem: &Problem) -> CellGrid {
    let mut shape = problem.output.shape;
    for (extent, axis) in shape[2..].iter_mut().zip(&problem.axes) {
        *extent = axis.rows().saturating_mul(axis.phases);
    }
    CellGrid::new(shape, problem.output.lane_axis())
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn scalar_convolution<E: Numeric, A: Numeric>(
    cells: &Cells,
    gather: &Gather,
    by_columns: FastDivmod<usize>,
    source: &Strided<E, Const<1>>,
    weight: &Strided<E, Const<1>>,
    weight_group_stride: usize,
    epilogue: &mut Epilogue<E, Const<1>>,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let (group, column) = by_columns.div_mod(cell.channel);
    let mut position = Sequence::new();
    let mut phase_numbers = Sequence::new();
    #[unroll]
    for axis in 0..3usize {
        let (coordinate, number) = gather.axes.index(axis).by_phases.div_mod(cell.position[axis]);
        position.push(coordinate);
        phase_numbers.push(number);
    }
    let row = Row { batch: cell.batch, position };
    let phase = gather.phase(&phase_numbers);
    let patch = gather.patch::<E, Const<1>>(source, group, &phase, &row);
    let filter = group * weight_group_stride + weight.channel_offset(column, 0);

    let mut sum = A::zero();
    let mut counter = TapCounter::start();
    for _ in 0..phase.tap_count() {
        let tap = gather.tap::<E, Const<1>>(source, &phase, &counter);
        if gather.inside(&patch, &tap) {
            let mut source_offset = patch.offset + tap.source_offset;
            let mut weight_offset = filter + weight.spatial_offset(&tap.position);
            for _ in 0..gather.channels {
                sum += source.element::<A>(source_offset) * weight.element::<A>(weight_offset);
                source_offset += source.stride(CHANNEL);
                weight_offset += weight.stride(CHANNEL);
            }
        }
        counter.advance(&phase);
    }

    let columns = epilogue.columns::<A, Const<1>>(gather, group, column);
    let place = epilogue.row(gather, &phase, &row);
    epilogue.store::<A, Const<1>>(&place, &columns, Vector::new(sum));
}
