//! Racing another library on the operands that we were timed on.

mod exchange;
mod process;
mod task;

use std::{fmt, fs, path::PathBuf, process::Command, thread, time::Duration};

use anyhow::{Result, ensure};
use cubecl::prelude::Client;
use tempfile::TempDir;
use testkit::{Dtype, Runtime, is_hardware, is_processor};

use self::{
    process::Process,
    task::{Reply, TASK_FILE, Task},
};
use super::{layer::Layer, operands::Operands};
use crate::{bench::Pass, cargo};

const TORCH_SCRIPT: &str = include_str!("../../../peers/torch_peer.py");
const ONNX_RUNTIME_SCRIPT: &str = include_str!("../../../peers/onnxruntime_peer.py");
/// Long enough for a peer's idle threads to stop spinning on the cores that we share.
const SPIN: Duration = Duration::from_millis(250);
/// Whatever else a processor runs changes its speed from one second to the next, so the sides take turns.
const PROCESSOR_TURNS: usize = 3;

#[derive(clap::Args)]
#[group(id = "peer-args")]
pub struct Args {
    /// Also runs each layer through this library, and compares the results and then the times
    #[arg(long, value_enum, conflicts_with = "once")]
    peer: Option<Library>,
    /// The time that a peer gets for one pass of one layer, tuning included
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    peer_limit: u64,
    /// Leaves out torch.compile, which takes most of a race with PyTorch
    #[arg(long, requires = "peer")]
    eager: bool,
    /// The Python that has PyTorch, or ONNX and its runtime
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    /// Burn's side, already built
    #[arg(long, value_name = "FILE", hide = true)]
    burn_peer: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Library {
    /// Burn with fusion and autotune, on the same runtime
    Burn,
    /// PyTorch on CUDA or on the processor, eager and under torch.compile
    Torch,
    /// ONNX Runtime on the processor, in forward passes
    Onnxruntime,
    /// Burn's Flex backend, on the processor
    Flex,
}

/// A peer's times, once its results have agreed with ours.
#[derive(Clone, Copy)]
pub struct Timed {
    pub micros: f64,
    pub first_micros: f64,
    pub device_micros: Option<f64>,
}

/// Why a peer has no time.
#[derive(Clone, Debug)]
pub enum Miss {
    Lacks(String),
    Wrong(String),
    Failed(String),
    TimedOut(Duration),
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lacks(operator) => write!(formatter, "lacks {operator}"),
            Self::Wrong(how) => write!(formatter, "is wrong: {how}"),
            Self::Failed(cause) => write!(formatter, "failed: {cause}"),
            Self::TimedOut(limit) => write!(formatter, "took over {} s", limit.as_secs()),
        }
    }
}

/// A peer's outcome on one row.
pub struct Race {
    pub name: &'static str,
    pub eager: Result<Timed, Miss>,
    /// Under `torch.compile`.
    pub compiled: Option<Result<Timed, Miss>>,
}

pub struct Peer {
    pub name: &'static str,
    compiles: bool,
    command: Command,
    process: Option<Process>,
    limit: Duration,
    folder: TempDir,
}

impl Peer {
    /// Builds and starts the peer that the arguments name, if they name one.
    pub fn start(args: &Args, runtime: Runtime, client: &Client) -> Result<Option<Self>> {
        let Some(library) = args.peer else { return Ok(None) };
        let (folder, on_processor) = (tempfile::tempdir()?, runtime == Runtime::Cpu);
        ensure!(
            on_processor || matches!(library, Library::Burn | Library::Torch),
            "this peer runs on the processor, so it races only with `--runtime cpu`"
        );
        let python = |script: &str| -> Result<_> {
            let (file, mut command) = (folder.path().join("peer.py"), Command::new(&args.python));
            fs::write(&file, script)?;
            command.arg(file);
            Ok(command)
        };
        let burn = |device: &str, build: &dyn Fn() -> Result<PathBuf>| -> Result<_> {
            let mut command = Command::new(args.burn_peer.clone().map_or_else(build, Ok)?);
            command.arg(device);
            Ok(command)
        };
        let (name, mut command) = match library {
            Library::Burn => ("burn", burn(runtime.name(), &|| cargo::build_burn_peer(runtime))?),
            Library::Flex => ("flex", burn("flex", &cargo::build_flex_peer)?),
            Library::Onnxruntime => ("onnxruntime", python(ONNX_RUNTIME_SCRIPT)?),
            Library::Torch if on_processor || is_hardware(client) => {
                ("torch", python(TORCH_SCRIPT)?)
            }
            Library::Torch => ("torch on the processor (a rehearsal)", python(TORCH_SCRIPT)?),
        };
        if let Some(cores) = client.properties().hardware.num_cpu_cores {
            let pools = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"];
            command.envs(pools.map(|variable| (variable, cores.to_string())));
        }
        let compiles = library == Library::Torch && !args.eager;
        let (process, limit) =
            (Some(Process::start(&mut command)?), Duration::from_secs(args.peer_limit));
        Ok(Some(Self { name, compiles, command, process, limit, folder }))
    }

