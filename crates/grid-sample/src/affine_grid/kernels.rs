//! `grid[n, p] = theta[n] · (p, 1)`, and `grad_theta[n] = Σ grad_grid[n, p] ⊗ (p, 1)`
//!
//! Forward, a unit has one point. Backward, it sums a share of one image's points. Both are bound
//! by the grid's bytes.

use conv_core::{
    Result,
    internal::{CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, WIDTH, launch},
};
use cubecl::prelude::*;

use crate::{
    backward::{Moments, Partials, Walk, WalkShape},
    points::{Lattice, LatticeLaunch, Points, PointsLaunch, write_point},
};

pub fn forward(
    schedule: &mut Schedule,
    align_corners: bool,
    theta: Layout,
    grid: Layout,
) -> Result<()> {
    let rank = grid.shape[CHANNEL];
    let cells = CellGrid::new(grid.shape, WIDTH).with_runs(CHANNEL, rank);
    let dispatch = Dispatch::flat(schedule.device, cells.count(), [&theta, &grid], 0)?;
    schedule.push("transform each position", dispatch, move |on| {
        let lattice = LatticeLaunch::of(grid.spatial(), rank, align_corners);
        // SAFETY: `Operands` found both tensors inside their buffers, and the cells are the grid's.
        unsafe {
            launch!(affine_grid, on;
                cells.arg(),
                PointsLaunch::new(on.bind(&theta), Some(lattice).into(), rank),
                on.bind(&grid),
                grid.dtype,
            );
        }
    });
    Ok(())
}

pub fn backward(
    schedule: &mut Schedule,
    align_corners: bool,
    grad_grid: Layout,
    grad_theta: Layout,
) -> Result<()> {
    let rank = grad_grid.shape[CHANNEL];
    let walk = WalkShape::new(&grad_grid, 1).with_long_shares(schedule, 1);
    let partials = Partials::new(schedule, &walk, rank)?;
    let sums = partials.layout;
    let dispatch = walk.dispatch(schedule.device, 1, [&grad_grid, &sums])?;
    // SAFETY: the walk stays within the grid's shape, and the partial sums were sized for it.
    schedule.push("sum shares of the points", dispatch, move |on| unsafe {
        launch!(affine_grid_backward, on;
            walk.arg(),
            LatticeLaunch::of(grad_grid.spatial(), rank, align_corners),
            PointsLaunch::new(on.bind(&grad_grid), None.into(), rank),
            on.bind(&sums),
            grad_grid.dtype,
        );
    });
    partials.sum_into(schedule, grad_theta)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn affine_grid<G: Numeric>(
    cells: &Cells,
    points: &Points<G>,
    grid: &mut Strided<G, Const<1>>,
    #[define(G)] _type: ElemType,
) {
    let cell = cells.claim();
    let point = points.at(cell.batch, &cell.position);
    write_point::<G>(grid, cell.batch, &cell.position, &point);
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn affine_grid_backward<G: Numeric>(
    walk: &Walk,
    lattice: &Lattice,
    grad_grid: &Points<G>,
    partials: &mut Strided<f32, Const<1>>,
    #[define(G)] _type: ElemType,
) {
    let share = walk.claim();
    let mut moments = Moments::zero(grad_grid.rank);
    for step in 0..walk.steps() {
        let (position, exists) = walk.point(&share, step);
        if exists {
            moments.add(&grad_grid.at(share.batch, &position), &lattice.homogeneous(&position));
        }
    }
    moments.write(partials, &share);
}
