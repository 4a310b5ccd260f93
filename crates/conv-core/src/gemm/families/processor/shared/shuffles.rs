//! Moving values between the lanes of vectors.

use cubecl::prelude::*;

/// A square of vectors with its rows and columns swapped, in a shuffle for each row and halving.
///
/// `zero` must be unknown at compile time. Subtracting it hides each step from LLVM, which would
/// otherwise fold all of them into gathers of single elements.
#[cube]
pub fn transposed<A: Numeric, V: Size>(
    square: Sequence<Vector<A, V>>,
    zero: usize,
) -> Sequence<Vector<A, V>> {
    let (zero, lanes) = (Vector::<A, V>::new(A::cast_from(zero)), V::value());
    let mut rows = Array::<Vector<A, V>>::new(lanes);
    #[unroll]
    for row in 0..lanes {
        rows[row] = square[row];
    }
    #[unroll]
    for step in 0..comptime![lanes.ilog2() as usize] {
        let side = comptime![1 << step];
        #[unroll]
        for row in 0..lanes {
            if comptime![row & side == 0] {
                let (upper, lower) = (rows[row] - zero, rows[comptime![row + side]] - zero);
                rows[row] = butterfly::<A, V>(upper, lower, side, 0usize);
                rows[comptime![row + side]] = butterfly::<A, V>(upper, lower, side, side);
            }
        }
    }
    let mut columns = Sequence::new();
    #[unroll]
    for row in 0..lanes {
        columns.push(rows[row]);
    }
    columns
}

/// The sum of each vector's lanes, in the lane of its number. Lanes past the last vector repeat it.
#[cube]
pub fn sums_of_lanes<A: Numeric, V: Size>(vectors: Sequence<Vector<A, V>>) -> Vector<A, V> {
    let (count, lanes) = (vectors.len(), V::value());
    let mut sums = Array::<Vector<A, V>>::new(count);
    #[unroll]
    for index in 0..count {
        sums[index] = vectors[index];
    }
    #[unroll]
    for step in 0..comptime![lanes.ilog2() as usize] {
        let side = comptime![1usize << step];
        let left = comptime![count.div_ceil(side)];
        #[unroll]
        for pair in 0..comptime![left.div_ceil(2)] {
            let upper = sums[comptime![2 * pair]];
            let lower = sums[comptime![(2 * pair + 1).min(left - 1)]];
            sums[pair] = butterfly::<A, V>(upper, lower, side, 0usize)
                + butterfly::<A, V>(upper, lower, side, side);
        }
    }
    let mut values = Vector::<A, V>::empty();
    #[unroll]
    for lane in 0..lanes {
        values.insert(lane, sums[0].extract(comptime![lane.min(count - 1)]));
    }
    values
}

/// Two rows with the upper right and lower left of each of their squares of `2 · side` swapped.
#[cube]
fn butterfly<A: Numeric, V: Size>(
    upper: Vector<A, V>,
    lower: Vector<A, V>,
    #[comptime] side: usize,
    #[comptime] row: usize,
) -> Vector<A, V> {
    let mut values = Vector::<A, V>::empty();
    #[unroll]
    for lane in 0..V::value() {
        let from = if comptime![lane & side == 0] { upper } else { lower };
        values.insert(lane, from.extract(comptime![lane & !side | row & side]));
    }
    values
}
