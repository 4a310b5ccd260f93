//! The project's commands: `cargo xtask --help` lists them.

mod bench;
mod bundle;
mod cargo;
mod demo;
mod driver;
mod files;
mod install;
mod photo;
mod required;
mod run;
mod test;
mod web;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use testkit::Runtime;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "The demo, tests and benchmarks of CubeConv")]
enum Command {
    /// Runs all five operator families on a picture, checks them, and writes a contact sheet
    Demo(demo::Args),
    /// Runs every test that needs no GPU
    Test,
    /// Runs the differential suites on one runtime, and lists the kernel variants exercised
    TestGpu(test::GpuArgs),
    /// Runs the cases of a safetensors file and writes their results to another
    Run(run::Args),
    /// Times the layers of a list
    Bench(bench::Args),
    /// Times a chain of small calls, the first result of a network, and transfers
    BenchNetworks(DeviceArgs),
    /// Builds a folder that tests and benchmarks on a GPU machine without Rust or a network
    Bundle(bundle::Args),
    /// Takes each op crate into a new project, from git and as a package, and runs its example
    CheckInstall(install::Args),
    /// Builds the page that runs the demo in a browser, and serves it on this machine
    Web(web::Args),
    /// Prints the device that a runtime opens
    Device(DeviceArgs),
}

/// The choice of device that most commands share.
#[derive(clap::Args)]
struct DeviceArgs {
    /// wgpu, vulkan, metal, cuda, cuda-cpp, rocm or cpu
    #[arg(long, value_name = "NAME", default_value_t)]
    runtime: Runtime,
}

impl DeviceArgs {
    /// Opens the device. If this build lacks the runtime, one that has it runs the command instead.
    fn open(&self) -> Result<cubecl::prelude::Client> {
        if !self.runtime.is_linked() {
            match cargo::rerun_with(self.runtime)? {}
        }
        self.runtime.open().map_err(anyhow::Error::msg)
    }
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(&args),
        Command::Test => test::everything(),
        Command::TestGpu(args) => test::suites(&args),
        Command::Run(args) => run::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::BenchNetworks(args) => bench::networks::run(&args),
        Command::Bundle(args) => bundle::build(&args),
        Command::CheckInstall(args) => install::check(&args),
        Command::Web(args) => web::serve(&args),
        Command::Device(args) => {
            args.open().map(|client| println!("{}", testkit::describe_device(&client)))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
