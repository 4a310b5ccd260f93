//! The method behind every steady time, ours and Burn's.

use std::time::Duration;

use anyhow::Result;

/// The median over five batches of calls, each long enough to hide the wait at its end.
///
/// `time` queues a number of calls, at most `most`, and waits until the device has finished them.
pub fn steady_micros(most: u32, mut time: impl FnMut(u32) -> Result<Duration>) -> Result<f64> {
    let count = ((0.05 / time(1)?.as_secs_f64()) as u32).clamp(1, most);
    let mut batches = (0..5).map(|_| time(count)).collect::<Result<Vec<_>>>()?;
    batches.sort();
    Ok(batches[2].as_secs_f64() * 1e6 / f64::from(count))
}
