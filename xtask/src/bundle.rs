//! The `bundle` command: a folder that tests and benchmarks on a machine without Rust or a network.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use testkit::Runtime;

use crate::{
    cargo::{self, succeed},
    files,
};

const SCRIPT: &str = include_str!("../bundle.sh");
const ARCHIVE: &str = "programs.tar.xz";
const LARGEST: u64 = 50 << 20;

/// The loaders that a GPU's Vulkan driver needs, which a bare compute image may lack.
const LOADERS: [&str; 7] = [
    "libvulkan.so.1",
    "libEGL.so.1",
    "libGLdispatch.so.0",
    "libGLX.so.0",
    "libGL.so.1",
    "libOpenGL.so.0",
    "libGLESv2.so.2",
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write
    #[arg(long, value_name = "FOLDER", default_value = "target/bundle")]
    out: PathBuf,
}

pub fn build(args: &Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "a bundle is built on Linux, for Linux");
    let staging = tempfile::tempdir()?;
    for (kind, name) in [("--bin", "xtask"), ("--test", "suites")] {
        let program = cargo::build(kind, name, Runtime::CudaCpp)?;
        succeed(Command::new("strip").arg("-o").arg(staging.path().join(name)).arg(program))?;
    }
    copy_loaders(&staging.path().join("loaders"))?;

    eprintln!("Compressing the programs");
    let archive = tempfile::NamedTempFile::new()?;
    succeed(
        Command::new("tar")
            .env("XZ_OPT", "-T0 -3")
            .arg("-cJf")
            .arg(archive.path())
            .arg("-C")
            .arg(staging.path())
            .arg("."),
    )?;
    let archive = files::read(archive.path())?;
    let size = (archive.len() + SCRIPT.len()) as u64;
    ensure!(
        size < LARGEST,
        "the bundle would take {} MiB; the limit is {}",
        size >> 20,
        LARGEST >> 20
    );

    files::write(&args.out.join(ARCHIVE), &archive)?;
    let script = args.out.join("run.sh");
    files::write(&script, SCRIPT.as_bytes())?;
    println!(
        "{} MiB in {}. On the GPU machine: bash {} RESULTS",
        size.div_ceil(1 << 20),
        args.out.display(),
        script.display()
    );
    Ok(())
}

fn copy_loaders(folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let listing = Command::new("/sbin/ldconfig")
        .arg("-p")
        .output()
        .context("cannot list this machine's libraries")?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    for name in LOADERS {
        let mut paths =
            listing.lines().filter_map(|line| Some(Path::new(line.split_once(" => ")?.1)));
        match paths.find(|path| path.ends_with(name)) {
            Some(path) => drop(fs::copy(path, folder.join(name))?),
            None => eprintln!(
                "This machine has no {name} to pack. Vulkan may need the GPU machine's own."
            ),
        }
    }
    Ok(())
}
