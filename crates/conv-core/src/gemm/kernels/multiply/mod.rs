//! The ways to multiply two staged blocks.

mod cmma;
mod fma;
mod fragments;
mod mma;
mod sums;

use cubecl::prelude::*;

pub use self::{
    cmma::CmmaMultiply,
    fma::FmaMultiply,
    fragments::{Corner, sheet_size, store_fragments, unshuffled},
    mma::MmaMultiply,
    sums::{Sums, lanes, multiply_add},
};
use super::{blueprint::Blueprint, epilogue::Epilogue, stage::Stages, tile::Tile};

/// A cube's running sums, and how it adds to them. Every unit calls every function.
#[cube]
pub trait TileMultiply<R: Size>: CubeType + Sized {
    fn start(#[comptime] blueprint: Blueprint) -> Self;

    /// Adds the product of the blocks that the stages are turned to.
    fn accumulate<S: Numeric>(this: &mut Self, left: &Stages<S, R>, right: &Stages<S, R>);

    /// Hands every sum to the epilogue.
    fn finish<E: Numeric, N: Size>(this: &Self, tile: &Tile, epilogue: &mut Epilogue<E, N>);
}
