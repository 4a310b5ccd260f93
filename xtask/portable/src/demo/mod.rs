//! The demo: one use of each operator family on a picture, checked against its reference and timed.

mod picture;
mod steps;

use std::time::Duration;

use anyhow::{Result, anyhow};
use conv_core::{
    Plan,
    tensor::{self, TensorHandle},
};
use cubecl::prelude::Client;
use image::{Rgb, Rgb32FImage};
use testkit::{Dtype, Values};
use web_time::Instant;

pub use self::{
    picture::{SIDE, draw},
    steps::STEPS,
};

const TIMED_CALLS: u32 = 5;

/// Prepares a step for a picture.
pub type Prepare = fn(&Client, &Rgb32FImage) -> Result<Step>;

type Call = Box<dyn Fn(&Client) -> conv_core::Result<TensorHandle>>;

/// An operation whose operands are on the device.
pub struct Step {
    plan: Plan,
    call: Call,
    expected: Values,
    /// How a channel, row and column of the panel follow from the result.
    show: fn(&Values, [usize; 3]) -> f64,
}

/// What a step that matched its reference has to show.
pub struct Report {
    pub panel: Rgb32FImage,
    pub plan: Plan,
    /// The mean of a few calls after the first, which compiles.
    pub time: Duration,
}

impl Step {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let mut output = (self.call)(client)?;
        let found = tensor::download_async::<f32>(client, &output).await?;
        let found = found.into_iter().map(f64::from).collect();
        let found = Values::from_shape_vec(&output.shape()[..], found)?;
        // An f32 coordinate is off by up to 3e-5 of a pixel at this width, on slopes of up to 1.
        testkit::compare(&self.expected, &found, Dtype::F32, 1e-4)
            .map_err(|failure| anyhow!(failure))?;

        let start = Instant::now();
        for _ in 0..TIMED_CALLS {
            output = (self.call)(client)?;
        }
        client.sync_buffers([&output.handle]).await?;
        let time = start.elapsed() / TIMED_CALLS;

        let panel = Rgb32FImage::from_fn(SIDE as u32, SIDE as u32, |column, row| {
            let show = |channel| (self.show)(&found, [channel, row as usize, column as usize]);
            Rgb([0, 1, 2].map(|channel| show(channel) as f32))
        });
        Ok(Report { panel, plan: self.plan, time })
    }
}
