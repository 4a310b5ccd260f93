//! A headless Chromium that shows one page.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::driver::{is_root, quietly};

const PROGRAMS: [&str; 4] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

/// WebGPU on whatever adapter there is, and no traffic but the page's.
const FLAGS: [&str; 8] = [
    "--headless",
    "--enable-unsafe-webgpu",
    "--enable-unsafe-swiftshader",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
];

pub fn find() -> Result<&'static str> {
    let found =
        PROGRAMS.into_iter().find(|program| quietly(Command::new(program).arg("--version")));
    found.context("this needs Chromium or Chrome. On Debian:\n    sudo apt-get install chromium")
}

/// It is closed when this is dropped.
pub struct Chromium {
    process: Child,
    profile: TempDir,
}

impl Chromium {
    pub fn open(program: &str, url: &str) -> Result<Self> {
        let profile = tempfile::tempdir()?;
        let process = Command::new(program)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            // It refuses to start as root with its sandbox.
            .args(is_root().then_some("--no-sandbox"))
            .arg(url)
            // It leaves a `dconf` folder there, and Cargo's setting may make that the checkout.
            .env("XDG_RUNTIME_DIR", profile.path())
            .stdout(Stdio::null())
            .stderr(File::create(profile.path().join("log"))?)
            .spawn()
            .with_context(|| format!("cannot start `{program}`"))?;
        Ok(Self { process, profile })
    }

    pub fn expect_running(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        bail!(
            "Chromium ended ({status}):\n{}",
            fs::read_to_string(self.profile.path().join("log"))?
        )
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
