//! A result row, as JSON and as a line of the table, and the mean over many.

use std::fmt;

use serde::Serialize;

use super::peer::{Miss, Race, Timed};
use crate::bench::Pass;

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub class: String,
    pub pass: Pass,
    pub variant: String,
    pub micros: f64,
    /// On a GPU, the same without the host's work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_micros: Option<f64>,
    pub floor_micros: f64,
    /// With any compilation and tuning.
    pub first_micros: f64,
    /// What the host takes to check and plan a call, as the mean over the pass's calls.
    pub host_micros: f64,
    /// The most that any of the pass's calls takes.
    pub workspace_bytes: usize,
    pub scaled: bool,
    pub device: String,
    #[serde(flatten)]
    pub peer: Option<PeerColumns>,
}

#[derive(Serialize)]
pub struct PeerColumns {
    peer: &'static str,
    peer_micros: Option<f64>,
    peer_first_micros: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_device_micros: Option<f64>,
    /// Why there is no time.
    peer_note: Option<String>,
    #[serde(flatten)]
    compiled: Option<CompiledColumns>,
}

#[derive(Serialize)]
struct CompiledColumns {
    peer_compiled_micros: Option<f64>,
    peer_compiled_note: Option<String>,
}

impl From<Race> for PeerColumns {
    fn from(Race { name, eager, compiled }: Race) -> Self {
        let micros =
            |outcome: &Result<Timed, Miss>| outcome.as_ref().ok().map(|timed| timed.micros);
        let note = |outcome: &Result<Timed, Miss>| outcome.as_ref().err().map(Miss::to_string);
        Self {
            peer: name,
            peer_micros: micros(&eager),
            peer_first_micros: eager.as_ref().ok().map(|timed| timed.first_micros),
            peer_device_micros: eager.as_ref().ok().and_then(|timed| timed.device_micros),
            peer_note: note(&eager),
            compiled: compiled.map(|outcome| CompiledColumns {
                peer_compiled_micros: micros(&outcome),
                peer_compiled_note: note(&outcome),
            }),
        }
    }
}

impl Row {
    pub fn header() -> String {
        format!(
            "{:35} {:22} {:>10} {:>10} {:>8} {:>7} {:>8}",
            "layer and pass", "variant", "µs", "floor µs", "first ms", "host µs", "work KiB"
        )
    }

    /// How many times as fast as the peer we are.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.peer.as_ref()?.peer_micros? / self.micros)
    }

    pub fn device_ratio(&self) -> Option<f64> {
        Some(self.peer.as_ref()?.peer_device_micros? / self.device_micros?)
    }

    pub fn compiled_ratio(&self) -> Option<f64> {
        Some(self.peer.as_ref()?.compiled.as_ref()?.peer_compiled_micros? / self.micros)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, pass, variant, micros, floor_micros, host_micros, .. } = self;
        let (first, workspace) = (self.first_micros / 1e3, self.workspace_bytes.div_ceil(1024));
        write!(formatter, "{name:26} {pass:8} {variant:22} {micros:10.1} {floor_micros:10.1}")?;
        write!(formatter, " {first:8.0} {host_micros:7.1} {workspace:8}")?;
        formatter.write_str(if self.scaled { "  scaled" } else { "        " })?;
        if let Some(time) = self.device_micros {
            write!(formatter, "  on device {time:.1} µs")?;
        }
        if let Some(ratio) = self.device_ratio() {
            write!(formatter, ", {ratio:.2}x")?;
        }
        let mut outcome = |label, time: Option<f64>, note: &Option<String>| match time {
            Some(time) => write!(formatter, "  {label} {time:.1} µs, {:.2}x", time / micros),
            None => write!(formatter, "  {label} {}", note.as_deref().unwrap_or_default()),
        };
        let Some(peer) = &self.peer else { return Ok(()) };
        outcome("peer", peer.peer_micros, &peer.peer_note)?;
        peer.compiled.iter().try_for_each(|compiled| {
            outcome("compiled", compiled.peer_compiled_micros, &compiled.peer_compiled_note)
        })
    }
}

/// The geometric mean of some ratios, and the least of them.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub mean: f64,
    pub least: f64,
    pub rows: usize,
}

impl Summary {
    pub fn of(ratios: impl IntoIterator<Item = f64>) -> Option<Self> {
        let ratios = Vec::from_iter(ratios);
        let least = ratios.iter().copied().reduce(f64::min)?;
        let logarithms: f64 = ratios.iter().map(|ratio| ratio.log2()).sum();
        Some(Self { mean: (logarithms / ratios.len() as f64).exp2(), least, rows: ratios.len() })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mean, least, rows } = self;
        write!(
            formatter,
            "{mean:.2}x as the geometric mean of {rows} rows, {least:.2}x at the least"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(eager: Result<Timed, Miss>) -> Row {
        Row {
            name: "layer".into(),
            class: "wide".into(),
            pass: Pass::Forward,
            variant: "scalar".into(),
            micros: 2.0,
            device_micros: Some(1.0),
            floor_micros: 1.0,
            first_micros: 9.0,
            host_micros: 0.5,
            workspace_bytes: 0,
            scaled: false,
            device: "device".into(),
            peer: Some(Race { name: "burn", eager, compiled: None }.into()),
        }
    }

    #[test]
    fn a_miss_has_a_note_and_no_part_in_the_mean() {
        let timed = |micros| Ok(Timed { micros, first_micros: 100.0, device_micros: Some(3.0) });
        let rows = [timed(1.0), timed(64.0), Err(Miss::Lacks("a pool".into()))].map(row);
        let summary = Summary::of(rows.iter().filter_map(Row::ratio));
        assert_eq!(summary, Some(Summary { mean: 4.0, least: 0.5, rows: 2 }));

        assert_eq!(rows.each_ref().map(Row::device_ratio), [Some(3.0), Some(3.0), None]);

        let json = serde_json::to_value(&rows).unwrap();
        assert_eq!(json[1]["peer_micros"], 64.0);
        assert!(json[2]["peer_micros"].is_null());
        assert_eq!(json[2]["peer_note"], "lacks a pool");
    }
}
