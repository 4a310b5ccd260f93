#![doc = include_str!("../README.md")]

mod call;
mod from_columns;
mod kernel;
mod order;
mod plan;
mod problem;
mod to_columns;

#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, Direction, Error, Launch, Operand, Padding, PerAxis, Plan, Policy, Precision, Result,
    Strategy, Variant, WindowArgs, cubecl, half, tensor,
};

pub use self::{
    from_columns::*,
    order::{ColumnOrder, GemmOrder, UnfoldOrder},
    to_columns::*,
};

/// The kernels that [`Strategy::Force`] can name. `VectorTaps` only writes columns.
pub const VARIANTS: &[Variant] =
    &[Variant::Scalar, Variant::VectorChannels, Variant::VectorWidth, Variant::VectorTaps];
