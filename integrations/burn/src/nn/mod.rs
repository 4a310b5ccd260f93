//! Layers and their configs. Those that Burn also has keep its paths, names and config fields.
//!
//! The rest of `burn::nn` is here too, so that this module can stand in for it in any import.

#[cfg(feature = "im2col")]
mod columns;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
pub mod conv;
#[cfg(feature = "conv")]
mod deform;
#[cfg(feature = "grid-sample")]
pub mod interpolate;
mod padding;
#[cfg(feature = "pool")]
pub mod pool;
#[cfg(feature = "grid-sample")]
pub mod sample;
mod stateless;
mod weight_shape;

#[doc(no_inline)]
pub use burn::nn::*;

// By name, so that they hide Burn's layers of the same names.
#[cfg(feature = "im2col")]
pub use self::columns::{
    Fold3d, Fold3dConfig, Fold4d, Fold4dConfig, Fold5d, Fold5dConfig, Unfold3d, Unfold3dConfig,
    Unfold4d, Unfold4dConfig, Unfold5d, Unfold5dConfig,
};
