//! Tests that change what a process sets up only once.

use std::{env, process::Command, thread};

const MARKER: &str = "CUBECONV_OWN_PROCESS";

/// Runs `test` in a process of its own, by running the calling test again with a command that `prepare` adjusts.
///
/// # Panics
///
/// If it fails there.
pub fn in_own_process(prepare: impl FnOnce(&mut Command), test: impl FnOnce()) {
    if env::var_os(MARKER).is_some() {
        return test();
    }
    let this = thread::current();
    let mut rerun = Command::new(env::current_exe().expect("a test has a program"));
    rerun.args(["--exact", this.name().expect("a test has a name")]).env(MARKER, "1");
    prepare(&mut rerun);
    let output = rerun.output().expect("the test's program starts");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{}\n{report}", output.status);
}
