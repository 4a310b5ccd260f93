//! Taking over Burn's own operations, through a fuser that sees every operation of a stream.

#[cfg(feature = "fusion")]
mod fusion;
#[cfg(feature = "fusion")]
mod lazy;
mod report;

use std::sync::{Mutex, PoisonError};

use conv_core::Policy;

pub use self::report::{Report, report};

/// Why Burn's operations could not be taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AccelerateError {
    /// This crate was built without its `fusion` feature.
    #[error(
        "`accelerate` works through Burn's fusion; turn on the `fusion` feature of cubeconv-burn"
    )]
    NoFusion,
    /// Burn has already run an operation.
    #[error(
        "Burn has already started; call `accelerate` at the top of `main`, before the first tensor"
    )]
    TooLate,
    /// An earlier call chose another policy.
    #[error("Burn is already accelerated under another policy; call `accelerate` once")]
    OtherPolicy,
}

/// Makes Burn run its own convolutions, pools, resizes, grid sampling and unfolding on CubeConv's
/// kernels, gradients included, for the rest of the program.
///
/// Call it before the first tensor is made. Whatever CubeConv refuses or lacks still runs on Burn's
/// kernel, and [`report()`] says which did what. f32 may use TF32 where Burn's own kernel may.
///
/// # Errors
///
/// Without this crate's `fusion` feature, after Burn's first operation, or after [`accelerate_with`].
pub fn accelerate() -> Result<(), AccelerateError> {
    install(None)
}

/// As [`accelerate`], with every kernel under this policy, its precision included.
///
/// # Errors
///
/// As [`accelerate`], and after a call with another policy.
pub fn accelerate_with(policy: Policy) -> Result<(), AccelerateError> {
    install(Some(policy))
}

fn install(policy: Option<Policy>) -> Result<(), AccelerateError> {
    static INSTALLED: Mutex<Option<Option<Policy>>> = Mutex::new(None);
    let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
    match *installed {
        Some(earlier) if earlier == policy => Ok(()),
        Some(_) => Err(AccelerateError::OtherPolicy),
        None => register(policy).map(|()| *installed = Some(policy)),
    }
}

#[cfg(feature = "fusion")]
use self::fusion::register;

#[cfg(not(feature = "fusion"))]
fn register(_: Option<Policy>) -> Result<(), AccelerateError> {
    Err(AccelerateError::NoFusion)
}
