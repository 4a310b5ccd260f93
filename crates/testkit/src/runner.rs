//! Running a check over drawn or listed cases.

use std::fmt::Debug;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::Failure;

/// Checks `cases` draws and panics with the smallest failure.
///
/// The seed follows from `name`, so every run draws the same. `PROPTEST_RNG_SEED` sets another.
pub fn check_random<S: Strategy>(
    name: &str,
    cases: u32,
    strategy: S,
    check: impl Fn(&S::Value) -> Result<(), Failure>,
) {
    let defaults = Config::default();
    let base = if let RngSeed::Fixed(seed) = defaults.rng_seed { seed } else { 0 };
    let seed =
        name.bytes().fold(base, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        // A smaller case can have another vector width, and so another kernel to compile.
        max_shrink_time: 20_000,
        ..defaults
    };
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        check(&case).map_err(|failure| TestCaseError::fail(failure.to_string()))
    });
    if let Err(error) = outcome {
        panic!("{name}: {error}");
    }
}

/// Checks every case and panics with the first failure, or if there is no case.
pub fn check_all<C: Debug>(
    name: &str,
    cases: impl IntoIterator<Item = C>,
    check: impl Fn(&C) -> Result<(), Failure>,
) {
    let mut cases = cases.into_iter().peekable();
    assert!(cases.peek().is_some(), "{name}: no cases");
    for case in cases {
        if let Err(failure) = check(&case) {
            panic!("{name}: {failure}\n{case:?}");
        }
    }
}
