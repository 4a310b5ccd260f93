//! Trains a network in the manner of VoxelMorph to register pairs of volumes.

#[path = "../common/mod.rs"]
mod common;
mod network;
mod registration;

use std::path::PathBuf;

use anyhow::Result;
use burn::tensor::Device;
use clap::Parser;

use self::common::{Schedule, write_slices};

const SMALL: Schedule = Schedule { edge: 16, width: 16, batch: 2, steps: 500, learning_rate: 5e-3 };
const REALISTIC: Schedule =
    Schedule { edge: 96, width: 32, batch: 2, steps: 4000, learning_rate: 1e-3 };

#[derive(Parser)]
#[command(about = "Trains a network to register pairs of volumes")]
struct Args {
    /// Volumes of 96³ and 32 channels, for a GPU
    #[arg(long)]
    realistic: bool,
    /// Steps of training, in place of the size's own number
    #[arg(long)]
    steps: Option<usize>,
    /// The PNG to write: rows of moving, fixed and moved volumes, then the error before and after
    #[arg(long, value_name = "FILE", default_value = "target/voxelmorph.png")]
    out: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let size = if args.realistic { REALISTIC } else { SMALL };
    let schedule = Schedule { steps: args.steps.unwrap_or(size.steps), ..size };

    let [moving, fixed, moved] = registration::learn(&Device::default(), schedule)?;
    let [before, after] =
        [&moving, &moved].map(|volumes| volumes.zip(&fixed, |a, b| (a - b).abs()));
    println!(
        "Mean absolute error on {} unseen pairs: {:.4} before, {:.4} after",
        fixed.len(),
        before.mean(),
        after.mean()
    );
    write_slices(&args.out, &[&moving, &fixed, &moved, &before, &after])?;
    println!("Wrote {}", args.out.display());
    Ok(())
}
