//! The ways to bring each step's operands into shared memory.

mod halo;
mod operands;
mod patches;
mod rows;

use cubecl::prelude::*;

pub use self::{halo::*, operands::*, patches::PatchFeed, rows::RowFeed};
use super::{blueprint::Blueprint, stage::Stages, tile::Tile};

/// A cube's progress through operands `O`. Every unit calls every function.
#[cube]
pub trait Feed<O: CubeType, S: Numeric, R: Size>: CubeType + Sized {
    fn start(operands: &O, tile: &Tile, #[comptime] blueprint: Blueprint) -> Self;

    fn steps(operands: &O, tile: &Tile, #[comptime] blueprint: Blueprint) -> usize;

    /// Issues a step's global loads.
    fn fetch(this: &mut Self, operands: &O, tile: &Tile, step: usize);

    /// Makes that step's blocks the next to be multiplied, once the cube has passed a barrier.
    fn stage(
        this: &mut Self,
        operands: &O,
        tile: &Tile,
        left: &mut Stages<S, R>,
        right: &mut Stages<S, R>,
        step: usize,
    );
}
