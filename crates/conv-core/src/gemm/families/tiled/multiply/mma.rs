//! The tile multiply on NVIDIA's `mma.sync`, whose fragments have a known layout.
//!
//! One `ldmatrix` loads 16 rows or columns of an operand. It cannot transpose 32-bit values, so
//! a transposed block of TF32 is loaded an element at a time.

use cubecl::{
    cmma::{MatrixIdent, MmaDefinition},
    prelude::*,
};

use super::TileMultiply;
use crate::gemm::{
    families::tiled::{blueprint::Blueprint, stage::Stages},
    parts::{
        epilogue::Epilogue,
        fragments::{Corner, WARP, store_column_runs, store_fragments},
        tile::Tile,
    },
};

#[derive(CubeType)]
pub struct MmaMultiply<A: Numeric> {
    /// For each fragment of 16 rows by 8 columns, two columns in two rows.
    accumulators: Sequence<Array<Vector<A, Const<2>>>>,
    corner: Corner,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl<A: Numeric, R: Size> TileMultiply<R> for MmaMultiply<A> {
    fn start(#[comptime] blueprint: Blueprint) -> Self {
        let planes = comptime![blueprint.multiply.teams];
        let extent = comptime![blueprint.multiply.share];
        let mut accumulators = Sequence::new();
        #[unroll]
        for _ in 0..comptime![extent.area() / 128] {
            let mut fragment = Array::new(2usize);
            fragment[0] = Vector::<A, Const<2>>::zero();
            fragment[1] = Vector::<A, Const<2>>::zero();
            accumulators.push(fragment);
        }
        let warp = UNIT_POS as usize / WARP;
        let (row, column) =
            (warp / planes.columns * extent.rows, warp % planes.columns * extent.columns);
        MmaMultiply::<A> {
            accumulators,
            corner: Corner { unit: UNIT_POS as usize, row, column, extent, row_step: 16usize },
            blueprint,
        }
    }

    fn accumulate<S: Numeric>(this: &mut Self, left: &Stages<S, R>, right: &Stages<S, R>) {
        let (extent, transposed) =
            (comptime![this.corner.extent], comptime![this.blueprint.left_transposed()]);
        let k = comptime![2 * this.blueprint.run];
        let mma = MmaDefinition::<S, S, A>::new(16usize, 8usize, k);
        let size!(Word) = mma.vector_size(MatrixIdent::A);
        #[unroll]
        for k_block in 0..comptime![this.blueprint.tile_k / k] {
            let mut columns = Sequence::<Array<Vector<S, Word>>>::new();
            #[unroll]
            for pair in 0..comptime![extent.columns / 16] {
                let words = load_square::<S, A, R, Word>(
                    &mma,
                    right,
                    this.corner.column + pair * 16,
                    k_block * k,
                    true,
                );
                #[unroll]
                for half in 0..2usize {
                    let mut fragment = Array::new(2usize);
                    fragment[0] = words[half];
                    fragment[1] = words[half + 2];
                    columns.push(fragment);
                }
            }
            #[unroll]
            for row in 0..comptime![extent.rows / 16] {
                let rows = load_square::<S, A, R, Word>(
                    &mma,
                    left,
                    this.corner.row + row * 16,
                    k_block * k,
                    transposed,
                );
                #[unroll]
                for column in 0..columns.len() {
                    let index = comptime![row * extent.columns / 8 + column];
                    mma.execute_inplace(
                        &rows,
                        &columns[column],
                        this.accumulators.index_mut(index),
                    );
                }
            }
        }
    }

    fn finish<E: Numeric, N: Size>(this: &Self, tile: &Tile, epilogue: &mut Epilogue<E, N>) {
        let mut pairs = Sequence::new();
        #[unroll]
        for fragment in 0..this.accumulators.len() {
            pairs.push(this.accumulators[fragment][0]);
            pairs.push(this.accumulators[fragment][1]);
        }
        let (blueprint, corner) = (comptime![this.blueprint], &this.corner);
        if comptime![blueprint.left_transposed()] {
            store_column_runs::<A, Const<2>, E, N>(&pairs, corner, tile, epilogue, false);
        } else {
            let warps = comptime![blueprint.multiply.teams.area()];
            store_fragments::<A, R, E, N>(
                &pairs,
                corner,
                tile,
                epilogue,
                blueprint.store,
                warps,
                true,
            );
        }
    }
}

/// A unit's four words of 16 rows or columns from `outer`, by two runs of the sum from `inner`.
///
/// The first and third are of the first eight. A `transposed` block has a row for each term of the sum.
#[cube]
fn load_square<S: Numeric, A: Numeric, R: Size, Word: Size>(
    mma: &MmaDefinition<S, S, A>,
    stages: &Stages<S, R>,
    outer: usize,
    inner: usize,
    #[comptime] transposed: bool,
) -> Array<Vector<S, Word>> {
    let (lane, run) = (UNIT_POS as usize % WARP, R::value());
    if comptime![run == 8 || !transposed] {
        let index = if transposed {
            stages.index(inner + lane / 16 * 8 + lane % 8, outer / 8 + lane / 8 % 2)
        } else {
            stages.index(outer + lane % 16, inner / run + lane / 16)
        };
        mma.load_matrix::<_, Word>(
            &stages.runs[index..index + 1],
            MatrixIdent::A,
            4usize,
            transposed,
        )
    } else {
        let elements = stages.runs.as_slice().with_vector_size::<Word>();
        let mut words = Array::new(4usize);
        #[unroll]
        for word in 0..4usize {
            let (own, term) = (outer + word % 2 * 8 + lane / 4, inner + word / 2 * 4 + lane % 4);
            let (row, column) = if transposed { (term, own) } else { (own, term) };
            words[word] = elements[stages.index(row, column / run) * run + column % run];
        }
        words
    }
}
