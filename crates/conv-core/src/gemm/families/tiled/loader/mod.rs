//! The ways to bring each step's operands into shared memory.

pub mod halo;
pub mod patches;
pub mod rows;

use cubecl::prelude::*;

use super::{blueprint::Blueprint, stage::Stages};
use crate::gemm::parts::tile::Tile;

/// A cube's progress through operands `O`. Every unit calls every function.
#[cube]
pub trait Loader<O: CubeType, S: Numeric, R: Size>: CubeType + Sized {
    fn start(operands: &O, tile: &Tile, #[comptime] blueprint: Blueprint) -> Self;

    fn steps(operands: &O, tile: &Tile, #[comptime] blueprint: Blueprint) -> usize;

    /// Issues a step's global loads.
    fn fetch(this: &mut Self, operands: &O, tile: &Tile, blocks: &mut Blocks<S, R>, step: usize);

    /// Writes to shared memory what those loads brought to registers.
    fn stage(this: &mut Self, operands: &O, tile: &Tile, blocks: &mut Blocks<S, R>, step: usize);
}

/// Both operands in shared memory.
#[derive(CubeType)]
pub struct Blocks<S: Numeric, R: Size> {
    pub left: Stages<S, R>,
    pub right: Stages<S, R>,
}
