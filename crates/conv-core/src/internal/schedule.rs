//! The launches and the workspace of one call. A plan lists them, and the call runs the same list.
//!
//! A schedule holds layouts and no memory, so making one is a pure function that needs no device.

use cubecl::{prelude::*, server::Handle};

use super::{
    Buffer, Device, Dispatch, Layout, OffsetsLaunch, StridedLaunch, allocate, expect_within,
};
use crate::{Direction, Error, Launch, Operand, Policy, Result, Strategy, Variant};

type Launcher = Box<dyn Fn(&Bindings) + Send + Sync>;

pub struct Schedule {
    pub device: &'static Device,
    pub policy: Policy,
    /// The kernel that is being planned, or that was chosen.
    pub variant: Variant,
    /// What else selects the compiled kernel, in words meant for people.
    pub remark: Option<&'static str>,
    /// A GEMM's rows, columns and part of K in each step, if its kernel has tiles.
    pub tile: Option<[usize; 3]>,
    launches: Vec<(String, Dispatch, Launcher)>,
    workspace: Vec<Slot>,
    allowance: usize,
}

/// A buffer of the workspace, which later launches may have once it is no longer taken.
#[derive(Clone, Copy, Default)]
struct Slot {
    bytes: usize,
    is_taken: bool,
}

impl Schedule {
    /// No launches yet, and the workspace that a call on operands of this size may take.
    pub fn new(device: &'static Device, policy: Policy, operand_bytes: usize) -> Self {
        let limit = policy.workspace_limit.unwrap_or(usize::MAX);
        let allowance = operand_bytes.saturating_add(64 << 20).min(limit);
        let (launches, workspace) = Default::default();
        Self {
            device,
            policy,
            variant: Variant::Scalar,
            remark: None,
            tile: None,
            launches,
            workspace,
            allowance,
        }
    }

    /// Schedules the policy's forced variant, or else the first of `preferred` that can run.
    pub fn choose<T>(
        &mut self,
        preferred: &[Variant],
        plan: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match self.policy.strategy {
            Strategy::Force(variant) => self.first_of(&[variant], plan),
            Strategy::Heuristic | Strategy::Autotune => self.first_of(preferred, plan),
        }
    }

    /// When none can run, the error is the last one's, so a list ends with the most general kernel.
    pub fn first_of<T>(
        &mut self,
        variants: &[Variant],
        plan: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (launches, workspace) = (self.launches.len(), self.workspace.clone());
        let mut attempt = |variant| {
            (self.variant, self.tile) = (variant, None);
            plan(self).inspect_err(|_| {
                self.launches.truncate(launches);
                self.workspace.clone_from(&workspace);
            })
        };
        let (&last, others) = variants.split_last().unwrap_or((&Variant::Scalar, &[]));
        others.iter().find_map(|&variant| attempt(variant).ok()).map_or_else(|| attempt(last), Ok)
    }

    /// Plans launches whose workspace nothing reads after them, so that later ones can have it.
    pub fn briefly<T>(&mut self, plan: impl FnOnce(&mut Self) -> T) -> T {
        let (before, outcome) = (self.workspace.clone(), plan(self));
        for (index, slot) in self.workspace.iter_mut().enumerate() {
            slot.is_taken = before.get(index).is_some_and(|slot| slot.is_taken);
        }
        outcome
    }

    /// Plans what follows under the policy's strategy for this gradient.
    pub fn turn_to(&mut self, policy: Policy, gradient: Operand) {
        self.policy = policy.towards(Direction::of(gradient));
    }

    pub fn is_deterministic(&self) -> bool {
        self.policy.deterministic
    }

    /// See [`Device::summing_threads`].
    pub fn summing_threads(&self, terms: usize) -> usize {
        self.device.summing_threads(&self.policy, terms)
    }

    /// Adds a launch, unless it has no work. `job` says what it does, in words meant for people.
    pub fn push(
        &mut self,
        job: impl Into<String>,
        dispatch: Dispatch,
        launch: impl Fn(&Bindings) + Send + Sync + 'static,
    ) {
        if !dispatch.is_empty() {
            self.launches.push((job.into(), dispatch, Box::new(launch)));
        }
    }

    /// The bytes of workspace that can still be had, in one buffer.
    pub fn room(&self) -> usize {
        let buffer = usize::try_from(self.device.memory.max_page_size).unwrap_or(usize::MAX);
        buffer.min(self.allowance - self.spent_bytes())
    }

