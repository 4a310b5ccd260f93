//! Timing the whole network beside eager PyTorch.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

const SCRIPT: &str = include_str!("compare.py");
/// The sides take turns, so that a machine whose speed drifts is fair to both.
const ROUNDS: usize = 7;
const RUNS: usize = 5;
/// Long enough for the other side's idle threads to stop spinning.
const PAUSE: Duration = Duration::from_millis(300);

/// `saved` holds our input and logits, and `run` times one pass of ours in milliseconds.
pub fn against_pytorch(
    python: &Path,
    model: &Path,
    saved: &[u8],
    run: impl Fn() -> Result<f64>,
) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, saved)?;
    let mut command = Command::new(python);
    command.args(["-c", SCRIPT]).arg(model).arg(file.path()).arg("--race");
    let peer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut peer = peer.with_context(|| format!("cannot start {}", python.display()))?;
    let (mut requests, replies) =
        peer.stdin.take().zip(peer.stdout.take()).context("PyTorch has no pipes")?;
    let mut replies = BufReader::new(replies).lines();
    let mut reply = || {
        Ok::<_, anyhow::Error>(
            replies.next().context("PyTorch's side stopped; its own message is above")??,
        )
    };
    println!("\n{}\n{}", reply()?, reply()?);
    ensure!(reply()? == "ready", "PyTorch's side did not get ready");

    let sides = ["CubeConv", "PyTorch, channels-last", "PyTorch, channels-first"];
    let mut times = sides.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (side, times) in times.iter_mut().enumerate() {
            thread::sleep(PAUSE);
            for _ in 0..RUNS {
                if side == 0 {
                    times.push(run()?);
                } else {
                    writeln!(requests, "{}", side - 1)?;
                    times.push(reply()?.parse()?);
                }
            }
        }
    }
    drop(requests);
    ensure!(peer.wait()?.success(), "PyTorch's side failed");
    println!("\nThe whole network, as the median of {} runs:", ROUNDS * RUNS);
    for (side, mut times) in sides.into_iter().zip(times) {
        times.sort_by(f64::total_cmp);
        println!("{side:24} {:9.1} ms", times[times.len() / 2]);
    }
    Ok(())
}
