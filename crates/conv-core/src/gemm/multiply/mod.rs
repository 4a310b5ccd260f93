//! The ways to multiply two staged blocks.

mod cmma;
mod fma;
mod sums;

use cubecl::prelude::*;

pub use self::{cmma::CmmaMultiply, fma::FmaMultiply, sums::Sums};
use super::{
    coordinates::Gather,
    epilogue::Epilogue,
    stage::Stages,
    tile::{Blueprint, Tile},
};

/// A cube's running sums, and how it adds to them. Every unit calls every function.
#[cube]
pub trait TileMultiply<R: Size>: CubeType + Sized {
    fn start(#[comptime] blueprint: Blueprint) -> Self;

    /// Adds the product of the blocks that were staged for `step`.
    fn accumulate<S: Numeric>(
        this: &mut Self,
        left: &Stages<S, R>,
        right: &Stages<S, R>,
        step: usize,
    );

    /// Hands every sum to the epilogue.
    fn finish<E: Numeric, N: Size>(
        this: &Self,
        gather: &Gather,
        tile: &Tile,
        epilogue: &mut Epilogue<E, N>,
    );
}
