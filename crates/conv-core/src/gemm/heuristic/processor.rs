//! The heuristic for the processor.

use crate::Variant;

/// The others pad their weights less, for a call with little workspace.
pub const GENERAL: [Variant; 3] = [Variant::Processor, Variant::Registers, Variant::Scalar];
