//! Functions of f32 that keep their relative precision where the result is small.
//!
//! CubeCL's own, and many drivers', subtract nearly equal numbers there. These need only an
//! exponential or a logarithm, have no branch, and keep a NaN.

use std::f32::consts::SQRT_2;

use cubecl::prelude::*;

/// Below this magnitude a series takes the place of a formula that would cancel.
const SMALL: f32 = 0.5;

/// Taylor series of (eˣ - 1)/x in x, and of erf(x)/x and 2·atanh(x)/x in x².
const EXP_M1: &[f32] =
    &[1.0, 0.5, 0.16666667, 0.041666668, 8.333334e-3, 1.3888889e-3, 1.984127e-4, 2.4801588e-5];
const ERF: &[f32] = &[
    std::f32::consts::FRAC_2_SQRT_PI,
    -0.37612638,
    0.11283792,
    -0.026866172,
    5.223978e-3,
    -8.548327e-4,
];
const TWICE_ATANH: &[f32] = &[2.0, 0.6666667, 0.4, 0.2857143, 0.22222222, 0.18181819, 0.15384616];
/// Φ(-x)·exp(x²/2)/t in t = 1/(1 + 0.3x), fitted from x = 0 to 14 with a relative error of 1.5e-7.
const NORMAL_TAIL: &[f32] = &[
    0.1196293,
    0.12075396,
    0.09991346,
    0.12856175,
    -0.053683933,
    0.20635386,
    -0.15720332,
    0.035674833,
];

/// eˣ - 1
#[cube]
pub fn exp_m1<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    select_many(is_small::<N>(x), x * polynomial::<N>(x, EXP_M1), x.exp() - Vector::new(1.0))
}

/// ln(1 + x)
#[cube]
pub fn ln_1p<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    let ratio = x / (x + Vector::new(2.0));
    let series = ratio * polynomial::<N>(ratio * ratio, TWICE_ATANH);
    select_many(x.is_nan(), x, select_many(is_small::<N>(x), series, (x + Vector::new(1.0)).ln()))
}

#[cube]
pub fn tanh<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    let below = exp_m1::<N>(x.abs() * Vector::new(-2.0));
    with_sign_of::<N>(x, below.abs() / (below + Vector::new(2.0)))
}

#[cube]
pub fn erf<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    let tails = normal_tail::<N>(x.abs() * Vector::new(SQRT_2)) * Vector::new(2.0);
    let large = with_sign_of::<N>(x, Vector::new(1.0) - tails);
    select_many(is_small::<N>(x), x * polynomial::<N>(x * x, ERF), large)
}

/// x·Φ(x), where Φ is the standard normal distribution.
#[cube]
pub fn gelu<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    let tail = normal_tail::<N>(x.abs());
    x * select_many(x.less_than(&Vector::zero()), tail, Vector::new(1.0) - tail)
}

/// Φ(-x), for x of at least 0.
#[cube]
fn normal_tail<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    let one = Vector::<f32, N>::new(1.0);
    let t = one / fma(x, Vector::new(0.3), one);
    (x * x * Vector::new(-0.5)).exp() * t * polynomial::<N>(t, NORMAL_TAIL)
}

#[cube]
fn is_small<N: Size>(x: Vector<f32, N>) -> Vector<bool, N> {
    x.abs().less_than(&Vector::new(SMALL))
}

/// Also restores a NaN, which some drivers' exponentials lose.
#[cube]
fn with_sign_of<N: Size>(x: Vector<f32, N>, magnitude: Vector<f32, N>) -> Vector<f32, N> {
    select_many(x.is_nan(), x, select_many(x.less_than(&Vector::zero()), -magnitude, magnitude))
}

/// The constant coefficient comes first.
#[cube]
fn polynomial<N: Size>(
    x: Vector<f32, N>,
    #[comptime] coefficients: &'static [f32],
) -> Vector<f32, N> {
    let degree = comptime![coefficients.len() - 1];
    let mut sum = Vector::<f32, N>::new(comptime![coefficients[degree]]);
    #[unroll]
    for step in 0..degree {
        sum = fma(sum, x, Vector::new(comptime![coefficients[degree - 1 - step]]));
    }
    sum
}
