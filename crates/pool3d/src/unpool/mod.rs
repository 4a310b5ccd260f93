//! Checking, planning and launching both passes of a max unpool.

mod kernel;

use std::ops::Range;

use conv_core::{
    Operand, Policy, Result,
    internal::{
        Call, CellGrid, Dispatch, Layout, Operands, Packed, Runs, Schedule, Target, clear,
        expect_float, expect_within, launch, streaming_preference,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use self::kernel::{PositionsLaunch, Step, unpool_follow};
use crate::indices::{WordsLaunch, expect_index_type};

/// Where the workspace holds only some of a volume's claims, the indices are followed in rounds.
const MOST_ROUNDS: usize = 8;

/// Which way values move between the pooled tensor and the volume.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// The shapes of a call, already checked against each other.
pub struct Shapes {
    pub pooled: Vec<usize>,
    pub volume: Vec<usize>,
}

pub fn call<'a>(
    client: &'a Client,
    policy: Policy,
    direction: Direction,
    shapes: &Shapes,
    [source, indices]: [&'a TensorHandle; 2],
    result: Target<'a>,
) -> Result<Call<'a>> {
    let forward = direction == Direction::Forward;
    let ((source_role, source_shape), (result_role, result_shape)) = if forward {
        ((Operand::Input, &shapes.pooled), (Operand::Output, &shapes.volume))
    } else {
        ((Operand::GradOutput, &shapes.volume), (Operand::GradInput, &shapes.pooled))
    };
    let (dtype, order) = (source.dtype, MemoryOrder::of(source));
    expect_float(source_role, dtype)?;
    expect_index_type(indices.dtype, shapes.volume[2..].iter().product(), None)?;
    let mut operands = Operands::new(client);
    let read = operands.matching(source_role, source, source_shape, dtype)?;
    let indices = operands.matching(Operand::Indices, indices, &shapes.pooled, indices.dtype)?;
    let written = operands.output(result_role, result, result_shape, dtype, order)?;
    let (pooled, volume) = if forward { (read, written) } else { (written, read) };
    let unpool = Unpool { pooled, indices, volume };
    operands.schedule(policy, |schedule| {
        schedule.choose(streaming_preference(&pooled), |schedule| match direction {
            Direction::Forward => unpool.claim_and_place(schedule, order),
            Direction::Backward => {
                unpool.follow(schedule, Step::Fetch, 0..positions(&volume), None)
            }
        })
    })
}

#[derive(Clone, Copy)]
struct Unpool {
    pooled: Layout,
    indices: Layout,
    volume: Layout,
}

impl Unpool {
    fn claim_and_place(self, schedule: &mut Schedule, order: MemoryOrder) -> Result<()> {
        expect_within("positions in a channel", positions(&self.pooled), u32::MAX.into())?;
        let ([batch, channels, ..], positions) = (self.volume.shape, positions(&self.volume));
        let position_bytes = (batch * channels).max(1).saturating_mul(size_of::<u32>());
        let least = positions.div_ceil(MOST_ROUNDS);
        schedule.expect_room(least.saturating_mul(position_bytes))?;
        let length = (schedule.room() / position_bytes).clamp(least, positions);
        let claims = Packed::new(
            schedule.device,
            Operand::Output,
            &[batch, channels, length],
            u32::TYPE,
            order,
        )?;
        let claims = schedule.workspace(claims.layout())?;

        clear(schedule, "clear the output", &self.volume)?;
        for first in (0..positions).step_by(length) {
            clear(schedule, "clear the claims", &claims)?;
            for step in [Step::Claim, Step::Place] {
                self.follow(schedule, step, first..positions.min(first + length), Some(claims))?;
            }
        }
        Ok(())
    }

    /// Follows the indices that lie in `round`.
    fn follow(
        self,
        schedule: &mut Schedule,
        step: Step,
        round: Range<usize>,
        claims: Option<Layout>,
    ) -> Result<()> {
        let Self { pooled, indices, volume } = self;
        let runs = Runs::new(schedule.variant, schedule.device, pooled.dtype)?;
        let run = runs.expect_vectors(runs.widest_access(&pooled))?;
        let cells = CellGrid::new(pooled.shape, pooled.lane_axis()).with_runs(runs.axis, run);
        // A round's claims are no more than the volume's elements, so they add no addresses.
        let index_bound = positions(&pooled).max(positions(&volume));
        let dispatch = Dispatch::flat(
            schedule.device,
            cells.count(),
            [&pooled, &indices, &volume],
            index_bound,
        )?;
        let job = match step {
            Step::Claim => "claim each index's position",
            Step::Place => "place the last claimants",
            Step::Fetch => "fetch each index's gradient",
        };
        let ([_, height, width], [_, pooled_height, pooled_width]) =
            (volume.spatial(), pooled.spatial());
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and the kernel follows no index outside the round.
        schedule.push(job, dispatch, move |on| unsafe {
            let extents = [height, width].into();
            let claims_in = |wanted| claims.filter(|_| step == wanted);
            launch!(unpool_follow, on;
                run,
                runs.access_width(&indices, run),
                cells.arg(),
                PositionsLaunch::new(round.start, round.len(), extents, pooled_height, pooled_width),
                on.bind(&indices),
                on.bind(&pooled),
                on.bind(&volume),
                claims_in(Step::Claim).map(|claims| WordsLaunch::of(on, &claims)).into(),
                claims_in(Step::Place).map(|claims| WordsLaunch::of(on, &claims)).into(),
                runs.axis,
                step,
                [pooled.dtype, indices.dtype],
            );
        });
        Ok(())
    }
}

fn positions(image: &Layout) -> usize {
    image.spatial().iter().product()
}
