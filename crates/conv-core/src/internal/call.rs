//! The one way through a call: [`Operands`] checks its tensors, a [`Schedule`] plans its launches,
//! and the [`Call`] then shows them or runs them.
//!
//! The checks are what makes the kernels' unchecked accesses sound.

use std::sync::Arc;

use cubecl::{
    dry_run::RealRun,
    prelude::{Client, ElemType},
    server::Handle,
};

use super::{
    Buffer, Device, Layout, Packed, Schedule, Stored, can_launch, expect_allocated, expect_image,
    expect_shape, expect_type, expect_written, release_memory_with_thread, reserve_queue,
};
use crate::{
    Direction, Error, Operand, Plan, Policy, Result,
    tensor::{Element, MemoryOrder, TensorHandle},
};

/// Where a result goes: to the caller's tensor, or to a new one of which `T` says what the other
/// operands do not.
#[derive(Clone, Copy)]
pub enum Target<'a, T = ()> {
    New(T),
    Given(&'a TensorHandle),
}

/// A new tensor that follows from the other operands.
pub const NEW: Target = Target::New(());

impl<const D: usize> Target<'_, [usize; D]> {
    /// The spatial extents of an image or a weight.
    pub fn size(self, operand: Operand) -> Result<[usize; D]> {
        match self {
            Self::New(size) => Ok(size),
            Self::Given(tensor) => {
                expect_image(operand, tensor.shape(), D)?;
                Ok(std::array::from_fn(|axis| tensor.shape()[axis + 2]))
            }
        }
    }
}

enum Memory<'a> {
    Checked(Stored<'a>),
    /// A buffer that this library filled, such as a packed weight.
    Own(&'a Handle),
    Unallocated(Packed),
}

/// The tensors of one call. Inputs come first, so that outputs are checked against all of them.
pub struct Operands<'a> {
    pub client: &'a Client,
    pub device: &'static Device,
    buffers: Vec<Memory<'a>>,
    bytes: usize,
    direction: Option<Direction>,
}

impl<'a> Operands<'a> {
    pub fn new(client: &'a Client) -> Self {
        let (device, buffers) = (Device::of(client), Vec::with_capacity(5));
        Self { client, device, buffers, bytes: 0, direction: None }
    }

    /// Checks a tensor whose rank the caller has found to be at most five.
    pub fn input(&mut self, operand: Operand, tensor: &'a TensorHandle) -> Result<Layout> {
        self.expect_device_has(operand, tensor.dtype)?;
        let stored = Stored::check(self.client, operand, tensor)?;
        Ok(self.add(stored.layout(), Memory::Checked(stored)))
    }

    /// Checks an input whose shape and type follow from the other operands.
    pub fn matching(
        &mut self,
        operand: Operand,
        tensor: &'a TensorHandle,
        shape: &[usize],
        dtype: ElemType,
    ) -> Result<Layout> {
        expect_shape(operand, shape, tensor.shape())?;
        expect_type(operand, dtype, tensor.dtype)?;
        self.input(operand, tensor)
    }

    /// Takes a buffer that an earlier call allocated for `layout`.
    pub fn own(&mut self, operand: Operand, handle: &'a Handle, layout: Layout) -> Result<Layout> {
        if handle.service != self.client.service_id() {
            return Err(Error::ForeignDevice { operand });
        }
        Ok(self.add(layout, Memory::Own(handle)))
    }

    /// Checks the caller's output, or lays out a new one in `order` without allocating it.
    pub fn output<T>(
        &mut self,
        operand: Operand,
        target: Target<'a, T>,
        shape: &[usize],
        dtype: ElemType,
        order: MemoryOrder,
    ) -> Result<Layout> {
        self.direction.get_or_insert(Direction::of(operand));
        let Target::Given(tensor) = target else {
            self.expect_device_has(operand, dtype)?;
            let packed = Packed::new(self.device, operand, shape, dtype, order)?;
            return Ok(self.add(packed.layout(), Memory::Unallocated(packed)));
        };
        let layout = self.matching(operand, tensor, shape, dtype)?;
        if let Some((Memory::Checked(output), others)) = self.buffers.split_last() {
            output.expect_distinct_elements()?;
            for other in others {
                if let Memory::Checked(other) = other {
                    output.expect_apart_from(other)?;
                    if self.device.quirks.binds_buffers_once {
                        output.expect_another_buffer_than(other)?;
                    }
                }
            }
        }
        Ok(layout)
    }

    /// The policy for the direction that the first output shows.
    pub fn directed(&self, policy: Policy) -> Policy {
        policy.towards(self.direction.unwrap_or(Direction::Forward))
    }

