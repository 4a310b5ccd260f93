//! From a caller's tensors to a call: checks, the choice of a variant, and packed weights.

mod choice;
pub mod convolution;
pub mod job;
mod memo;
mod methods;
pub mod packed;
pub mod repeated;
mod tuning;
