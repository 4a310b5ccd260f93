//! Which kernel variants a run exercised, and why not the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{Display, Write as _},
    fs::OpenOptions,
    io::Write as _,
};

use crate::{Dtype, client};

/// The environment variable that names the file that tests append their records to.
pub const LOG_VARIABLE: &str = "CUBECONV_COVERAGE";

const EXERCISED: &str = "exercised";

/// Calls `test` for each variant in each float type, and records that it did.
///
/// Where the device lacks the type, or `obstacle` gives a reason, it records that instead.
pub fn each_variant<V: Copy + Display>(
    operator: &str,
    variants: &[V],
    obstacle: impl Fn(V, Dtype) -> Option<String>,
    test: impl Fn(&str, V, Dtype),
) {
    for &variant in variants {
        for dtype in Dtype::FLOATS {
            let obstacle = lacks(dtype).or_else(|| obstacle(variant, dtype));
            if obstacle.is_none() {
                test(&format!("{operator} {variant} {dtype}"), variant, dtype);
            }
            record(operator, variant, dtype, obstacle);
        }
    }
}

/// Runs a test that needs something of the device, or records the `obstacle` that prevents it.
pub fn unless(
    obstacle: Option<String>,
    operator: &str,
    feature: &str,
    dtype: Dtype,
    test: impl FnOnce(),
) {
    unless_prevented(lacks(dtype).or(obstacle), operator, feature, dtype, test);
}

/// The same for a test that runs on a device of its own.
pub fn unless_prevented(
    obstacle: Option<String>,
    operator: &str,
    feature: &str,
    dtype: Dtype,
    test: impl FnOnce(),
) {
    if obstacle.is_none() {
        test();
    }
    record(operator, feature, dtype, obstacle);
}

/// The obstacle for a test that needs 64-bit addresses.
pub fn lacks_wide_addresses() -> Option<String> {
    let wide = client().properties().supports_address(cubecl::prelude::AddressType::U64);
    (!wide).then(|| "the device lacks 64-bit addresses".into())
}

fn lacks(dtype: Dtype) -> Option<String> {
    (!dtype.is_on(client())).then(|| "the device lacks the type".into())
}

fn record(operator: &str, variant: impl Display, dtype: Dtype, obstacle: Option<String>) {
    let outcome = obstacle.map_or(EXERCISED.into(), |reason| format!("NOT {EXERCISED}: {reason}"));
    let line = format!("{operator}\t{variant}\t{dtype}\t{outcome}\n");
    // Written to the stream itself, because the test harness hides what a passing test prints.
    let written = match std::env::var_os(LOG_VARIABLE) {
        Some(path) => OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .and_then(|mut log| log.write_all(line.as_bytes())),
        None if outcome == EXERCISED => Ok(()),
        None => std::io::stderr().write_all(line.as_bytes()),
    };
    written.expect("the coverage record can be written");
}

/// Each record's operator, variant, type and outcome.
fn records(log: &str) -> impl Iterator<Item = [&str; 4]> {
    log.lines().filter_map(|line| Vec::from_iter(line.split('\t')).try_into().ok())
}

/// What a log says of one variant: nothing, that every test of it ran, or why one did not.
pub fn outcome<'a>(
    log: &'a str,
    operator: &str,
    variant: &str,
    dtype: Dtype,
) -> Option<Result<(), &'a str>> {
    let key = [operator, variant, &dtype.to_string()];
    let outcomes = records(log).filter(|record| record[..3] == key).map(|record| record[3]);
    outcomes
        .map(|outcome| if outcome == EXERCISED { Ok(()) } else { Err(outcome) })
        .reduce(Result::and)
}

/// A log's records grouped by outcome, then by operator and type.
pub fn summary(log: &str) -> String {
    let mut outcomes = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for [operator, variant, dtype, outcome] in records(log) {
        let groups = outcomes.entry((outcome != EXERCISED, outcome)).or_default();
        groups.entry((operator, dtype)).or_default().insert(variant);
    }
    let mut text = String::new();
    for ((_, outcome), groups) in outcomes {
        let _ = writeln!(text, "{outcome}");
        for ((operator, dtype), variants) in groups {
            let _ =
                writeln!(text, "  {operator:18} {dtype:4} {}", Vec::from_iter(variants).join(", "));
        }
    }
    text
}
