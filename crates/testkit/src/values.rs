//! Seeded host tensors.

use ndarray::ArrayD;
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};

/// A tensor on the host, in logical order.
pub type Values = ArrayD<f64>;

/// Multiples of 1/8 in [-2, 2]. Every float type holds them, and f32 sums their products exactly.
pub fn eighths(shape: &[usize], seed: u64) -> Values {
    let mut random = generator(seed);
    Values::from_shape_simple_fn(shape, || f64::from(random.random_range(-16..=16)) / 8.0)
}

/// Numbers in [-1, 1] that use every bit of their type.
pub fn uniform(shape: &[usize], seed: u64) -> Values {
    let mut random = generator(seed);
    Values::from_shape_simple_fn(shape, || random.random_range(-1.0..=1.0))
}

fn generator(seed: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4))
}
