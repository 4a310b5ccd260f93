//! The ways to multiply two staged blocks.

pub mod cmma;
pub mod fma;
pub mod mma;

use cubecl::prelude::*;

use super::{blueprint::Blueprint, stage::Stages};
use crate::gemm::parts::{epilogue::Epilogue, tile::Tile};

/// A cube's accumulators, and how it adds to them. Every unit calls every function.
#[cube]
pub trait TileMultiply<R: Size>: CubeType + Sized {
    fn start(#[comptime] blueprint: Blueprint) -> Self;

    /// Adds the product of the blocks that the stages are turned to.
    fn accumulate<S: Numeric>(this: &mut Self, left: &Stages<S, R>, right: &Stages<S, R>);

    /// Hands every sum to the epilogue.
    fn finish<E: Numeric, N: Size>(this: &Self, tile: &Tile, epilogue: &mut Epilogue<E, N>);
}
