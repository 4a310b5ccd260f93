//! The `check-install` command: taking each published crate as a new user would.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, builder::PossibleValuesParser};
use serde::Deserialize;
use testkit::Runtime;

use crate::{
    cargo::{self, cargo, cargo_in, succeed},
    driver, files,
};

const OP_CRATES: [&str; 5] =
    ["conv-gemm-args", "conv-transpose", "grid-sample", "im2col", "pool3d"];
const BURN: &str = "cubeconv-burn";
/// The crate that the workspace's own README takes.
const HEADLINE: &str = "conv-transpose";

#[derive(clap::Args)]
pub struct Args {
    /// The crates to take
    #[arg(value_name = "CRATE", default_values = OP_CRATES, value_parser = PossibleValuesParser::new(OP_CRATES.into_iter().chain([BURN])))]
    crates: Vec<String>,
    /// One way in place of both
    #[arg(long, value_enum)]
    from: Option<Source>,
    /// Where the new projects build, which a later run reuses
    #[arg(long, value_name = "FOLDER", default_value = "target/install")]
    target_dir: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Source {
    /// The last commit, by a local URL
    Git,
    /// What `cargo package` makes of the working tree
    Package,
}

pub fn check(args: &Args) -> Result<()> {
    driver::ensure_vulkan()?;
    let target = std::path::absolute(&args.target_dir)?;
    for &source in args.from.as_ref().map_or(Source::value_variants(), std::slice::from_ref) {
        for name in &args.crates {
            let project = Project { folder: tempfile::tempdir()?, target: &target, name };
            project.check(source).with_context(|| format!("`{name}` from {source:?}"))?;
            println!("ok  {name} from {source:?}: it runs alone, and its `cuda` feature compiles");
        }
    }
    Ok(())
}

/// A new project outside the checkout, with no lockfile.
struct Project<'a> {
    folder: tempfile::TempDir,
    target: &'a Path,
    name: &'a str,
}

impl Project<'_> {
    fn check(&self, source: Source) -> Result<()> {
        let (root, name) = (self.folder.path(), self.name);
        let (origin, patches) = match source {
            Source::Git => (
                format!("git = {:?}", format!("file://{}", cargo::root().display())),
                String::new(),
            ),
            Source::Package => (format!("version = {:?}", self.unpack()?), self.patches()),
        };
        // Unoptimised, since only a few values are computed.
        let runtime = format!("features = [\"{}\"]", Runtime::default());
        let mut dependencies = format!("{name} = {{ {origin}, {runtime} }}\n");
        if name == BURN {
            dependencies += &format!("burn = {{ version = \"0.22.1\", {runtime} }}\n");
        }
        let manifest = format!(
            "[package]\nname = \"newcomer\"\nedition = \"2024\"\n\n[workspace]\nexclude = [\"packages\"]\n\n\
             [dependencies]\n{dependencies}\n[profile.dev]\ndebug = false\n\n{patches}"
        );
        files::write(&root.join("Cargo.toml"), manifest.as_bytes())?;
        let readme = match name {
            HEADLINE => cargo::root().join("README.md"),
            BURN => cargo::root().join("integrations/burn/README.md"),
            _ => cargo::root().join("crates").join(name).join("README.md"),
        };
        files::write(&root.join("src/main.rs"), program(&fs::read_to_string(readme)?)?.as_bytes())?;

        succeed(self.cargo("run").arg("--quiet"))?;
        let tree =
            self.cargo("tree").args(["--prefix", "none"]).stderr(Stdio::inherit()).output()?;
        let tree = String::from_utf8(tree.stdout)?;
        let built = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
        let op_crates = Vec::from_iter(OP_CRATES.into_iter().filter(|other| built.contains(other)));
        ensure!(op_crates == self.op_crates(), "it compiles these op crates: {op_crates:?}");
        // Without the variable, CubeCL's build script downloads LLVM, which a check has no use for.
        succeed(
            self.cargo("check")
                .args(["--quiet", "--features", &format!("{name}/cuda")])
                .env("DOCS_RS", "1"),
        )
    }

    fn op_crates(&self) -> Vec<&str> {
        if self.name == BURN { OP_CRATES.into() } else { vec![self.name] }
    }

    /// The crate, and those of the workspace that it depends on.
    fn packages(&self) -> BTreeSet<&str> {
        self.op_crates().into_iter().chain(["conv-core", self.name]).collect()
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo_in(self.folder.path(), subcommand);
        command.env("CARGO_TARGET_DIR", self.target);
        command
    }

    /// Packages the crates, unpacks them into the project, and gives their version.
    fn unpack(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Workspace {
            packages: Vec<Package>,
        }
        #[derive(Deserialize)]
        struct Package {
            name: String,
            version: String,
        }

        let metadata = cargo("metadata").args(["--no-deps", "--format-version", "1"]).output()?;
        let Workspace { packages } = serde_json::from_slice(&metadata.stdout)?;
        let Package { version, .. } = packages
            .into_iter()
            .find(|package| package.name == self.name)
            .context("no such crate")?;
        let mut package = cargo("package");
        package.args(["--quiet", "--no-verify", "--allow-dirty"]);
        package.args(self.packages().into_iter().flat_map(|name| ["--package", name]));
        succeed(package.env("CARGO_TARGET_DIR", self.target))?;
        for name in self.packages() {
            let folder = self.folder.path().join("packages").join(name);
            fs::create_dir_all(&folder)?;
            let archive = self.target.join(format!("package/{name}-{version}.crate"));
            succeed(
                Command::new("tar")
                    .arg("-xzf")
                    .arg(archive)
                    .arg("--strip-components=1")
                    .current_dir(folder),
            )?;
        }
        Ok(version)
    }

    /// The unpacked crates stand in for the registry's.
    fn patches(&self) -> String {
        let patch = |name| format!("{name} = {{ path = \"packages/{name}\" }}\n");
        format!("[patch.crates-io]\n{}", String::from_iter(self.packages().into_iter().map(patch)))
    }
}

/// A README's first example as a program, completed as rustdoc would.
fn program(readme: &str) -> Result<String> {
    let block = readme.split_once("```rust\n").and_then(|(_, rest)| rest.split_once("```"));
    let (example, _) = block.context("the README has no example")?;
    if example.contains("fn main") {
        return Ok(example.into());
    }
    let body = example.replace("\n# ", "\n");
    let returns =
        if body.trim_end().ends_with("(())") { "-> Result<(), impl std::fmt::Debug>" } else { "" };
    Ok(format!("fn main() {returns} {{\n{body}}}\n"))
}
