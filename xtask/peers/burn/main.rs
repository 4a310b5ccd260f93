//! Times layers through Burn's tensor API, with fusion and autotune, for `bench --peer burn` and `flex`.

mod layers;
mod operands;
#[path = "../../src/bench/steady.rs"]
mod steady;
#[path = "../../src/bench/peer/task.rs"]
mod task;
mod timing;

use std::{env, fs, io, panic, path::Path, process};

use anyhow::{Context, Result, bail};
use burn::tensor::Device;
#[cfg(feature = "burn-peer")]
use burn::tensor::DeviceKind;

use self::{
    layers::Lacks,
    task::{REPLY, Reply, TASK_FILE, Task},
};

fn main() -> Result<()> {
    let device = open(&env::args().nth(1).context("usage: burn-peer RUNTIME")?)?;
    // The tuner catches the panics of kernels that cannot run. Any other ends the program, and
    // its last line is what `bench` reports.
    panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or_default();
        eprintln!("it panicked: {}", Vec::from_iter(message.split_whitespace()).join(" "));
    }));
    println!("{REPLY}");
    for folder in io::stdin().lines() {
        let reply = run(Path::new(&folder?), &device).unwrap_or_else(|error| {
            eprintln!("{}", format!("{error:#}").replace('\n', " "));
            process::exit(1)
        });
        println!("{REPLY} {}", serde_json::to_string(&reply)?);
        device.memory_cleanup();
    }
    Ok(())
}

fn open(runtime: &str) -> Result<Device> {
    Ok(match runtime {
        "flex" => Device::flex(),
        #[cfg(feature = "burn-peer")]
        "vulkan" => Device::vulkan(DeviceKind::DefaultDevice),
        // Elsewhere this build of Burn would compile to SPIR-V, and we to WGSL.
        #[cfg(feature = "burn-peer")]
        "wgpu" if cfg!(target_os = "macos") => Device::wgpu(DeviceKind::DefaultDevice),
        #[cfg(feature = "cuda")]
        "cuda" | "cuda-cpp" => Device::cuda(0),
        #[cfg(feature = "cpu")]
        "cpu" => Device::cpu(),
        _ => bail!("this build of Burn cannot be held to the `{runtime}` runtime"),
    })
}

fn run(folder: &Path, device: &Device) -> Result<Reply> {
    let task: Task = serde_json::from_slice(&fs::read(folder.join(TASK_FILE))?)?;
    layers::race(&task, folder, device)
        .or_else(|error| error.downcast().map(|Lacks(what)| Reply::Lacks(what)))
}
