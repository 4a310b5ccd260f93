//! What `bench` and a peer's program say to each other.
//!
//! The program writes the line `reply` once it is ready. For each line that names a folder, it
//! reads `task.json` and a file of raw values for each operand, and writes a file for each result:
//! f32 in logical order. It then writes `reply`, a space, and a [`Reply`] on one line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const TASK_FILE: &str = "task.json";
pub const REPLY: &str = "reply";

#[derive(Serialize, Deserialize)]
pub struct Task {
    /// As in a layer list.
    pub options: serde_json::Value,
    /// `forward` or `backward`.
    pub pass: String,
    /// Whether our side runs on a GPU.
    pub hardware: bool,
    /// Whether to go through `torch.compile`.
    pub compiled: bool,
    /// Whether f32 operands may be rounded to TF32.
    pub tf32: bool,
    /// The copies of the operands that calls take in turn.
    pub sets: usize,
    pub operands: BTreeMap<String, Stored>,
    pub results: Vec<String>,
}

/// A packed tensor.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub dtype: String,
    /// In the order of memory.
    pub shape: Vec<usize>,
    /// Whether the last of those axes is the logical axis 1.
    pub channels_last: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Timed {
        micros: f64,
        first_micros: f64,
        /// Of calls that are replayed from a graph.
        device_micros: Option<f64>,
    },
    /// The operator that the peer does not have.
    Lacks(String),
}
