//! Running Cargo and other programs.

use std::{
    convert::Infallible,
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use testkit::Runtime;

/// Set for a rerun, so that a build that still lacks the runtime cannot rerun forever.
const RERUN_VARIABLE: &str = "CUBECONV_RERUN";

/// The workspace's root.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// A Cargo subcommand on this workspace, from any current folder.
pub fn cargo(subcommand: &str) -> Command {
    cargo_in(root(), subcommand)
}

/// The same on the project in another folder.
pub fn cargo_in(project: &Path, subcommand: &str) -> Command {
    run_by(&env::var_os("CARGO").unwrap_or("cargo".into()), project, subcommand)
}

/// The same with another Cargo than the one that started this program.
pub fn run_by(program: &OsStr, project: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(subcommand).arg("--manifest-path").arg(project.join("Cargo.toml"));
    // `cargo run` sets these for us, and build scripts that watch them would rerun on every switch.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end, and fails if it does.
pub fn succeed(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

fn xtask_for(subcommand: &str, runtime: Runtime) -> Command {
    let mut command = cargo(subcommand);
    command.args(["--package", "xtask"]);
    if !runtime.is_wgpu() {
        command.args(["--features", runtime.name()]);
    }
    command
}

/// Runs this command line again in a build that links `runtime`, and exits as it does.
pub fn rerun_with(runtime: Runtime) -> Result<Infallible> {
    ensure!(env::var_os(RERUN_VARIABLE).is_none(), "this build lacks the `{runtime}` runtime");
    let mut command = xtask_for("run", runtime);
    let status = command.env(RERUN_VARIABLE, "1").arg("--").args(env::args_os().skip(1)).status();
    let status = status.with_context(|| {
        format!("this build lacks the `{runtime}` runtime, and Cargo cannot be started")
    })?;
    std::process::exit(status.code().unwrap_or(1))
}

/// Builds the binary (`--bin`) or test (`--test`) of this crate called `name`, and returns its path.
pub fn build(kind: &str, name: &str, runtime: Runtime) -> Result<PathBuf> {
    executable(xtask_for("build", runtime), kind, name, runtime)
}

/// Builds Burn's side of `bench --peer burn`, which no other command compiles.
pub fn build_burn_peer(runtime: Runtime) -> Result<PathBuf> {
    let mut command = xtask_for("build", runtime);
    command.args(["--features", "burn-peer"]);
    executable(command, "--bin", "burn-peer", runtime)
}

/// The same for `bench --peer flex`. That backend's kernels are Rust, so they are built as for a release.
pub fn build_flex_peer() -> Result<PathBuf> {
    let runtime = Runtime::default();
    let mut command = xtask_for("build", runtime);
    command.args(["--features", "flex-peer"]);
    for package in ["burn-flex", "gemm", "gemm-common", "gemm-f16", "gemm-f32"] {
        command.args(["--config", &format!("profile.dev.package.{package}.opt-level=3")]);
    }
    executable(command, "--bin", "burn-peer", runtime)
}

fn executable(mut command: Command, kind: &str, name: &str, runtime: Runtime) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
        target: Target,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
    }

    command.args([kind, name, "--message-format", "json-render-diagnostics"]);
    let output = command.stderr(Stdio::inherit()).output().context("cannot start Cargo")?;
    ensure!(output.status.success(), "`{name}` did not build for {runtime}");
    let mut artifacts = output
        .stdout
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let artifact = artifacts.find(|artifact| artifact.target.name == name);
    Ok(artifact.with_context(|| format!("Cargo did not say where `{name}` is"))?.executable)
}
