//! Operands for the tests of bad arguments.

use std::fmt::Debug;

use cubecl::std::tensor::TensorHandle;

use crate::{Dtype, Placement, Poisoned, client};

/// A packed tensor whose contents do not matter.
pub fn blank(shape: &[usize], dtype: Dtype) -> TensorHandle {
    Poisoned::output(client(), shape, dtype, Placement::CHANNELS_FIRST).tensor
}

/// The error of a `call` that is handed an f32 output of `shape`.
///
/// # Panics
///
/// If the call succeeds or changes the output.
#[track_caller]
pub fn refusal<E: Debug>(shape: &[usize], call: impl FnOnce(&TensorHandle) -> Result<(), E>) -> E {
    // Not poison, which is what a kernel would make of blank inputs.
    let output =
        Poisoned::input(client(), &crate::eighths(shape, 0), Dtype::F32, Placement::CHANNELS_FIRST);
    let error = call(&output.tensor).expect_err("the call is refused");
    output.expect_untouched().expect("a refused call leaves its output alone");
    error
}
