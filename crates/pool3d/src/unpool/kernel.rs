//! `output[n, c, indices[n, c, p]] = input[n, c, p]`, and its gradient, which goes the other way
//!
//! A unit owns a run of `p`, and follows each of its indices. Equal indices would race, so each
//! first claims its position with an integer maximum, and only the last then writes. The scattered
//! accesses bound it.

use conv_core::internal::{CHANNEL, Cell, Cells, Strided, WIDTH, moved, unravel};
use cubecl::{prelude::*, std::FastDivmod};

use crate::indices::Words;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Leaves at each position one more than the last `p` that names it.
    Claim,
    /// Copies each element whose claim stood to the volume.
    Place,
    /// Copies from the volume to each element.
    Fetch,
}

/// The positions of each volume that one launch follows indices to.
#[derive(CubeType, CubeLaunch)]
pub struct Positions {
    first: usize,
    count: usize,
    /// The volume's height and width.
    extents: Sequence<FastDivmod<usize>>,
    pooled_height: usize,
    pooled_width: usize,
}

/// Runs lie along `axis`.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn unpool_follow<E: Numeric, I: Int, R: Size, IndexLoad: Size>(
    cells: &Cells,
    positions: &Positions,
    indices: &Strided<I, IndexLoad>,
    pooled: &mut Strided<E, R>,
    volume: &mut Strided<E, Const<1>>,
    claims_to_make: &ComptimeOption<Words<Atomic<u32>>>,
    claims_made: &ComptimeOption<Words<u32>>,
    #[comptime] axis: usize,
    #[comptime] step: Step,
    #[define(E, I)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let at = &cell.position;
    let run = indices.read::<I, R>(indices.offset(&cell), indices.stride(axis));
    let (offset, stride) = (pooled.offset(&cell), pooled.stride(axis));
    let mut values = Vector::<E, R>::zero();
    if comptime![step == Step::Place] {
        values = pooled.read::<E, R>(offset, stride);
    }
    let first_rank = (at[0] * positions.pooled_height + at[1]) * positions.pooled_width + at[2] + 1;

    #[unroll]
    for lane in 0..R::value() {
        // The comparisons are in the index's own type, so that no wild index wraps into range.
        let (index, first) = (run.extract(lane), I::cast_from(positions.first));
        if (index >= first) & (index <= I::cast_from(positions.first + positions.count - 1)) {
            let position = usize::cast_from(index);
            let channel = cell.channel + comptime![if axis == CHANNEL { lane } else { 0 }];
            let target = Cell {
                batch: cell.batch,
                channel,
                position: unravel(position, &positions.extents),
            };
            let place = volume.offset(&target);
            let claim = moved(&target, 0, 0, position - positions.first);
            let rank = (first_rank + comptime![if axis == WIDTH { lane } else { 0 }]) as u32;
            #[comptime]
            if let ComptimeOption::Some(claims) = claims_to_make {
                claims.words[claims.offset(&claim)].fetch_max(rank);
            }
            #[comptime]
            if let ComptimeOption::Some(claims) = claims_made {
                let stood = claims.words[claims.offset(&claim)] == rank;
                if stood {
                    volume.write::<E, Const<1>>(place, 0, Vector::new(values.extract(lane)));
                }
            }
            if comptime![step == Step::Fetch] {
                values.insert(lane, volume.element::<E>(place));
            }
        }
    }
    if comptime![step == Step::Fetch] {
        pooled.write::<E, R>(offset, stride, values);
    }
}
