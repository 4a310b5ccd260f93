//! Layers and their configs. Those that Burn also has keep its paths, names and config fields.

#[cfg(feature = "im2col")]
mod columns;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
pub mod conv;
#[cfg(feature = "grid-sample")]
pub mod interpolate;
mod padding;
#[cfg(feature = "pool")]
pub mod pool;
#[cfg(feature = "grid-sample")]
pub mod sample;
mod stateless;

#[cfg(feature = "im2col")]
pub use self::columns::*;
