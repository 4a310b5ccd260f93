//! `output[n, c, p] = Σ weight(corner) · input[n, c, corner]` over the corners around point `p`
//!
//! A unit has one point, whose weights serve a block of channels. Channels-last, the block is one
//! vector and neighbouring units share the point. Channels-first, they have neighbouring points,
//! so that on a smooth grid each load of theirs falls in a few sectors. The kernel is bound by
//! memory on a smooth grid, and by the cache on a scattered one.

use conv_core::{
    Result, Variant,
    internal::{
        CHANNEL, CellGrid, Cells, DeviceKind, Dispatch, Layout, Runs, Schedule, Strided, launch,
        not_offered,
    },
};
use cubecl::prelude::*;

use crate::{
    footprint::{Geometry, Locator},
    lines,
};

/// The channels in a unit's block, where that is not one vector.
const BLOCK: usize = 16;

pub fn schedule(
    schedule: &mut Schedule,
    geometry: Geometry,
    input: Layout,
    output: Layout,
) -> Result<()> {
    let Schedule { device, variant, .. } = *schedule;
    if variant == Variant::VectorWidth {
        return not_offered(variant);
    }
    let runs = Runs::new(variant, device, input.dtype)?;
    let (load, store) = (runs.widest_access(&input), runs.widest_access(&output));
    let run = runs.expect_vectors(load.max(store))?;
    if device.kind == DeviceKind::Processor && run == 1 && geometry.is_unrolled() {
        return lines::sample(schedule, geometry, input, output);
    }
    // A processor gains nothing from units that share a point, and pays for each one's weights.
    let block = match device.kind {
        DeviceKind::Gpu if run > 1 => run,
        DeviceKind::Processor if run > 1 => BLOCK * run,
        _ => BLOCK,
    };
    let cells = CellGrid::new(output.shape, output.lane_axis()).with_runs(CHANNEL, block);
    let dispatch = Dispatch::flat(device, cells.count(), [&input, &output, &geometry.points], 0)?;

    // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
    // layouts, and each tap's index is clamped to the input as an integer.
    schedule.push("sample", dispatch, move |on| unsafe {
        launch!(sample, on;
            run,
            load,
            store,
            cells.arg(),
            geometry.arg(on),
            on.bind(&input),
            on.bind(&output),
            input.shape[CHANNEL],
            block,
            [input.dtype, geometry.points.dtype],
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
        let values = footprint.interpolate::<E, Load, R>(input, volume);
        let offset = output.channel_offset(cell.batch, channel) + position;
        output.write::<f32, R>(offset, step, values);
    }
}