    pub fn expect_room(&self, bytes: usize) -> Result<()> {
        let (needed, allowed) = (self.spent_bytes().saturating_add(bytes), self.allowance);
        let variant = self.variant;
        if needed <= allowed {
            Ok(())
        } else {
            Err(Error::WorkspaceLimit { variant, needed, allowed })
        }
    }

    /// Gives a layout without gaps a temporary buffer.
    pub fn workspace(&mut self, layout: Layout) -> Result<Layout> {
        expect_within("bytes in one buffer", layout.bytes(), self.device.memory.max_page_size)?;
        self.expect_room(layout.bytes())?;
        let (bytes, slots) = (layout.bytes(), &mut self.workspace);
        let free = (0..slots.len()).filter(|&index| !slots[index].is_taken);
        let growth_and_size =
            |&index: &usize| (bytes.saturating_sub(slots[index].bytes), slots[index].bytes);
        let index = free.min_by_key(growth_and_size).unwrap_or(slots.len());
        slots.resize(slots.len().max(index + 1), Slot::default());
        slots[index] = Slot { bytes: slots[index].bytes.max(bytes), is_taken: true };
        Ok(Layout { buffer: Buffer::Workspace(index), ..layout })
    }

    pub(crate) fn launches(&self) -> Vec<Launch> {
        let launch = |(job, dispatch, _): &(String, Dispatch, Launcher)| Launch {
            job: job.clone(),
            cubes: dispatch.cubes,
            units: dispatch.units,
        };
        self.launches.iter().map(launch).collect()
    }

    /// What it puts in CubeCL's queue: its allocations and its launches.
    pub(crate) fn tasks(&self) -> usize {
        self.workspace.len() + self.launches.len()
    }

    /// The buffers of the workspace.
    pub(crate) fn allocate(&self, client: &Client) -> Vec<Handle> {
        // Not every runtime can allocate nothing.
        self.workspace
            .iter()
            .map(|slot| allocate(client, slot.bytes.max(size_of::<u64>())))
            .collect()
    }

    /// Allocates the workspace, and queues every launch.
    pub(crate) fn run(&self, client: &Client, operands: &[Handle]) {
        self.run_in(client, operands, &self.allocate(client));
    }

    pub(crate) fn run_in(&self, client: &Client, operands: &[Handle], workspace: &[Handle]) {
        for (_, dispatch, launch) in &self.launches {
            launch(&Bindings { client, dispatch, operands, workspace });
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.workspace.iter().map(|slot| slot.bytes).sum()
    }

    /// The bytes that one more buffer cannot share: all but those of the largest free slot.
    fn spent_bytes(&self) -> usize {
        let free = self.workspace.iter().filter(|slot| !slot.is_taken);
        self.workspace_bytes() - free.map(|slot| slot.bytes).max().unwrap_or(0)
    }
}

/// What a launch runs on: its client, its shape, and the memory behind the call's layouts.
pub struct Bindings<'a> {
    pub client: &'a Client,
    pub dispatch: &'a Dispatch,
    operands: &'a [Handle],
    workspace: &'a [Handle],
}

impl Bindings<'_> {
    /// The buffer in which a tensor starts at `layout.start`.
    pub fn handle(&self, layout: &Layout) -> Handle {
        match layout.buffer {
            Buffer::Operand(index) => self.operands[index].clone(),
            Buffer::Workspace(index) => self.workspace[index].clone(),
            Buffer::Unbound => panic!("{layout:?} was scheduled without a buffer"),
        }
    }

    /// The first `length` elements of that buffer.
    pub fn buffer(&self, layout: &Layout, length: usize) -> BufferArg {
        // SAFETY: `Operands` found each operand inside its buffer, and `allocate` made the workspace.
        unsafe { BufferArg::from_raw_parts(self.handle(layout), length) }
    }

    pub fn bind<E: Numeric, N: Size>(&self, layout: &Layout) -> StridedLaunch<E, N> {
        StridedLaunch::new(self.buffer(layout, layout.index_bound()), OffsetsLaunch::of(layout))
    }
}

/// Launches a kernel on some [`Bindings`], with no bounds checks.
#[doc(hidden)]
#[macro_export]
macro_rules! launch {
    ($kernel:ident, $on:expr; $($argument:expr),+ $(,)?) => {
        $kernel::launch_unchecked(
            $on.client, $on.dispatch.count(), $on.dispatch.dim(), $on.dispatch.address, $($argument),+
        )
    };
}
