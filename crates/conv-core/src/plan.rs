//! What a call would do, for people to read and for compiling ahead.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use cubecl::prelude::Client;

use crate::{
    Error, Operand, Result, Variant,
    internal::{Device, Schedule, expect_within, expect_written},
};

/// The kernel that a call would run, its launches, and the temporary memory that it would take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    variant: Variant,
    launches: Vec<Launch>,
    workspace: usize,
    remark: Option<&'static str>,
    rehearsal: Rehearsal,
}

/// A schedule, and the bytes of each of its operands. It has no part in how plans compare or print.
#[derive(Clone)]
struct Rehearsal(Arc<AssertUnwindSafe<Arc<Schedule>>>, Vec<usize>);

impl PartialEq for Rehearsal {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Rehearsal {}

impl fmt::Debug for Rehearsal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}

impl Plan {
    #[doc(hidden)]
    pub fn new(schedule: Arc<Schedule>, operand_bytes: Vec<usize>) -> Self {
        Self {
            variant: schedule.variant,
            launches: schedule.launches(),
            workspace: schedule.workspace_bytes(),
            remark: schedule.remark,
            rehearsal: Rehearsal(Arc::new(AssertUnwindSafe(schedule)), operand_bytes),
        }
    }

    /// Compiles the plan's kernels now, so that the call itself does not pause for that.
    ///
    /// A plan for [placeholders](crate::tensor::placeholder) needs nothing but shapes. The launches
    /// run once, on temporary memory as large as the operands, and this waits for them.
    ///
    /// # Errors
    ///
    /// If the plan was made for another device, if an operand would not fit it, or if a launch fails.
    pub fn compile(&self, client: &Client) -> Result<()> {
        let Rehearsal(schedule, operand_bytes) = &self.rehearsal;
        if !std::ptr::eq(schedule.device, Device::of(client)) {
            return Err(Error::ForeignDevice { operand: Operand::Input });
        }
        let allocate = |&bytes: &usize| {
            expect_within("bytes in one buffer", bytes, schedule.device.memory.max_page_size)?;
            // One-byte indices can be bound as words, and not every runtime can allocate nothing.
            Ok(client.empty(bytes.max(1).next_multiple_of(4)))
        };
        // No kernel's accesses depend on its values for staying in bounds.
        let operands = operand_bytes.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        schedule.run(client, &operands);
        cubecl::future::block_on(client.sync()).map_err(Error::device)?;
        expect_written(client, &operands)
    }

    /// The kernel.
    pub fn variant(&self) -> Variant {
        self.variant
    }

    /// A GEMM's rows, columns and part of K in each step, at whose edges the tests draw their sizes.
    #[doc(hidden)]
    pub fn tile(&self) -> Option<[usize; 3]> {
        self.rehearsal.0.tile
    }

    /// The launches in order, any repacking of an operand among them. An empty batch has none.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// Temporary device memory, in bytes.
    pub fn workspace(&self) -> usize {
        self.workspace
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: ", self.variant)?;
        for launch in &self.launches {
            write!(formatter, "{launch}; ")?;
        }
        write!(formatter, "{} of workspace", counted(self.workspace, "byte"))?;
        self.remark.map_or(Ok(()), |remark| write!(formatter, "; {remark}"))
    }
}

/// One kernel launch of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub(crate) job: String,
    pub(crate) cubes: usize,
    pub(crate) units: usize,
}

impl Launch {
    /// What it does, in words meant for people.
    pub fn job(&self) -> &str {
        &self.job
    }

    /// How many cubes have work.
    pub fn cubes(&self) -> usize {
        self.cubes
    }

    /// The units in each cube.
    pub fn units(&self) -> usize {
        self.units
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cubes, units) = (counted(self.cubes, "cube"), counted(self.units, "unit"));
        write!(formatter, "{} ({cubes} of {units})", self.job)
    }
}

/// A count with its noun, as in "1 cube" and "2 cubes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