    /// Our results must be in the first of `sets` already. Returns our time too, which `ours` measures.
    pub fn race(
        &mut self,
        client: &Client,
        layer: &Layer,
        pass: Pass,
        sets: &[Operands],
        ours: impl Fn() -> Result<f64>,
    ) -> Result<(f64, Race)> {
        let operands = &sets[0];
        // TF32 has the precision of f16.
        let precision = if layer.allows_tf32() { Dtype::F16 } else { layer.dtype };
        let (folder, results) = (tempfile::tempdir_in(&self.folder)?, operands.results.clone());
        let mut task = Task {
            options: layer.options.clone(),
            pass: pass.to_string(),
            hardware: is_hardware(client),
            compiled: false,
            tf32: layer.allows_tf32(),
            sets: sets.len(),
            operands: exchange::write_operands(client, folder.path(), &operands.tensors, &results)?,
            results,
        };
        let (name, compiles, on_gpu) = (self.name, self.compiles, task.hardware);
        let mut run = |compiled, compares: bool| -> Result<Result<Timed, Miss>> {
            task.compiled = compiled;
            fs::write(folder.path().join(TASK_FILE), serde_json::to_vec(&task)?)?;
            let reply = self.ask(&folder)?;
            if !on_gpu {
                thread::sleep(SPIN);
            }
            let timed = match reply {
                Ok(Reply::Timed { micros, first_micros, device_micros }) => {
                    Timed { micros, first_micros, device_micros }
                }
                Ok(Reply::Lacks(operator)) => return Ok(Err(Miss::Lacks(operator))),
                Err(miss) => return Ok(Err(miss)),
            };
            for role in task.results.iter().filter(|_| compares) {
                let ours = operands.tensors.get(role)?;
                if let Some(how) =
                    exchange::difference(client, folder.path(), role, ours, precision)?
                {
                    return Ok(Err(Miss::Wrong(how)));
                }
            }
            Ok(Ok(timed))
        };
        let mut turns = Vec::<(f64, Timed)>::new();
        let (micros, eager) = loop {
            let micros = ours()?;
            match run(false, turns.is_empty())? {
                Ok(timed) => turns.push((micros, timed)),
                miss => break (micros, miss),
            }
            if turns.len() == PROCESSOR_TURNS || !is_processor(client) {
                let (micros, timed) = middle_turn(turns);
                break (micros, Ok(timed));
            }
        };
        let compiled = compiles.then(|| run(true, true)).transpose()?;
        Ok((micros, Race { name, eager, compiled }))
    }

    fn ask(&mut self, folder: &TempDir) -> Result<Result<Reply, Miss>> {
        let mut process =
            self.process.take().map_or_else(|| Process::start(&mut self.command), Ok)?;
        let reply = process.ask(folder.path(), self.limit);
        self.process = reply.is_ok().then_some(process);
        Ok(reply)
    }
}

/// Both times of the turn whose ratio is the median, and the peer's very first call.
fn middle_turn(mut turns: Vec<(f64, Timed)>) -> (f64, Timed) {
    let first_micros = turns[0].1.first_micros;
    let ratio = |(ours, peer): &(f64, Timed)| peer.micros / ours;
    turns.sort_by(|one, other| ratio(one).total_cmp(&ratio(other)));
    let (ours, peer) = turns[turns.len() / 2];
    (ours, Timed { first_micros, ..peer })
}
