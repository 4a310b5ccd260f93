//! Handing each unit of a flat launch its place in a five-axis space.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{flat_index, saturating_product};

/// A place in a tensor.
#[derive(CubeType)]
pub struct Cell {
    pub batch: usize,
    pub channel: usize,
    pub position: Sequence<usize>,
}

/// A space cut into cells, one for each unit.
#[derive(Clone, Copy, Debug)]
pub struct CellGrid {
    counts: [usize; 5],
    sizes: [usize; 5],
    lane_axis: usize,
}

impl CellGrid {
    /// Single elements, with neighbouring units along `lane_axis`.
    pub fn new(shape: [usize; 5], lane_axis: usize) -> Self {
        Self { counts: shape, sizes: [1; 5], lane_axis }
    }

    /// Makes cells `size` long on one axis. The last may overhang.
    pub fn with_runs(mut self, axis: usize, size: usize) -> Self {
        self.counts[axis] = self.counts[axis].div_ceil(size);
        self.sizes[axis] *= size;
        self
    }

    pub fn count(&self) -> usize {
        saturating_product(self.counts)
    }

    pub fn arg(&self) -> CellsLaunch {
        let inner = axis_order(self.lane_axis).into_iter().skip(1);
        let counts = inner.map(|axis| self.counts[axis]).collect();
        CellsLaunch::new(self.count(), counts, self.sizes, self.lane_axis)
    }
}

/// From slowest to fastest: logical order, with the lane axis moved to the end.
fn axis_order(lane_axis: usize) -> [usize; 5] {
    let mut order = [0, 1, 2, 3, 4];
    order[lane_axis..].rotate_left(1);
    order
}

#[derive(CubeType, CubeLaunch)]
pub struct Cells {
    count: usize,
    inner_counts: Sequence<FastDivmod<usize>>,
    #[cube(comptime)]
    sizes: [usize; 5],
    #[cube(comptime)]
    lane_axis: usize,
}

#[cube]
impl Cells {
    /// The first element of this unit's cell. A unit past the last cell ends here.
    pub fn claim(&self) -> Cell {
        self.claim_among(1usize)
    }

    /// The same where this many neighbouring `units` share each cell.
    pub fn claim_among(&self, #[comptime] units: usize) -> Cell {
        let index = flat_index() / units;
        if index >= self.count {
            terminate!();
        }
        self.cell(index)
    }

    /// The first element of the cell with this number.
    pub fn cell(&self, index: usize) -> Cell {
        let digits = unravel(index, &self.inner_counts);
        let mut position = Sequence::new();
        #[unroll]
        for axis in 2..5usize {
            position.push(self.coordinate(&digits, axis));
        }
        Cell {
            batch: self.coordinate(&digits, 0usize),
            channel: self.coordinate(&digits, 1usize),
            position,
        }
    }

    fn coordinate(&self, digits: &Sequence<usize>, #[comptime] axis: usize) -> usize {
        let place = comptime![
            axis_order(self.lane_axis).iter().take_while(|&&other| other != axis).count()
        ];
        digits[place] * comptime![self.sizes[axis]]
    }
}

/// The row-major coordinates of `index`, given every extent but the first.
#[cube]
pub fn unravel(index: usize, inner_extents: &Sequence<FastDivmod<usize>>) -> Sequence<usize> {
    let count = inner_extents.len();
    let mut digits = Sequence::new();
    let mut rest = index;
    #[unroll]
    for place in 0..count {
        let (quotient, digit) = inner_extents[comptime![count - 1 - place]].div_mod(rest);
        digits.push(digit);
        rest = quotient;
    }
    digits.push(rest);
    digits.reversed()
}
