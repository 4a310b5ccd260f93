//! From a caller's tensors to a call: checks, the choice of a variant, and packed weights.

pub mod convolution;
pub mod job;
mod memo;
pub mod packed;
mod tuning;
