//! Planning a resize as passes over its axes.
//!
//! Axes with few taps share one pass. Each other axis gets its own, through f32 workspace, so that
//! the work grows with the sum of the taps and not with their product. An axis whose rows are split
//! is followed by a pass that adds the splits.

use conv_core::{
    Result, Variant,
    internal::{
        BATCH, CHANNEL, DeviceKind, Dispatch, Layout, Movement, Runs, Schedule, Transfer, WIDTH,
        launch, nested_iterations,
    },
    tensor::Element,
};

use super::{
    args::{Filter, ResizedAxis},
    bands::Pass,
    kernels::{Blueprint, StripsLaunch, resize_strips},
    tables::{Splits, Step, Tables},
    weights::{schedule_totals, schedule_weights},
};

const DEPTH: usize = 2;
const HEIGHT: usize = 3;
/// The most taps that an axis may have in a kernel that unrolls them.
const MOST_UNROLLED: usize = 4;
/// The most runs in a unit's strip. On unet-upsample a longer one would save under a tenth of the loads.
const LONGEST_STRIP: usize = 16;

/// Which axes are resized together.
type Axes = [bool; 5];

pub fn schedule(
    schedule: &mut Schedule,
    axes: [Option<ResizedAxis>; 3],
    filter: Filter,
    [source, target]: [Layout; 2],
) -> Result<()> {
    let mut runs = Runs::new(schedule.variant, schedule.device, source.dtype)?;
    if runs.variant == Variant::Scalar {
        runs.axis = target.lane_axis();
    }
    let widest =
        |tensor| Transfer::new(schedule.device, &runs, [tensor; 2], Movement::Together).run;
    runs.expect_vectors(widest(&source).max(widest(&target)))?;
    if source.shape[BATCH] == 0 {
        return Ok(());
    }
    let mut tables = Tables::new(axes, filter, Splits::of)?;
    let mut steps = Vec::new();
    for axes in in_order(&tables, runs.axis, [&source, &target]) {
        let adding = Step::AddSplits(axes);
        steps.push(Step::Weigh(axes));
        steps.extend(tables.pass(adding).resizes().contains(&true).then_some(adding));
    }
    let mut between = Vec::new();
    for &step in &steps[..steps.len() - 1] {
        let shape = tables.shape_after(step, between.last().unwrap_or(&source).shape);
        between.push(Layout::packed(shape, runs.axis, f32::TYPE));
    }
    let bytes = between.iter().map(Layout::bytes).fold(tables.bytes(), usize::saturating_add);
    if schedule.expect_room(bytes).is_err()
        || between.iter().any(|layout| layout.bytes() > schedule.room())
    {
        tables = Tables::new(axes, filter, Splits::whole)?;
        (steps, between) = (vec![Step::Weigh([true; 5])], Vec::new());
    }
    let tables = tables.in_workspace(schedule)?;
    if filter.is_normalised() {
        schedule_totals(schedule, filter, tables)?;
    }
    schedule_weights(schedule, filter, tables)?;

    let (mut from, mut between) = (source, between.into_iter());
    for step in steps {
        let to = between.next().map_or(Ok(target), |layout| schedule.workspace(layout))?;
        schedule_pass(schedule, &runs, &tables, tables.pass(step), [from, to])?;
        for block in std::iter::successors(tables.next_block(step), |block| block.next_block(step))
        {
            schedule_weights(schedule, filter, block)?;
            schedule_pass(schedule, &runs, &block, block.pass(step), [from, to])?;
        }
        from = to;
    }
    Ok(())
}

