//! Trains a 3D U-Net to segment balls and boxes in noisy volumes.

#[path = "../common/mod.rs"]
mod common;
mod network;
mod segmentation;

use std::path::PathBuf;

use anyhow::Result;
use burn::tensor::Device;
use clap::Parser;

use self::common::{Schedule, write_slices};

const SMALL: Schedule = Schedule { edge: 16, width: 8, batch: 4, steps: 200, learning_rate: 1e-2 };
const REALISTIC: Schedule =
    Schedule { edge: 96, width: 32, batch: 2, steps: 2000, learning_rate: 1e-3 };

#[derive(Parser)]
#[command(about = "Trains a 3D U-Net to segment balls and boxes in noisy volumes")]
struct Args {
    /// Volumes of 96³ and 32 channels, for a GPU
    #[arg(long)]
    realistic: bool,
    /// Steps of training, in place of the size's own number
    #[arg(long)]
    steps: Option<usize>,
    /// The PNG to write: rows of inputs, true masks and predictions
    #[arg(long, value_name = "FILE", default_value = "target/unet.png")]
    out: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let size = if args.realistic { REALISTIC } else { SMALL };
    let schedule = Schedule { steps: args.steps.unwrap_or(size.steps), ..size };

    let result = segmentation::learn(&Device::default(), schedule)?;
    println!(
        "Dice on {} unseen volumes: {:.3}",
        result.scans.len(),
        result.dice(&result.predictions)
    );
    println!("Dice of a plain threshold: {:.3}", result.dice(&result.scans));
    write_slices(&args.out, &[&result.scans, &result.masks, &result.predictions])?;
    println!("Wrote {}", args.out.display());
    Ok(())
}
