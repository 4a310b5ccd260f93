//! Entering every operation of our families in the report, whichever block of Burn's runs it.

use std::{cell::RefCell, collections::VecDeque};

use burn_fusion::observer::{BlockOperations, FusionObserver};
use burn_ir::OperationIr;

use super::names::{has_kernel, name};
use crate::accelerate::report::record;

const LACKING: &str = "CubeConv has no kernel for it, or its family's feature is off";
const NOT_OFFERED: &str =
    "Burn's fusion did not offer it, as after an earlier failure or past `max_explorations`";

thread_local! {
    /// The running block's operations that the report still lacks.
    static UNREPORTED: RefCell<VecDeque<&'static str>> = RefCell::default();
}

/// Enters a claim of the running segment: as taken with so many fused terms, or as left.
pub fn enter((name, outcome): (&'static str, conv_core::Result<usize>)) {
    UNREPORTED
        .with_borrow_mut(|names| names.remove(names.iter().position(|&other| other == name)?));
    match outcome {
        Ok(terms) => record(|report| {
            *report.taken.entry(name).or_default() += 1;
            report.fused += terms;
        }),
        Err(refusal) => enter_left(name, refusal.to_string()),
    }
}

fn enter_left(name: &'static str, reason: String) {
    record(|report| *report.left.entry((name, reason)).or_default() += 1);
}

pub struct Ledger;

impl FusionObserver for Ledger {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, block: BlockOperations<'_>) {
        UNREPORTED.with_borrow_mut(|names| names.extend(block.iter().filter_map(name)));
    }

    fn block_ran(&self) {
        for name in UNREPORTED.take() {
            enter_left(name, if has_kernel(name) { NOT_OFFERED } else { LACKING }.into());
        }
    }
}