/// At least one set of axes, with those that shrink the tensor most coming first.
fn in_order(tables: &Tables, lane_axis: usize, [source, target]: [&Layout; 2]) -> Vec<Axes> {
    let taps = tables.pass(Step::Weigh([true; 5])).0.map(|band| band.taps);
    let wide = (DEPTH..=WIDTH).filter(|&axis| taps[axis] > MOST_UNROLLED);
    let mut sets: Vec<Axes> = wide.map(|wide| std::array::from_fn(|axis| axis == wide)).collect();
    let narrow = taps.map(|taps| (1..=MOST_UNROLLED).contains(&taps));
    if sets.is_empty() || narrow.contains(&true) {
        sets.push(narrow);
    }
    let growth = |set: &Axes| {
        let axes = (DEPTH..=WIDTH).filter(|&axis| set[axis]);
        let growth: f64 =
            axes.map(|axis| target.shape[axis] as f64 / source.shape[axis] as f64).product();
        // Lanes that gather are slow, so they are better left to where the tensor is small.
        if set[lane_axis] { growth.sqrt() } else { growth }
    };
    sets.sort_by(|one, other| growth(one).total_cmp(&growth(other)));
    sets
}

fn schedule_pass(
    schedule: &mut Schedule,
    runs: &Runs,
    tables: &Tables,
    pass: Pass,
    [source, target]: [Layout; 2],
) -> Result<()> {
    let (device, lane_axis) = (schedule.device, runs.axis);
    let (resizes, taps) = (pass.resizes(), pass.0.map(|band| band.taps.max(1)));
    let unrolls = taps.iter().all(|&taps| taps <= MOST_UNROLLED);
    // Where the width shrinks, runs would spread a plane's loads over many more sectors.
    let spreads = !unrolls || source.shape[lane_axis] > target.shape[lane_axis];
    let movement = match resizes[lane_axis] {
        false => Movement::Together,
        true if spreads && device.kind != DeviceKind::Processor => Movement::Apart,
        true => Movement::Gathered,
    };
    let target = pass.rows_of(target);
    let transfer = Transfer::new(device, runs, [&source, &target], movement);

    let resized = [HEIGHT, WIDTH, DEPTH].into_iter().filter(|&axis| resizes[axis]);
    let others = [HEIGHT, CHANNEL].into_iter().filter(|&axis| target.shape[axis] > 1);
    // With so few taps, loading them again costs a processor less than storing out of order.
    let in_order = device.kind == DeviceKind::Processor
        && lane_axis == CHANNEL
        && target.shape[CHANNEL] >= 2 * transfer.run
        && taps.iter().product::<usize>() <= MOST_UNROLLED;
    let across = resized.chain(others).find(|&axis| axis != lane_axis).unwrap_or(BATCH);
    let (strip_axis, pace) = if in_order { (CHANNEL, transfer.run) } else { (across, 1) };
    let for_a_run =
        if unrolls { MOST_UNROLLED } else { nested_iterations([taps[2], taps[3], taps[4]]) };
    let for_a_run = for_a_run.saturating_add(2);
    device.expect_loops_finish(for_a_run)?;
    let length = (transfer.cells(target.shape).count() / device.busy_units())
        .min(device.quirks.most_iterations / for_a_run)
        .clamp(1, LONGEST_STRIP);
    let mut strips = target.shape;
    strips[strip_axis] = strips[strip_axis].div_ceil(length * pace) * pace;

    let (starts, weights) = (tables.starts, tables.weights);
    let tensors = [&source, &target, &weights];
    let index_bound = target.shape[strip_axis] + LONGEST_STRIP * pace;
    let dispatch = Dispatch::flat(device, transfer.cells(strips).count(), tensors, index_bound)?;
    let blueprint = Blueprint { strip_axis, unrolled: unrolls.then_some(taps) };
    let job =
        format!("resize by {}x{}x{} taps in runs of {}", taps[2], taps[3], taps[4], transfer.run);
    // SAFETY: `Operands` found both ends inside their buffers, the widths divide the layouts, every
    // row's taps lie within its axis, and a strip stops at the last row.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(resize_strips, on;
            transfer.run,
            transfer.load,
            transfer.store,
            StripsLaunch::new(transfer.arg(strips), length, target.shape[strip_axis]),
            pass.arg(on, [&starts, &weights], lane_axis),
            on.bind(&source),
            on.bind(&target),
            blueprint,
            [source.dtype, target.dtype],
        );
    });
    Ok(())
}
