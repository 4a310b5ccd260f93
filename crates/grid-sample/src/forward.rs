//! `output[n, c, p] = Σ weight(corner) · input[n, c, corner]` over the corners around point `p`
//!
//! A unit has one point, whose weights serve a block of channels. Channels-last, the block is one
//! vector and neighbouring units share the point. Channels-first, they have neighbouring points,
//! so that on a smooth grid each load of theirs falls in a few sectors. The kernel is bound by
//! memory on a smooth grid, and by the cache on a scattered one.

use conv_core::{
    Result, Variant,
    internal::{
        CHANNEL, CellGrid, Cells, Dispatch, Runs, Strided, is_software, launch, not_offered,
        widest_vector,
    },
};
use cubecl::prelude::*;

use crate::{
    VARIANTS,
    footprint::{Footprint, Geometry, Locator},
    schedule::Schedule,
    view::View,
};

/// The channels in a unit's block, where that is not one vector.
const BLOCK: usize = 16;

pub fn schedule(
    schedule: &mut Schedule,
    variant: Variant,
    geometry: &Geometry,
    input: &View,
    output: &View,
) -> Result<()> {
    if !VARIANTS.contains(&variant) {
        return not_offered(variant);
    }
    let (device, from, to) = (schedule.device(), input.layout, output.layout);
    let runs = Runs::new(variant, widest_vector(device, from.dtype))?;
    let (load, store) = (runs.widest_access(&from), runs.widest_access(&to));
    let run = runs.expect_vectors(load.max(store))?;
    // A processor gains nothing from units that share a point, and pays for each one's weights.
    let block = if run == 1 || is_software(device) { BLOCK } else { run };
    let cells = CellGrid::new(to.shape, to.lane_axis()).with_runs(CHANNEL, block);
    let dispatch = Dispatch::flat(device, cells.count(), [&from, &to, &geometry.points.layout], 0)?;

    let (geometry, input, output) = (geometry.clone(), input.clone(), output.clone());
    // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
    // layouts, and each tap's index is clamped to the input as an integer.
    schedule.push("sample", dispatch, move |client, dispatch| unsafe {
        launch!(sample, client, dispatch;
            run,
            load,
            store,
            cells.arg(),
            geometry.arg(),
            input.bind(),
            output.bind(),
            from.shape[CHANNEL],
            block,
            [from.dtype, geometry.points.layout.dtype],
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sample<E: Numeric, G: Numeric, R: Size, Load: Size, Store: Size>(
    cells: &Cells,
    locator: &Locator<G>,
    input: &Strided<E, Load>,
    output: &mut Strided<E, Store>,
    channels: usize,
    block: usize,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let footprint = locator.footprint(cell.batch, &cell.position);
    let position = output.spatial_offset(&cell.position);
    let step = output.stride(CHANNEL);
    for channel in range_stepped(cell.channel, min(cell.channel + block, channels), R::value()) {
        let volume = input.channel_offset(cell.batch, channel);
        let values = interpolate::<E, Load, R>(input, volume, &footprint);
        let offset = output.channel_offset(cell.batch, channel) + position;
        output.write::<f32, R>(offset, step, values);
    }
}

/// A run of channels at one point.
#[cube]
fn interpolate<E: Numeric, N: Size, R: Size>(
    input: &Strided<E, N>,
    volume: usize,
    footprint: &Footprint,
) -> Vector<f32, R> {
    let zero = Vector::<f32, R>::zero();
    let mut sum = zero;
    #[unroll(footprint.unrolled)]
    for layer in 0..footprint.layers {
        for corner in footprint.corners(layer) {
            sum = fma(Vector::new(corner.weight), corner.read::<E, N, R>(input, volume), sum);
        }
    }
    select(footprint.samples, sum, zero)
}
