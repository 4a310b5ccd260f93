//! Checking, planning and launching both passes of a max unpool.

mod kernel;

use conv_core::{
    Operand, Plan, Policy, Result, Variant,
    internal::{
        CellGrid, Dispatch, Layout, Operands, Output, Packed, Runs, StridedLaunch, choose,
        describe, expect_float, expect_within, expect_workspace, launch, streaming_preference,
        widest_vector,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, DeviceProperties};

use self::kernel::{PositionsLaunch, Step, unpool_clear, unpool_follow};
use crate::{
    indices::{WordsLaunch, expect_index_type},
    problem::allowed_workspace,
};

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

pub struct Unpool<'a> {
    client: &'a Client,
    source: &'a TensorHandle,
    indices: (&'a TensorHandle, Layout),
    result: Output<'a>,
    pooled: Layout,
    volume: Layout,
    follow: Sweep,
    /// Only a forward pass has any.
    claims: Option<Claims>,
}

struct Claims {
    /// `[N, C, positions of one round]`.
    tensor: Packed,
    clear: Sweep,
    clear_volume: Sweep,
}

/// A launch with a unit for each run of a tensor.
struct Sweep {
    runs: Runs,
    run: usize,
    cells: CellGrid,
    dispatch: Dispatch,
}

impl Sweep {
    fn new(
        device: &DeviceProperties,
        policy: &Policy,
        tensor: &Layout,
        others: &[Layout],
    ) -> Result<Self> {
        choose(policy, streaming_preference(tensor), |variant| {
            let runs = Runs::new(variant, widest_vector(device, tensor.dtype))?;
            let run = runs.expect_vectors(runs.widest_access(tensor))?;
            let cells = CellGrid::new(tensor.shape, tensor.lane_axis()).with_runs(runs.axis, run);
            let tensors = || others.iter().chain([tensor]);
            let positions = tensors().map(|tensor| tensor.spatial().iter().product::<usize>());
            let dispatch =
                Dispatch::flat(device, cells.count(), tensors(), positions.fold(0, usize::max))?;
            Ok(Self { runs, run, cells, dispatch })
        })
    }

    fn clear(&self, client: &Client, tensor: &TensorHandle, layout: &Layout) {
        // SAFETY: the layout lies inside its buffer, and the run divides it.
        unsafe {
            launch!(unpool_clear, client, self.dispatch;
                self.run,
                self.cells.arg(),
                StridedLaunch::bind(tensor, layout),
                tensor.dtype,
            );
        }
    }
}

impl Claims {
    fn new(
        device: &DeviceProperties,
        volume: &Layout,
        order: MemoryOrder,
        variant: Variant,
        allowed: usize,
    ) -> Result<Self> {
        let [batch, channels, ..] = volume.shape;
        let positions: usize = volume.spatial().iter().product();
        let position_bytes = (batch * channels).max(1).saturating_mul(size_of::<u32>());
        let allowed = allowed.min(device.memory.max_page_size as usize);
        let needed = positions.div_ceil(MOST_ROUNDS).saturating_mul(position_bytes);
        expect_workspace(variant, needed, allowed)?;
        let shape = [batch, channels, positions.min(allowed / position_bytes)];
        let tensor = Packed::new(device, Operand::Output, &shape, u32::TYPE, order)?;
        let clear = |layout: &Layout| Sweep::new(device, &Policy::new(), layout, &[]);
        Ok(Self { clear: clear(&tensor.layout())?, clear_volume: clear(volume)?, tensor })
    }
}

impl<'a> Unpool<'a> {
    pub fn new(
        client: &'a Client,
        policy: &Policy,
        direction: Direction,
        shapes: &Shapes,
        source: &'a TensorHandle,
        indices: &'a TensorHandle,
        result: Option<&'a TensorHandle>,
    ) -> Result<Self> {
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
        let index_layout =
            operands.matching(Operand::Indices, indices, &shapes.pooled, indices.dtype)?;
        let result = operands.output(result_role, result, result_shape, dtype, order)?;
        let (pooled, volume) =
            if forward { (read, result.layout()) } else { (result.layout(), read) };

        let device = client.properties();
        // A round's claims are no more than the volume's elements, so they add no addresses.
        let follow = Sweep::new(device, policy, &pooled, &[index_layout, volume])?;
        let claims = forward.then(|| {
            expect_within(
                "positions in a channel",
                pooled.spatial().iter().product(),
                u32::MAX.into(),
            )?;
            let allowed = allowed_workspace(policy, [&pooled, &index_layout, &volume]);
            Claims::new(device, &volume, order, follow.runs.variant, allowed)
        });
        let (indices, claims) = ((indices, index_layout), claims.transpose()?);
        Ok(Self { client, source, indices, result, pooled, volume, follow, claims })
    }

    pub fn plan(&self) -> Plan {
        let Sweep { runs, dispatch, .. } = &self.follow;
        let Some(claims) = &self.claims else {
            return describe(runs.variant, 0, [("fetch each index's gradient".into(), dispatch)]);
        };
        let layout = claims.tensor.layout();
        let round = [
            ("clear the claims", &claims.clear.dispatch),
            ("claim each index's position", dispatch),
            ("place the last claimants", dispatch),
        ];
        let rounds = rounds(&self.volume, &layout).flat_map(|_| round);
        let jobs = [("clear the output", &claims.clear_volume.dispatch)].into_iter().chain(rounds);
        describe(runs.variant, layout.bytes(), jobs.map(|(job, dispatch)| (job.into(), dispatch)))
    }

    pub fn launch(self) -> TensorHandle {
        let Self { client, source, indices: (indices, index_layout), pooled, volume, .. } = self;
        let Sweep { runs, run, cells, dispatch } = self.follow;
        let result = self.result.into_tensor(client);
        if dispatch.is_empty() {
            return result;
        }
        let (pooled_tensor, volume_tensor) =
            if self.claims.is_some() { (source, &result) } else { (&result, source) };
        let follow = |step, (first, count), claims: Option<WordsLaunch>| {
            let ([_, height, width], [_, pooled_height, pooled_width]) =
                (volume.spatial(), pooled.spatial());
            let extents = [height, width].into();
            // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
            // layouts, and the kernel follows no index outside `first..first + count`.
            unsafe {
                launch!(unpool_follow, client, dispatch;
                    run,
                    runs.access_width(&index_layout, run),
                    cells.arg(),
                    PositionsLaunch::new(first, count, extents, pooled_height, pooled_width),
                    StridedLaunch::bind(indices, &index_layout),
                    StridedLaunch::bind(pooled_tensor, &pooled),
                    StridedLaunch::bind(volume_tensor, &volume),
                    claims.into(),
                    runs.axis,
                    step,
                    [source.dtype, indices.dtype],
                );
            }
        };
        match self.claims {
            None => follow(Step::Fetch, (0, volume.spatial().iter().product()), None),
            Some(Claims { tensor, clear, clear_volume }) => {
                let (layout, claims) = (tensor.layout(), tensor.allocate(client));
                clear_volume.clear(client, &result, &volume);
                for round in rounds(&volume, &layout) {
                    clear.clear(client, &claims, &layout);
                    for step in [Step::Claim, Step::Place] {
                        follow(step, round, Some(WordsLaunch::bind(&claims, &layout)));
                    }
                }
            }
        }
        result
    }
}

/// The first position of each round, and how many it has.
fn rounds(volume: &Layout, claims: &Layout) -> impl Iterator<Item = (usize, usize)> {
    let (positions, [.., length]): (usize, _) = (volume.spatial().iter().product(), claims.shape);
    (0..positions).step_by(length).map(move |first| (first, length.min(positions - first)))
}
