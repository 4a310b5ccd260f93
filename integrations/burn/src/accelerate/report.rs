//! What has been taken over, and what was left to Burn.
#![cfg_attr(
    not(feature = "fusion"),
    allow(dead_code, reason = "nothing is recorded without fusion")
)]

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Mutex, PoisonError},
};

/// Counts of Burn's operations since the program began, by the names of Burn's functions, such as
/// `conv2d` and `conv2d_weight_backward`. It prints as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub(super) taken: BTreeMap<&'static str, usize>,
    pub(super) left: BTreeMap<(&'static str, String), usize>,
    pub(super) fused: usize,
    pub(super) packings: usize,
    pub(super) packed_bytes: usize,
}

static REPORT: Mutex<Report> = Mutex::new(Report {
    taken: BTreeMap::new(),
    left: BTreeMap::new(),
    fused: 0,
    packings: 0,
    packed_bytes: 0,
});

/// What [`accelerate`](crate::accelerate()) has done so far.
///
/// Burn runs operations lazily, so read a result or call `Device::sync` first.
pub fn report() -> Report {
    record(|report| report.clone())
}

pub(super) fn record<T>(change: impl FnOnce(&mut Report) -> T) -> T {
    change(&mut REPORT.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Report {
    /// Each operation that has run on CubeConv's kernels, and how often.
    pub fn taken(&self) -> impl Iterator<Item = (&str, usize)> {
        self.taken.iter().map(|(&operation, &calls)| (operation, calls))
    }

    /// Each operation that was left to Burn's kernel, the reason, and how often.
    pub fn left(&self) -> impl Iterator<Item = (&str, &str, usize)> {
        self.left.iter().map(|((operation, reason), &calls)| (*operation, &reason[..], calls))
    }

    /// How many batch norms, additions and activations were fused into the convolution or matmul before them.
    pub fn fused(&self) -> usize {
        self.fused
    }

    /// How many times a weight was packed to be kept.
    pub fn packings(&self) -> usize {
        self.packings
    }

    /// The device memory that those packed weights hold now.
    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (operation, calls) in self.taken() {
            writeln!(formatter, "{operation:34}{calls:>8} taken over")?;
        }
        for (operation, reason, calls) in self.left() {
            writeln!(formatter, "{operation:34}{calls:>8} left to Burn: {reason}")?;
        }
        writeln!(formatter, "{:34}{:>8} fused", "norms, additions and activations", self.fused)?;
        write!(
            formatter,
            "{:34}{:>8} packed, holding {} bytes",
            "weights", self.packings, self.packed_bytes
        )
    }
}
