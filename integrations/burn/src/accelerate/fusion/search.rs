//! Holding Burn's search for fusions to one block of operations at a time.
//!
//! With several blocks the search stays open while any of them is, and a sync then runs all that the
//! best fusions did not cover on Burn's kernels. With one block every fuser of Burn's closes at an
//! operation of ours, so that operation reaches the head of the queue before another is queued.

use std::sync::{Arc, Once};

use burn::BurnConfig;
use conv_core::cubecl::config::RuntimeConfig;

/// Changes `max_blocks` alone, wherever the other settings came from.
///
/// Burn reads it just after it has asked for a stream's fusers. Until then the program may still
/// read or set Burn's configuration, which `RuntimeConfig::try_set` would rule out.
pub fn use_one_block() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // `runtime_config` would keep the old settings for this thread, which is the one that searches.
        let config = with_one_block(&BurnConfig::get()).expect("Burn reads the settings it writes");
        *BurnConfig::storage().lock() = Some(Arc::new(config));
    });
}

/// Its fields are private, and it has no setters.
fn with_one_block(config: &BurnConfig) -> serde_json::Result<BurnConfig> {
    let mut settings = serde_json::to_value(config)?;
    settings["fusion"]["beam_search"]["max_blocks"] = 1.into();
    serde_json::from_value(settings)
}
