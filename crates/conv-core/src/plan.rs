//! What a call would do, for people to read.

use std::fmt;

use crate::Variant;

/// The kernel that a call would run, its launches, and the temporary memory that it would take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(crate) variant: Variant,
    pub(crate) launches: Vec<Launch>,
    pub(crate) workspace: usize,
}

impl Plan {
    /// The kernel.
    pub fn variant(&self) -> Variant {
        self.variant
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
        write!(formatter, "{} bytes of workspace", self.workspace)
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
        write!(formatter, "{} ({} cubes of {} units)", self.job, self.cubes, self.units)
    }
}
