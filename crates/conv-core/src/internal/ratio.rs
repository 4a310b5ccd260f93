//! The ratio of an adaptive axis's lengths, which turns windows into positions and back.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{Axis, lowest_terms};

/// A unit's last strip may overhang its row by this much.
const OVERHANG: usize = 32;

/// A bound on every number that the kernels compute from an adaptive axis.
pub fn adaptive_index_bound(axis: &Axis) -> usize {
    let (inputs, outputs) = lowest_terms(axis.input, axis.output);
    if !estimates(axis) {
        return largest_product(axis);
    }
    (3 * inputs.max(outputs))
        .max(outputs.div_ceil(inputs).saturating_mul(OVERHANG).saturating_add(axis.output))
}

fn largest_product(axis: &Axis) -> usize {
    let (inputs, outputs) = lowest_terms(axis.input, axis.output);
    axis.input.saturating_add(OVERHANG).saturating_mul(outputs).saturating_add(inputs)
}

/// Whether products are beyond 32-bit addresses, while what an estimate leaves of them is not.
fn estimates(axis: &Axis) -> bool {
    largest_product(axis) > i32::MAX as usize && axis.input.max(axis.output) < 1 << 29
}

/// A fraction in fixed point, rounded down.
#[derive(CubeType, CubeLaunch)]
struct FixedPoint {
    whole: usize,
    /// In units of 2⁻³².
    part: u32,
}

#[derive(CubeType, CubeLaunch)]
struct Fraction {
    numerator: usize,
    denominator: usize,
    by_denominator: FastDivmod<usize>,
    estimate: ComptimeOption<FixedPoint>,
}

impl FractionLaunch {
    fn of(numerator: usize, denominator: usize, estimates: bool) -> Self {
        let estimate = estimates.then(|| {
            let part = ((numerator % denominator) as u64) << 32;
            FixedPointLaunch::new(numerator / denominator, (part / denominator as u64) as u32)
        });
        Self::new(numerator, denominator, denominator, estimate.into())
    }
}

#[cube]
impl Fraction {
    /// [floor(first·self), ceil(end·self))
    fn cover(&self, first: usize, end: usize) -> (usize, usize) {
        (self.times(first, 0), self.times(end, self.denominator - 1))
    }

    /// floor((count·numerator + extra) / denominator)
    fn times(&self, count: usize, extra: usize) -> usize {
        let product = count * self.numerator + extra;
        #[comptime]
        match &self.estimate {
            ComptimeOption::Some(fixed) => {
                let estimate = count * fixed.whole + u32::mul_hi(count as u32, fixed.part) as usize;
                // Both products may wrap around. Their difference is below three denominators.
                estimate + self.by_denominator.div(product - estimate * self.denominator)
            }
            ComptimeOption::None => self.by_denominator.div(product),
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Ratio {
    positions_per_window: Fraction,
    windows_per_position: Fraction,
}

impl RatioLaunch {
    pub fn of(axis: &Axis) -> Self {
        let ((inputs, outputs), estimates) =
            (lowest_terms(axis.input, axis.output), estimates(axis));
        Self::new(
            FractionLaunch::of(inputs, outputs, estimates),
            FractionLaunch::of(outputs, inputs, estimates),
        )
    }
}

#[cube]
impl Ratio {
    /// A window's first position, and the one after its last.
    pub fn positions(&self, window: usize) -> (usize, usize) {
        self.positions_per_window.cover(window, window + 1)
    }

    /// The first window over any of `count` positions, and the one after the last.
    pub fn windows(&self, first: usize, count: usize) -> (usize, usize) {
        self.windows_per_position.cover(first, first + count)
    }
}
