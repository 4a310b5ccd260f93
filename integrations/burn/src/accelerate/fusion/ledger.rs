//! Entering every operation of our families in the report, whichever block of Burn's runs it.

use std::cell::RefCell;

use burn_fusion::observer::{BlockOperations, FusionObserver};
use burn_ir::OperationIr;

use super::{Claim, names::name};
use crate::accelerate::report::record;

const LACKING: &str = "CubeConv has no kernel for it, or its family's feature is off";
const NOT_OFFERED: &str =
    "Burn's fusion did not offer it, as after an earlier failure or past `max_explorations`";

thread_local! {
    /// The running block's operations that the report still lacks, and why Burn would run each.
    static UNREPORTED: RefCell<Vec<(&'static str, &'static str)>> = RefCell::default();
}

/// Enters the claim of the running segment: as taken with so many fused terms, or as left.
pub fn enter(outcome: conv_core::Result<usize>) {
    let Some((name, _)) = UNREPORTED.with_borrow_mut(Vec::pop) else { return };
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
        let entry = |operation| {
            let name = name(operation)?;
            let has_kernel = Claim::of(std::slice::from_ref(operation)).is_some()
                || name == "unfold4d" && cfg!(feature = "im2col");
            Some((name, if has_kernel { NOT_OFFERED } else { LACKING }))
        };
        UNREPORTED.with_borrow_mut(|list| list.extend(block.iter().filter_map(entry)));
    }

    fn block_ran(&self) {
        UNREPORTED.take().into_iter().for_each(|(name, reason)| enter_left(name, reason.into()));
    }
}
