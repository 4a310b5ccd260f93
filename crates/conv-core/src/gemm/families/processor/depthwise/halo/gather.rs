//! A depthwise fprop or dgrad. An item is one phase of a spatial tile, in one vector of groups and
//! one of their output channels.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{HaloTiling, Halos};
use crate::{
    Result,
    gemm::{
        coordinates::{RowGrid, Scatter, ScatterLaunch, TapCounter},
        families::processor::shared::{
            arrays::uninitialised,
            destination::{Destination, DestinationLaunch},
            igemm::Terms,
            lines::{Line, Lines, Steps, run_column},
            microkernel::Microkernel,
            strip::{STRIP, StripLoads, add_products},
        },
        problem::Problem,
    },
    internal::{
        Layout, Schedule, Strided, counted, launch, saturating_product,
        stretch::{Stretch, Stretches},
        unravel,
    },
};

pub fn halo_fprop(
    schedule: &mut Schedule,
    problem: Problem,
    tiling: HaloTiling,
    vector: Microkernel,
    packed: Layout,
) -> Result<()> {
    let (device, panels) = (schedule.device, vector.panels(problem.groups));
    device.expect_loops_finish(tiling.iterations(&problem).saturating_mul(problem.channels()))?;
    let [first, second, third] = problem.axes.map(|axis| axis.phases);
    let counts = [panels, problem.outputs(), first, second, third];
    let tiles = saturating_product(tiling.counts(&problem)).saturating_mul(problem.batch());
    let items = saturating_product(counts).saturating_mul(tiles);
    let work = saturating_product([items, saturating_product(tiling.tile), problem.k() + 8]);
    let (tensors, index_bound) = (
        problem.tensors().chain([&packed]),
        problem.index_bound_with(tiling.tile.map(|side| side + STRIP)),
    );
    let (stretches, dispatch) = Stretches::new(schedule, items, work, tensors, index_bound)?;
    let panel_size = saturating_product(problem.kernel()) * problem.channels();
    let blueprint = Blueprint {
        capacity: tiling.capacity,
        one_channel: problem.channels() == 1,
        strip: StripLoads::new(device, &problem),
    };
    let job = format!("sum {STRIP} outputs of {} at a time", counted(vector.lanes, "group"));
    // SAFETY: `Operands` found every tensor inside its buffer, a halo loads only what is inside the
    // source and has room for whole strips, and a line stores only what the output has.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_halo, on;
            vector.lanes,
            stretches.arg(),
            ItemsLaunch::new(
                counts.into(),
                ScatterLaunch::output(&problem, RowGrid::of(&problem, [1; 3])),
                Steps::of_output(&problem, problem.outputs()),
                third,
                panels,
                panel_size,
            ),
            tiling.arg(&problem),
            on.bind(&problem.source),
            on.buffer(&packed, packed.index_bound()),
            DestinationLaunch::of(on, &problem.output, &problem.finish),
            blueprint,
            [problem.source.dtype, vector.dtype, problem.output.dtype],
        );
    });
    Ok(())
}

/// Everything that selects a compiled kernel, apart from types and lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    capacity: usize,
    one_channel: bool,
    strip: StripLoads,
}

