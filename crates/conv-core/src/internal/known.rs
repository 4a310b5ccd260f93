//! Numbers that are constants in some kernels. CubeCL folds those only after it has built all branches.

use cubecl::prelude::*;

#[cube]
pub fn known(number: usize) -> comptime_type!(Option<usize>) {
    intrinsic!(|_| number.constant().map(|number| number.as_usize()))
}

/// Whether a lane is among the first `count`. The answer is a constant if `count` is.
#[cube]
pub fn has_lane(#[comptime] lane: usize, count: usize) -> bool {
    let constant = known(count);
    if comptime![constant.is_some()] {
        comptime![Some(lane) < constant].runtime()
    } else {
        lane < count
    }
}
