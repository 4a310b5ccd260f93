//! The neighbours along the width that a thread sums at once, and the source's places that they share.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use cubecl::prelude::*;

use crate::{
    gemm::{
        parts::accumulators::multiply_add,
        problem::{GatherAxis, Problem},
    },
    internal::Device,
};

/// The rows in a strip, whose sums are enough to hide the latency of a multiply-add.
pub const STRIP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StripLoads {
    pub rows: usize,
    /// The neighbouring taps along the width that share each load, which make a *run*.
    pub together: usize,
    pub row_step: usize,
    pub tap_step: isize,
}

impl StripLoads {
    pub fn new(device: &Device, problem: &Problem) -> Self {
        let GatherAxis { kernel, phases, row_step, tap_step, .. } = problem.axes[2];
        // A run's weights stay in registers, beside the strip and one value of the source.
        let most = if phases == 1 { device.vector_registers - STRIP - 1 } else { 1 };
        let together = (1..=most).rfind(|&taps| kernel.is_multiple_of(taps)).unwrap_or(1);
        Self { rows: STRIP, together, row_step, tap_step: if together > 1 { tap_step } else { 0 } }
    }

    /// From the first place that a run reads to the first row's first tap.
    pub fn lead(&self) -> usize {
        (self.together - 1) * self.tap_step.min(0).unsigned_abs()
    }

    /// From that first place to the one that a row reads at a tap of the run.
    pub fn place(&self, row: usize, tap: usize) -> usize {
        (self.lead() + row * self.row_step).wrapping_add_signed(tap as isize * self.tap_step)
    }

    pub fn last_place(&self) -> usize {
        self.place(self.rows - 1, 0).max(self.place(self.rows - 1, self.together - 1))
    }

    /// Each place that a run reads, with the row and the tap of each product that needs it.
    pub fn products(&self) -> Vec<(usize, Vec<(usize, usize)>)> {
        let place = |&(row, tap): &(usize, usize)| self.place(row, tap);
        let taps = |row| (0..self.together).map(move |tap| (row, tap));
        let mut products: Vec<_> = (0..self.rows).flat_map(taps).collect();
        // Places a strip apart serve different rows, so taking them together keeps the sums independent.
        products
            .sort_by_key(|product| (place(product) % (self.rows * self.row_step), place(product)));
        let sharing = products.chunk_by(|one, other| place(one) == place(other));
        sharing.map(|products| (place(&products[0]), products.into())).collect()
    }
}

/// Adds the products that one place of the source takes part in to a strip's sums.
#[cube]
pub fn add_products<A: Numeric, V: Size>(
    sums: &mut Array<Vector<A, V>>,
    value: Vector<A, V>,
    weights: &Sequence<Vector<A, V>>,
    #[comptime] products: Vec<(usize, usize)>,
) {
    #[unroll]
    for product in 0..comptime![products.len()] {
        let (row, tap) = comptime![products[product]];
        sums[row] = multiply_add::<A, V>(value, weights[tap], sums[row]);
    }
}
