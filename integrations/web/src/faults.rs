//! Faults that would otherwise reach only the browser's console.
//!
//! CubeCL merely logs a shader that the browser refuses, and the launch then writes nothing.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};
use log::{Level, LevelFilter, Log, Metadata, Record};
use wasm_bindgen::prelude::*;

static LOGGED: Errors = Errors(Mutex::new(Vec::new()));

struct Errors(Mutex<Vec<String>>);

impl Log for Errors {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() == Level::Error
    }

    fn log(&self, record: &Record) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[wasm_bindgen]
extern "C" {
    /// Raises an `error` event. A panic's own exception says only "unreachable".
    #[wasm_bindgen(js_name = reportError)]
    fn report_error(message: &str);
}

pub fn start_collecting() {
    std::panic::set_hook(Box::new(|panic| report_error(&panic.to_string())));
    if log::set_logger(&LOGGED).is_ok() {
        log::set_max_level(LevelFilter::Error);
    }
}

/// An outcome, unless an error was logged since the last one.
pub fn checked<T>(outcome: Result<T>) -> Result<T> {
    let logged = std::mem::take(&mut *LOGGED.0.lock().unwrap_or_else(PoisonError::into_inner));
    match logged.first() {
        Some(first) => bail!("the browser refused a kernel: {first}"),
        None => outcome,
    }
}