    /// The call whose launches `plan` schedules.
    pub fn schedule(
        self,
        policy: Policy,
        plan: impl FnOnce(&mut Schedule) -> Result<()>,
    ) -> Result<Call<'a>> {
        let mut schedule = Schedule::new(self.device, self.directed(policy), self.bytes);
        plan(&mut schedule).map(|()| self.call(Arc::new(schedule)))
    }

    /// The call that runs a schedule which was made for operands with these layouts.
    pub fn call(self, schedule: Arc<Schedule>) -> Call<'a> {
        Call { operands: self, schedule, tuner: None }
    }

    /// Allocates the new tensors, and gives every operand's buffer beside them.
    fn bind(&self) -> Result<(Vec<Handle>, Vec<TensorHandle>)> {
        release_memory_with_thread(self.client);
        let mut new = Vec::new();
        let handle = |memory: &Memory| match memory {
            Memory::Checked(stored) => stored.expect_memory().map(|()| stored.aligned_handle()),
            Memory::Own(handle) => Ok(Handle::clone(handle)),
            Memory::Unallocated(packed) => {
                Ok(new.push_mut(packed.allocate(self.client)).handle.clone())
            }
        };
        let buffers = self.buffers.iter().map(handle).collect::<Result<_>>()?;
        Ok((buffers, new))
    }

    fn add(&mut self, layout: Layout, memory: Memory<'a>) -> Layout {
        self.bytes = self.bytes.saturating_add(layout.bytes());
        self.buffers.push(memory);
        let dtype = self.device.kernel_type(layout.dtype);
        Layout { buffer: Buffer::Operand(self.buffers.len() - 1), dtype, ..layout }
    }

    fn expect_device_has(&self, operand: Operand, found: ElemType) -> Result<()> {
        // One-byte indices are packed into words where the device has no bytes.
        let packs = operand == Operand::Indices && found == u8::TYPE;
        if packs || self.device.has_type(found) {
            return Ok(());
        }
        Err(Error::DeviceLacksType { operand, found })
    }
}

/// Runs any schedule on a call's operands.
pub type Runner<'a> = &'a (dyn Fn(&Schedule) + Sync);
type Tuner<'a> = Box<dyn FnOnce(Runner) + 'a>;

/// A call that can run, unless an operand is a placeholder. Nothing has been allocated or launched yet.
#[must_use]
pub struct Call<'a> {
    operands: Operands<'a>,
    schedule: Arc<Schedule>,
    tuner: Option<Tuner<'a>>,
}

impl<'a> Call<'a> {
    /// Leaves the choice of what to run to `tuner`. The plan stays that of the call's own schedule.
    pub fn tuned_by(self, tuner: impl FnOnce(Runner) + 'a) -> Self {
        Self { tuner: Some(Box::new(tuner)), ..self }
    }

    pub fn plan(self) -> Plan {
        let bytes = |memory: &Memory| match memory {
            Memory::Checked(stored) => stored.bound_bytes(),
            Memory::Own(handle) => handle.size_in_used() as usize,
            Memory::Unallocated(packed) => packed.bytes(),
        };
        Plan::new(self.schedule, self.operands.buffers.iter().map(bytes).collect())
    }

    /// Launches a call that writes only the caller's tensors.
    pub fn launch(self) -> Result<()> {
        self.run().map(drop)
    }

    /// Launches a call, and returns its one new tensor.
    pub fn result(self) -> Result<TensorHandle> {
        self.run().map(|mut new| new.swap_remove(0))
    }

    /// Launches a call, and returns its two new tensors.
    pub fn results(self) -> Result<(TensorHandle, TensorHandle)> {
        self.run().map(|mut new| (new.swap_remove(0), new.swap_remove(0)))
    }

    /// Launches a call, and returns its first buffer of workspace for the caller to keep.
    ///
    /// Later calls rely on that buffer, so it is written even in a dry run, or else this fails.
    pub fn workspace(self) -> Result<Handle> {
        let (client, _real) = (self.operands.client, RealRun::new());
        let (operands, _) = self.operands.bind()?;
        let mut workspace = self.schedule.allocate(client);
        workspace.iter().try_for_each(|buffer| expect_allocated(client, buffer))?;
        self.schedule.run_in(client, &operands, &workspace);
        expect_written(client, &workspace).map(|()| workspace.swap_remove(0))
    }

    /// Launches a call, and returns all its new tensors.
    pub fn run(self) -> Result<Vec<TensorHandle>> {
        reserve_queue(self.operands.client, self.schedule.tasks() + 1);
        let (client, (operands, new)) = (self.operands.client, self.operands.bind()?);
        // Every trial would fail on an operand that the device had no room for.
        match self.tuner.filter(|_| expect_written(client, &operands).is_ok()) {
            Some(tuner) => tuner(&|schedule| schedule.run(client, &operands)),
            None => {
                let workspace = self.schedule.allocate(client);
                let fresh = Vec::from_iter(new.iter().map(|tensor| &tensor.handle));
                if can_launch(client, &fresh, &workspace)? {
                    self.schedule.run_in(client, &operands, &workspace);
                }
            }
        }
        Ok(new)
    }
}
