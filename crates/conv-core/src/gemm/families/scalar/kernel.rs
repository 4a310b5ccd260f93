//! A gather with one output a unit.
//!
//! It skips padding and visits only its phase's taps, as the tiled kernels do, and neighbouring
//! units write neighbouring outputs. It is bound by its two loads for every multiply-add.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::{
    gemm::{
        coordinates::{Gather, TapCounter},
        parts::{epilogue::Epilogue, weights::WeightInPlace},
    },
    internal::{CHANNEL, Cells, Strided},
};

/// With a `nan_flag`, it sums only the outputs that hold NaN, and none unless that flag is set.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn scalar_convolution<E: Numeric, A: Numeric, T: Numeric>(
    cells: &Cells,
    gather: &Gather,
    by_columns: FastDivmod<usize>,
    source: &Strided<E, Const<1>>,
    weights: &WeightInPlace<E>,
    epilogue: &mut Epilogue<T, Const<1>>,
    nan_flag: &ComptimeOption<Strided<u32, Const<1>>>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let only_nans = comptime![nan_flag.is_some()];
    let is_idle = #[comptime]
    match nan_flag {
        ComptimeOption::Some(flag) => flag.element::<u32>(0) == 0,
        ComptimeOption::None => false.runtime(),
    };
    if is_idle {
        terminate!();
    }
    let cell = cells.claim();
    let (group, column) = by_columns.div_mod(cell.channel);
    let (row, phase) = gather.row_and_phase(cell.batch, &cell.position);
    let columns = epilogue.columns::<A, Const<1>>(group, column, false);
    let place = epilogue.row(group, &phase, &row, true);
    let is_due = if only_nans { epilogue.holds_nan::<A>(&place, &columns) } else { true.runtime() };
    if !is_due {
        terminate!();
    }
    let patch = gather.patch(&source.offsets, group, &phase, &row);
    let weight = &weights.values;
    let filter = group * weights.group_stride + weight.channel_offset(column, 0);

    let mut sum = A::zero();
    let mut counter = TapCounter::start();
    for _ in 0..phase.tap_count() {
        let tap = gather.tap(&source.offsets, &phase, &counter.counts());
        if gather.inside(&patch, &tap) {
            let mut source_offset = patch.offset + tap.source_offset;
            let mut weight_offset = filter + weight.spatial_offset(&tap.position);
            for _ in 0..gather.channels {
                sum += source.element::<A>(source_offset) * weight.element::<A>(weight_offset);
                source_offset += source.stride(CHANNEL);
                weight_offset += weight.stride(CHANNEL);
            }
        }
        if only_nans {
            // No later tap changes that, so a gradient that has overflowed everywhere costs little.
            if f32::cast_from(sum).is_nan() {
                terminate!();
            }
        }
        counter.advance(&phase);
    }

    epilogue.store::<A, Const<1>>(&place, &columns, Vector::new(sum));
}
