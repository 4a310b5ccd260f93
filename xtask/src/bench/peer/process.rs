//! A peer's program, kept apart so that a panic or an endless kernel costs one row.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tempfile::NamedTempFile;

use super::{
    Miss,
    task::{REPLY, Reply},
};

/// Importing PyTorch from a cold disk can take a minute.
const START_LIMIT: Duration = Duration::from_secs(300);

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<String>,
    errors: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (errors, program) =
            (NamedTempFile::new()?, command.get_program().display().to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen()?);
        let mut child = command.spawn().with_context(|| format!("cannot start `{program}`"))?;
        let (requests, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(Result::ok);
            lines
                .filter_map(|line| line.strip_prefix(REPLY).map(String::from))
                .try_for_each(|reply| sender.send(reply))
        });
        let mut process = Self { child, requests, replies, errors };
        process.wait(START_LIMIT).map_err(|miss| anyhow!("the peer's `{program}` {miss}"))?;
        Ok(process)
    }

    /// After a miss the process is of no further use.
    pub fn ask(&mut self, folder: &Path, limit: Duration) -> Result<Reply, Miss> {
        if writeln!(self.requests, "{}", folder.display()).is_err() {
            return Err(self.last_words());
        }
        let reply = self.wait(limit)?;
        serde_json::from_str(&reply)
            .map_err(|error| Miss::Failed(format!("its reply is malformed: {error}")))
    }

    fn wait(&mut self, limit: Duration) -> Result<String, Miss> {
        self.replies.recv_timeout(limit).map_err(|error| match error {
            RecvTimeoutError::Timeout => Miss::TimedOut(limit),
            RecvTimeoutError::Disconnected => self.last_words(),
        })
    }

    fn last_words(&mut self) -> Miss {
        let status =
            self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let errors = fs::read_to_string(self.errors.path()).unwrap_or_default();
        let last = errors.lines().rfind(|line| !line.trim().is_empty());
        Miss::Failed(last.map_or(status, |line| line.chars().take(200).collect()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn outcome(after_a_request: &str) -> Result<Reply, Miss> {
        let script = format!("echo noise; echo reply; read folder; {after_a_request}");
        let mut process = Process::start(Command::new("sh").args(["-c", &script])).unwrap();
        let limit = if after_a_request == "read more" { 10 } else { 60_000 };
        process.ask(Path::new("folder"), Duration::from_millis(limit))
    }

    #[test]
    fn a_reply_a_crash_and_silence_are_told_apart() {
        let lacks = outcome(r#"echo reply "{\"lacks\": \"$folder\"}""#);
        assert!(matches!(lacks, Ok(Reply::Lacks(what)) if what == "folder"));
        let crash = outcome("echo trace >&2; echo the cause >&2; exit 1");
        assert!(matches!(crash, Err(Miss::Failed(cause)) if cause == "the cause"));
        assert!(matches!(outcome("read more"), Err(Miss::TimedOut(_))));
    }

    #[test]
    fn a_program_that_cannot_get_ready_is_an_error() {
        let error =
            Process::start(Command::new("sh").args(["-c", "echo no torch >&2"])).err().unwrap();
        assert_eq!(error.to_string(), "the peer's `sh` failed: no torch");
    }
}