#[derive(CubeType, CubeLaunch)]
struct Items {
    /// After the tiles: the vectors of groups, a group's output channels, and the phases of each axis.
    counts: Sequence<FastDivmod<usize>>,
    scatter: Scatter,
    lines: Lines,
    width_phases: usize,
    /// The vectors of groups, and the weights of each.
    panels: usize,
    panel_size: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_halo<E: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    halos: &Halos,
    source: &Strided<E, Const<1>>,
    weights: &[Vector<A, V>],
    output: &mut Destination<T>,
    #[comptime] blueprint: Blueprint,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (gather, scatter) = (&halos.gather, &items.scatter);
    let (capacity, one_channel, together) =
        comptime![(blueprint.capacity, blueprint.one_channel, blueprint.strip.together)];
    let mut halo = uninitialised::<Vector<A, V>>(capacity);
    let mut sums = uninitialised::<Vector<A, V>>(capacity);
    let mut taps = Terms::new(capacity);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let digits = unravel(cursor.item, &items.counts);
        let (tile, group, column) =
            (halos.tile(digits[0]), run_column::<V>(digits[1], halos.groups), digits[2]);
        let mut numbers = Sequence::<usize>::new();
        #[unroll]
        for axis in 3..6usize {
            numbers.push(digits[axis]);
        }
        let phase = gather.phase(&numbers);
        let panel = (column * items.panels + digits[1]) * items.panel_size;
        let mut counter = TapCounter::start();
        for index in 0..phase.tap_count() {
            let tap = gather.tap(&source.offsets, &phase, &counter.counts());
            counter.advance(&phase);
            taps.shifts[index] = halos.tap(&tap);
            taps.panel_rows[index] = panel + tap.index * gather.channels;
        }
        let (channel, columns) = (group * scatter.group_channels + column, halos.groups - group);
        let biases = output.biases::<A, V>(channel, scatter.group_channels, columns, 1usize);
        let pitch = tile.rows[2].div_ceil(STRIP) * STRIP;

        let channels = if one_channel { 1usize.runtime() } else { gather.channels };
        for summed in 0..channels {
            halos.load::<E, A, V>(source, &tile, &phase, group, summed, halo.as_mut_slice());
            for z in 0..tile.rows[0] {
                for y in 0..tile.rows[1] {
                    // With one channel a line is stored at once, so lines share their sums' place.
                    let vector =
                        if one_channel { 0usize.runtime() } else { (z * tile.rows[1] + y) * pitch };
                    for x in range_stepped(0, pitch, STRIP) {
                        let mut strip = Array::<Vector<A, V>>::new(STRIP);
                        #[unroll]
                        for row in 0..STRIP {
                            strip[row] =
                                select(summed == 0, Vector::zero(), sums[vector + x + row]);
                        }
                        let first = halos.line(z, y) + x * blueprint.strip.row_step
                            - comptime![blueprint.strip.lead()];
                        for tap in range_stepped(0, phase.tap_count(), together) {
                            let mut row_of_taps = Sequence::<Vector<A, V>>::new();
                            #[unroll]
                            for next in 0..together {
                                row_of_taps
                                    .push(weights[taps.panel_rows[tap] + next * channels + summed]);
                            }
                            add_taps::<A, V>(
                                &mut strip,
                                &halo,
                                first + taps.shifts[tap],
                                &row_of_taps,
                                blueprint.strip,
                            );
                        }
                        #[unroll]
                        for row in 0..STRIP {
                            sums[vector + x + row] = strip[row];
                        }
                    }
                    let place = scatter.row(0, &phase, &tile.line(z, y));
                    if (summed + 1 == channels) & scatter.contains(&place.position, &place.position)
                    {
                        let room = (scatter.axes.index(2usize).output - place.position[2])
                            .div_ceil(items.width_phases);
                        let (offset, residual) =
                            output.offsets(place.batch, channel, &place.position);
                        let line = Line {
                            rows: min(tile.rows[2], room),
                            columns,
                            offset,
                            residual,
                            vector,
                            pitch: 1,
                        };
                        output.store_line::<A, V>(
                            &items.lines,
                            &line,
                            sums.as_slice(),
                            &biases,
                            1usize,
                        );
                    }
                }
            }
        }
        stretch.advance(&mut cursor);
    }
}

/// Adds a run of taps to a strip's sums, from the places of the halo from `first` on.
#[cube]
fn add_taps<A: Numeric, V: Size>(
    sums: &mut Array<Vector<A, V>>,
    halo: &Array<Vector<A, V>>,
    first: usize,
    weights: &Sequence<Vector<A, V>>,
    #[comptime] strip: StripLoads,
) {
    let places = comptime![strip.products()];
    #[unroll]
    for index in 0..comptime![places.len()] {
        let (place, products) = comptime![places[index].clone()];
        add_products::<A, V>(sums, halo[first + place], weights, products);
    }
}
