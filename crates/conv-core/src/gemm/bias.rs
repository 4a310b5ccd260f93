//! `partial[split, c] = Σ grad_output[row, c]` over the rows of a split
//!
//! A unit loads runs along channels or along the width, and splits interleave, so neighbouring
//! units read neighbouring memory. The kernel is bound by memory.

use cubecl::prelude::*;

use crate::{
    gemm::coordinates::Rows,
    internal::{BATCH, Cells, Strided},
};

#[derive(CubeType, CubeLaunch)]
pub struct BiasShape {
    rows: Rows,
    splits: usize,
    channels: usize,
    #[cube(comptime)]
    along_channels: bool,
}

/// A cell's batch is its split.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn sum_rows<E: Numeric, A: Numeric, T: Numeric, R: Size>(
    cells: &Cells,
    shape: &BiasShape,
    grad_output: &Strided<E, R>,
    target: &mut Strided<T, Const<1>>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let cell = cells.claim();
    let mut sums = Vector::<A, R>::zero();
    for index in range_stepped(cell.batch, shape.rows.spatial_tiles, shape.splits) {
        let row = shape.rows.corner(index);
        let offset = grad_output.channel_offset(row.batch, cell.channel)
            + grad_output.spatial_offset(&row.position);
        sums += Vector::cast_from(grad_output.load(offset));
    }

    let offset = target.channel_offset(cell.batch * shape.channels + cell.channel, 0);
    if comptime![shape.along_channels] {
        let step = target.stride(BATCH);
        target.write::<A, R>(offset, step, sums);
    } else {
        let mut sum = A::zero();
        #[unroll]
        for lane in 0..R::value() {
            sum += sums.extract(lane);
        }
        target.write::<A, Const<1>>(offset, 0, Vector::new(sum));
    }
}
