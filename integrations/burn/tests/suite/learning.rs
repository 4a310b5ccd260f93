//! A short form of the U-Net example.

#[allow(dead_code, unused_imports, reason = "the example also draws a picture")]
#[path = "../../examples/common/mod.rs"]
mod common;
#[path = "../../examples/unet/network.rs"]
mod network;
#[path = "../../examples/unet/segmentation.rs"]
mod segmentation;

use burn::tensor::Device;

#[test]
fn a_small_unet_beats_a_threshold() {
    let schedule =
        common::Schedule { edge: 12, width: 8, batch: 2, steps: 200, learning_rate: 1e-2 };
    let result = segmentation::learn(&Device::default(), schedule).unwrap();
    let (learned, threshold) = (result.dice(&result.predictions), result.dice(&result.scans));
    assert!(learned > 0.8 && threshold < 0.6, "Dice {learned}, and {threshold} by a threshold");
}
