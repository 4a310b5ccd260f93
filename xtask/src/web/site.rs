//! Building the page: its WebAssembly, the JavaScript that binds it, and its own files.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo::{self, root, succeed};

const TARGET: &str = "wasm32-unknown-unknown";
/// Names a folder with the `cargo` and `rustc` to use, for a machine whose own Rust lacks the target.
const RUST_VARIABLE: &str = "CUBECONV_WASM_RUST";

/// Returns the folder to serve.
pub fn build() -> Result<PathBuf> {
    expect_tools()?;
    let mut command = cargo::run_by(rust_program("cargo").as_os_str(), root(), "build");
    command.env("RUSTC", rust_program("rustc"));
    succeed(command.args(["--package", "cubeconv-web", "--profile", "web", "--target", TARGET]))?;

    let metadata = output(cargo::cargo("metadata").args(["--no-deps", "--format-version", "1"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let target = Path::new(metadata["target_directory"].as_str().context("Cargo names no target")?);
    let (module, site) = (target.join(TARGET).join("web/cubeconv_web.wasm"), target.join("site"));
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if modified(&site.join("cubeconv_web_bg.wasm")) < modified(&module) {
        let mut command = Command::new("wasm-bindgen");
        succeed(
            command
                .args(["--target", "web", "--no-typescript", "--remove-name-section", "--out-dir"])
                .args([&site, &module]),
        )?;
    }
    for file in fs::read_dir(root().join("integrations/web/page"))? {
        let file = file?;
        fs::copy(file.path(), site.join(file.file_name()))?;
    }
    Ok(site)
}

/// Names everything that is missing at once.
fn expect_tools() -> Result<()> {
    let mut missing = Vec::new();
    let mut rustc = Command::new(rust_program("rustc"));
    let library = output(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(&library).is_dir() {
        missing.push(format!("Rust's WebAssembly target:\n    rustup target add {TARGET}"));
    }
    // The program and the crate must be of one version.
    let package = output(cargo::cargo("pkgid").arg("wasm-bindgen"))?;
    let version = package.rsplit('@').next().unwrap_or_default();
    let installed = output(Command::new("wasm-bindgen").arg("--version"));
    if !installed.is_ok_and(|installed| installed.ends_with(version)) {
        missing.push(format!(
            "wasm-bindgen {version}:\n    cargo install wasm-bindgen-cli --version {version}"
        ));
    }
    ensure!(missing.is_empty(), "the page needs {}", missing.join("\nand "));
    Ok(())
}

fn rust_program(name: &str) -> PathBuf {
    env::var_os(RUST_VARIABLE).map_or_else(|| name.into(), |folder| Path::new(&folder).join(name))
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start `{program}`"))?;
    ensure!(
        output.status.success(),
        "`{program}` failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
