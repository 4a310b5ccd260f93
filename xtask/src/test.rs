//! The `test` and `test-gpu` commands.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use testkit::{RUNTIME_VARIABLE, Runtime, coverage, describe_device, is_hardware};

use crate::{
    DeviceArgs,
    cargo::{self, cargo, succeed},
    driver, required,
};

/// Most of the tests' time goes to compiling kernels that run once. Mesa need not optimise them, and
/// CubeCL's compiler need not record a backtrace with each error that it handles.
const QUICK_COMPILATION: [(&str, &str); 2] =
    [("GALLIVM_PERF", "nopt"), ("RUST_LIB_BACKTRACE", "0")];

#[derive(clap::Args)]
pub struct GpuArgs {
    /// Runs only the tests whose names contain this
    filter: Option<String>,
    #[command(flatten)]
    device: DeviceArgs,
    /// Fails on a software or simulated device
    #[arg(long)]
    require_hardware: bool,
    /// A test binary that is already built, as in a bundle
    #[arg(long, value_name = "FILE", hide = true)]
    suites: Option<PathBuf>,
}

/// Unit tests, doc examples and Burn's suite, then the op crates' on the default runtime and in WGSL.
pub fn everything() -> Result<()> {
    driver::ensure_vulkan()?;
    let default = Runtime::default();
    let test = |targets: &str| {
        let mut command = cargo("test");
        command
            .args(targets.split(' '))
            .env(RUNTIME_VARIABLE, default.name())
            .envs(QUICK_COMPILATION);
        command
    };
    for targets in [
        "--workspace --exclude cubeconv-burn --lib --bins --examples",
        "--package xtask --package conv-core --package testkit --test suite",
        "--workspace --exclude cubeconv-burn --doc",
    ] {
        succeed(&mut test(targets))?;
    }
    let profile = cargo::root().join("xtask/unoptimised-burn.toml");
    // Burn chooses fusion when it is compiled.
    for targets in
        ["--package cubeconv-burn --features fusion", "--package cubeconv-burn --test suite"]
    {
        succeed(test(targets).arg("--config").arg(&profile))?;
    }
    let mut runtimes = vec![default, Runtime::Wgpu];
    runtimes.dedup();
    runtimes.into_iter().try_for_each(|runtime| {
        let device = DeviceArgs { runtime };
        suites(&GpuArgs { filter: None, device, require_hardware: false, suites: None })
    })
}

pub fn suites(args: &GpuArgs) -> Result<()> {
    let (client, runtime) = (args.device.open()?, args.device.runtime);
    let device = describe_device(&client);
    ensure!(
        is_hardware(&client) || !args.require_hardware,
        "hardware is required, and the device is {device}"
    );
    let binary = match &args.suites {
        Some(binary) => binary.clone(),
        None => cargo::build("--test", "suites", runtime)?,
    };
    let names = test_names(&binary, args.filter.as_deref())?;
    let log = NamedTempFile::new()?;

    // A process for each test, because one client compiles its kernels one at a time.
    let (queue, failed) = (Mutex::new(names.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no worker panics").next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let failures = std::iter::from_fn(next)
                    .filter(|name| !passes(&binary, name, runtime, log.path()));
                let failures: Vec<_> = failures.cloned().collect();
                failed.lock().expect("no worker panics").extend(failures);
            });
        }
    });
    let failed = failed.into_inner().expect("no worker panics");
    println!("\n{} passed, {} failed", names.len() - failed.len(), failed.len());
    let log = std::fs::read_to_string(log.path())?;
    println!("\ndevice: {device}\n{}", coverage::summary(&log));
    ensure!(failed.is_empty(), "these tests failed on {runtime}: {}", failed.join(", "));
    let missing = required::missing(runtime, &client, &log, args.filter.is_none());
    ensure!(missing.is_empty(), "{runtime} must exercise these variants:\n{}", missing.join("\n"));
    Ok(())
}

/// The tests that `filter` selects. Ignored ones fill the device, and run only when asked for by name.
fn test_names(binary: &Path, filter: Option<&str>) -> Result<Vec<String>> {
    let mut names = listed(binary, filter.as_slice())?;
    let ignored = listed(binary, &["--ignored"])?;
    if !names.iter().all(|name| ignored.contains(name)) {
        for name in names.extract_if(.., |name| ignored.contains(name)) {
            println!("NOT run, since it fills the device: {name}");
        }
    }
    ensure!(!names.is_empty(), "no test's name contains `{}`", filter.unwrap_or_default());
    Ok(names)
}

fn listed(binary: &Path, filter: &[&str]) -> Result<Vec<String>> {
    let listing = Command::new(binary).args(["--list", "--format", "terse"]).args(filter).output();
    let listing = listing.with_context(|| format!("cannot start {}", binary.display()))?;
    ensure!(
        listing.status.success(),
        "{} cannot list its tests: {}",
        binary.display(),
        String::from_utf8_lossy(&listing.stderr)
    );
    let listing = String::from_utf8_lossy(&listing.stdout);
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
}

/// Runs one test, and prints its verdict, and its output if it fails.
fn passes(binary: &Path, name: &str, runtime: Runtime, log: &Path) -> bool {
    let start = Instant::now();
    let mut test = Command::new(binary);
    test.args(["--include-ignored", "--exact", name])
        .env(RUNTIME_VARIABLE, runtime.name())
        .env(coverage::LOG_VARIABLE, log)
        .envs(QUICK_COMPILATION);
    let trouble = match test.output() {
        Ok(output) if output.status.success() => None,
        Ok(output) => Some(format!(
            "{}{}",
            output.status,
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        )),
        Err(error) => Some(error.to_string()),
    };
    match &trouble {
        None => println!("ok     {:5.1} s  {name}", start.elapsed().as_secs_f64()),
        Some(trouble) => println!("FAILED {name}\n{trouble}"),
    }
    trouble.is_none()
}
