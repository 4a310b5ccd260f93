//! Copying an image to the layout that a GPU's fastest loads need, in a launch before the GEMM.

use crate::{
    Result,
    internal::{CHANNEL, Copying, Layout, Schedule, copy, saturating_product},
};

/// The copy's two trips through memory take as long as about this many products on tensor cores.
const LEAST_USES: usize = 512;

/// Whether a copy pays for an image whose every element takes part in this many products.
pub fn pays(uses: usize) -> bool {
    uses >= LEAST_USES
}

/// A copy in which each position's channels are neighbours, and start at a multiple of 16 bytes.
pub fn channels_last(schedule: &mut Schedule, name: &str, image: Layout) -> Result<Layout> {
    let mut shape = image.shape;
    shape[CHANNEL] = aligned(shape[CHANNEL], &image);
    let whole = schedule.workspace(Layout::packed(shape, CHANNEL, image.dtype))?;
    let staged = whole.with_axes(&image.shape, &whole.strides);
    copy(schedule, &format!("copy the {name} channels-last"), [&image, &staged], Copying::Fastest)?;
    Ok(staged)
}

/// A copy as one image of one row, which has the positions of the whole batch.
pub fn channel_rows(schedule: &mut Schedule, name: &str, image: Layout) -> Result<Layout> {
    let [batch, channels, depth, height, width] = image.shape;
    let length = saturating_product([batch, depth, height, width]);
    let pitch = aligned(length, &image);
    let whole = schedule.workspace(Layout::row(channels.saturating_mul(pitch), image.dtype))?;
    let strides = [depth * height * width, pitch, height * width, width, 1];
    let (job, staged) =
        (format!("copy the {name} by channel"), whole.with_axes(&image.shape, &strides));
    copy(schedule, &job, [&image, &staged], Copying::Fastest)?;
    Ok(whole.with_axes(&[1, channels, length], &[0, pitch, 1]))
}

fn aligned(count: usize, image: &Layout) -> usize {
    let run = 16 / image.dtype.size();
    count.div_ceil(run).saturating_mul(run)
}
