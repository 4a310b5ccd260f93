//! The tile multiply on cooperative matrix instructions.
//!
//! The planes' fragments interleave, so one fragment of every plane makes a solid part of the tile.
//! A fragment's layout is opaque, so each such part reaches the epilogue through a staging buffer.

use cubecl::{
    cmma::{self, Matrix, MatrixIdent, MatrixLayout},
    prelude::*,
};

use super::TileMultiply;
use crate::gemm::{
    families::tiled::{
        blueprint::{Block, Blueprint},
        prefetch::{Share, share_place},
        shapes::Multiply,
        stage::Stages,
    },
    parts::{
        epilogue::{Epilogue, Store},
        tile::{Extent, Tile},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shape {
    planes: Extent,
    fragments: Extent,
    m: usize,
    n: usize,
    k: usize,
    staged: Extent,
}

impl Shape {
    fn of(blueprint: Blueprint) -> Self {
        let Multiply { teams: planes, share, fragment, k, .. } = blueprint.multiply;
        let Extent { rows: m, columns: n } = fragment;
        let fragments = Extent::new(share.rows / m, share.columns / n);
        Self { planes, fragments, m, n, k, staged: blueprint.multiply.cmma_staging() }
    }
}

#[derive(CubeType)]
pub struct CmmaMultiply<A: Numeric> {
    accumulators: Sequence<Matrix<A>>,
    /// The plane's corner in the staging buffer.
    row: usize,
    column: usize,
    /// A driver may choose planes smaller than its largest, and the extra ones then only load.
    active: bool,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl<A: Numeric, R: Size> TileMultiply<R> for CmmaMultiply<A> {
    fn start(#[comptime] blueprint: Blueprint) -> Self {
        let shape = comptime![Shape::of(blueprint)];
        let mut accumulators = Sequence::new();
        #[unroll]
        for _ in 0..comptime![shape.fragments.area()] {
            accumulators.push(Matrix::<A>::from_value(
                MatrixIdent::Accumulator,
                shape.m,
                shape.n,
                shape.k,
                MatrixLayout::Undefined,
                A::zero(),
            ));
        }
        // CubeCL's SPIR-V is invalid for `PLANE_POS`, `PLANE_DIM` and a plane operation on a constant.
        let first_unit = plane_broadcast(UNIT_POS, 0u32);
        let plane = (first_unit / (plane_max(UNIT_POS) + 1 - first_unit)) as usize;
        CmmaMultiply::<A> {
            accumulators,
            row: plane / shape.planes.columns * shape.m,
            column: plane % shape.planes.columns * shape.n,
            active: plane < comptime![shape.planes.area()],
            blueprint,
        }
    }

    fn accumulate<S: Numeric>(this: &mut Self, left: &Stages<S, R>, right: &Stages<S, R>) {
        let shape = comptime![Shape::of(this.blueprint)];
        let k_major = comptime![this.blueprint.k_major];
        if this.active {
            #[unroll]
            for k_block in 0..comptime![this.blueprint.tile_k / shape.k] {
                let channel = comptime![k_block * shape.k];
                let mut columns = Sequence::<Matrix<S>>::new();
                #[unroll]
                for column in 0..shape.fragments.columns {
                    let corner = (column * shape.staged.columns + this.column, channel.runtime());
                    columns.push(fragment::<S, R>(right, corner, MatrixIdent::B, k_major, shape));
                }
                #[unroll]
                for row in 0..shape.fragments.rows {
                    let corner = (row * shape.staged.rows + this.row, channel.runtime());
                    let rows = fragment::<S, R>(left, corner, MatrixIdent::A, k_major, shape);
                    #[unroll]
                    for column in 0..shape.fragments.columns {
                        let sum =
                            &this.accumulators[comptime![row * shape.fragments.columns + column]];
                        cmma::execute(&rows, &columns[column], sum, sum);
                    }
                }
            }
        }
    }

    fn finish<E: Numeric, N: Size>(this: &Self, tile: &Tile, epilogue: &mut Epilogue<E, N>) {
        let blueprint = comptime![this.blueprint];
        let shape = comptime![Shape::of(blueprint)];
        let block = comptime![Block::new(shape.staged, blueprint.run)];
        let pitch = comptime![block.pitch];
        let along_runs = comptime![blueprint.store == Store::Columns];
        // No run is stored twice, which would add a residual in place twice.
        let storers = comptime![blueprint.units().min(block.rows * block.runs)];
        let share = comptime![Share::keeping_runs(block, storers, along_runs)];
        let mut staging =
            Shared::<[Vector<A, R>]>::new_aligned_slice(comptime![block.size()], 32usize);
        #[unroll]
        for index in 0..this.accumulators.len() {
            if this.active {
                let corner = this.row * pitch + this.column / blueprint.run;
                let stride = comptime![(pitch * blueprint.run) as u32];
                cmma::store(
                    &mut staging[corner..comptime![block.size()]],
                    &this.accumulators[index],
                    stride,
                    MatrixLayout::RowMajor,
                );
            }
            sync_cube();
            let first_row = comptime![index / shape.fragments.columns * shape.staged.rows];
            let first_column = tile.first_column
                + comptime![index % shape.fragments.columns * shape.staged.columns];
            if comptime![storers == blueprint.units()] || (UNIT_POS as usize) < storers {
                #[unroll]
                for turn in 0..comptime![share.turns()] {
                    let (row, run) = share_place(share, turn);
                    let columns = epilogue.columns::<A, R>(
                        tile.group,
                        first_column + run * blueprint.run,
                        false,
                    );
                    let output_row = epilogue.tile_row(tile, first_row + row);
                    epilogue.store::<A, R>(&output_row, &columns, staging[row * pitch + run]);
                }
            }
            sync_cube();
        }
    }
}

/// Loads the fragment whose `corner` is a row or column of the tile, and a term of the sum.
#[cube]
fn fragment<S: Numeric, R: Size>(
    stages: &Stages<S, R>,
    corner: (usize, usize),
    #[comptime] operand: MatrixIdent,
    #[comptime] k_major: bool,
    #[comptime] shape: Shape,
) -> Matrix<S> {
    let (outer, term) = corner;
    let run = R::value();
    let corner =
        if k_major { stages.index(outer, term / run) } else { stages.index(term, outer / run) };
    let row_major = comptime![k_major == (operand == MatrixIdent::A)];
    let layout = comptime![if row_major { MatrixLayout::RowMajor } else { MatrixLayout::ColMajor }];
    // SAFETY: the load below fills it.
    let mut matrix =
        unsafe { Matrix::<S>::uninitialized(operand, shape.m, shape.n, shape.k, layout) };
    let stride = comptime![(stages.block.row_pitch() * run) as u32];
    cmma::load(&mut matrix, &stages.runs[corner..stages.runs.len()], stride);
    matrix
}
