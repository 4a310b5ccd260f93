//! The variants that each kind of device must exercise.
//!
//! A test leaves out a variant that its planner refuses, so a fault in a planner would pass
//! unnoticed. These lists follow from the device's properties alone, and never from a plan.

use cubecl::prelude::Client;
use testkit::{Dtype, Runtime, coverage, is_old_mesa};

const GATHERS: &[&str] = &["conv", "conv d input", "conv_transpose"];
const GEMMS: &[&str] = &["conv", "conv d input", "conv d weight", "conv_transpose"];
const POOLS: &[&str] =
    &["max_pool", "max_pool u8 + bwd", "max_pool i32 + bwd", "avg_pool + bwd", "lp_pool + bwd"];

/// Operators, and variants that each of them must exercise.
type Requirement = (&'static [&'static str], &'static [&'static str]);

const EVERYWHERE: &[Requirement] = &[
    (GEMMS, &["scalar", "registers", "depthwise", "processor"]),
    (&["conv d bias"], &["sum"]),
    (&["deform_conv"], &["heuristic"]),
    (&["conv packed"], &["registers", "depthwise"]),
    (POOLS, &["scalar", "vector-channels", "vector-width", "unrolled", "cooperative"]),
    (
        &["max_unpool + bwd", "resize", "unfold + fold"],
        &["scalar", "vector-channels", "vector-width"],
    ),
    (&["im2col + col2im"], &["scalar", "vector-channels"]),
    (&["unfold + fold"], &["vector-taps"]),
    (&["affine_grid", "grid_sample"], &["scalar"]),
];
const WITH_SHARED_MEMORY: &[Requirement] = &[
    (GEMMS, &["fma-small", "fma-narrow"]),
    (GATHERS, &["fma-halo"]),
    (&["grid_sample"], &["vector-channels"]),
];
/// WebGPU's default limits give only half of that.
const WITH_32_KIB_SHARED: &[Requirement] = &[(GEMMS, &["fma-large"])];
const WITH_COOPERATIVE_MATRICES: &[Requirement] =
    &[(GEMMS, &["cmma-small", "cmma-narrow", "cmma-large"]), (GATHERS, &["cmma-halo"])];
const FROM_AMPERE_ON: &[Requirement] =
    &[(GEMMS, &["mma-small", "mma-narrow", "mma-large"]), (GATHERS, &["mma-halo"])];
const ON_HOPPER: &[Requirement] = &[(GEMMS, &["wgmma"])];
const ON_THE_PROCESSOR: &[Requirement] = &[
    (GEMMS, &["winograd"]),
    (&["grid_sample"], &["vector-channels"]),
    (&["conv winograd", "packed reuse"], &["winograd"]),
    (
        &["conv processor"],
        &[
            "16 registers of 128 bits",
            "32 registers of 128 bits",
            "16 registers of 256 bits",
            "32 registers of 512 bits",
            "prefetching",
            "tap by tap",
            "289 taps",
        ],
    ),
];

fn requirements(runtime: Runtime, client: &Client) -> Vec<(&'static [Requirement], Dtype)> {
    let properties = client.properties();
    let has_matrices = !properties.features.matmul.cmma.is_empty();
    let has_shared = runtime != Runtime::Cpu && !is_old_mesa(client);
    let architecture = properties.identity.fingerprint.strip_prefix("ptx_sm");
    let architecture: u32 = architecture.and_then(|number| number.parse().ok()).unwrap_or(0);
    let kinds = [
        (true, EVERYWHERE, Dtype::F32),
        (true, EVERYWHERE, Dtype::F16),
        (true, EVERYWHERE, Dtype::Bf16),
        (has_shared, WITH_SHARED_MEMORY, Dtype::F32),
        (
            has_shared && properties.hardware.max_shared_memory_size >= 32 << 10,
            WITH_32_KIB_SHARED,
            Dtype::F32,
        ),
        (runtime == Runtime::Vulkan && has_matrices, WITH_COOPERATIVE_MATRICES, Dtype::F16),
        (architecture >= 80, FROM_AMPERE_ON, Dtype::F16),
        (runtime == Runtime::CudaCpp && architecture == 90, ON_HOPPER, Dtype::F16),
        (runtime == Runtime::Cpu, ON_THE_PROCESSOR, Dtype::F32),
    ];
    let applying = kinds.into_iter().filter(|(applies, _, dtype)| *applies && dtype.is_on(client));
    applying.map(|(_, list, dtype)| (list, dtype)).collect()
}

/// What a run's coverage log lacks. A run of only some tests need not mention every variant.
pub fn missing(runtime: Runtime, client: &Client, log: &str, ran_all: bool) -> Vec<String> {
    let lists = requirements(runtime, client).into_iter();
    lists.flat_map(|(list, dtype)| missing_from(list, dtype, log, ran_all)).collect()
}

fn missing_from(list: &[Requirement], dtype: Dtype, log: &str, ran_all: bool) -> Vec<String> {
    let mut missing = Vec::new();
    for (operators, variants) in list {
        for operator in *operators {
            for variant in *variants {
                let reason = match coverage::outcome(log, operator, variant, dtype) {
                    Some(Err(reason)) => reason,
                    None if ran_all => "no test tried it",
                    _ => continue,
                };
                missing.push(format!("  {operator} {variant} {dtype}: {reason}"));
            }
        }
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_refusal_is_missing_and_so_is_silence_after_all_tests() {
        let log = "conv\tscalar\tf32\texercised\nconv\twgmma\tf32\texercised\n\
                   conv\twgmma\tf32\tNOT exercised: no\nconv\tregisters\tf16\texercised\n";
        let list: &[Requirement] = &[(&["conv"], &["scalar", "wgmma", "registers"])];
        let expected =
            ["  conv wgmma f32: NOT exercised: no", "  conv registers f32: no test tried it"];
        assert_eq!(missing_from(list, Dtype::F32, log, true), expected);
        assert_eq!(missing_from(list, Dtype::F32, log, false), expected[..1]);
    }
}
