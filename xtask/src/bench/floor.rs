//! The least time that a layer could take, from the device's measured copy and arithmetic rates.

use anyhow::{Context, Result};
use cubecl::{
    ir::FloatKind,
    prelude::{Client, ElemType},
    std::throughput::measure_peak_throughput,
    throughput::{MemoryAccess, MemorySpec, ThroughputKey, ThroughputMode, compute_throughput_key},
};
use testkit::Dtype;

use super::{
    layer::{Layer, elements},
    matrix_rate,
};
use crate::bench::Pass;
use xtask_portable::operation::holds_points;

pub struct Rates {
    pub bytes_per_second: f64,
    pub plain_flops_per_second: f64,
    /// Of f16 matrix instructions, or the plain rate if that is higher.
    pub matrix_flops_per_second: f64,
    /// Whether those also multiply TF32, which they do at half the rate.
    has_tf32: bool,
}

impl Rates {
    /// The copy moves `copy_bytes`, reads and writes together, and the matrix probe grows with them.
    pub fn measure(client: &Client, copy_bytes: u64) -> Result<Self> {
        let single = Dtype::F32.elem();
        let measure = |key| {
            measure_peak_throughput(client, key).with_context(|| format!("cannot measure {key:?}"))
        };
        let copy = ThroughputKey {
            mode: ThroughputMode::Memory(MemorySpec::new(MemoryAccess::Copy, copy_bytes)),
        };
        let plain = measure(compute_throughput_key(None, single, single))?.ops_per_s();
        let matrix = matrix_rate::measure(client, (copy_bytes >> 18) as u32)?.unwrap_or(plain);
        Ok(Self {
            bytes_per_second: measure(copy)?.bytes_per_s(&copy),
            plain_flops_per_second: plain,
            matrix_flops_per_second: matrix.max(plain),
            has_tf32: client
                .properties()
                .features
                .matmul
                .cmma
                .iter()
                .any(|config| config.a_type == ElemType::Float(FloatKind::TF32)),
        })
    }

    /// The larger of compulsory bytes over the copy rate and useful FLOPs over the arithmetic rate.
    ///
    /// A backward floor is the sum of each gradient's own.
    pub fn floor_micros(&self, layer: &Layer, pass: Pass) -> Result<f64> {
        let seconds = |role: &str, shape: &[usize]| {
            let dtype = if holds_points(&layer.options, role) { Dtype::F32 } else { layer.dtype };
            elements(shape) * dtype.size() as f64 / self.bytes_per_second
        };
        let output = layer.output_shape()?;
        let reading: f64 = layer.shapes.iter().map(|(role, shape)| seconds(role, shape)).sum();
        let writing = seconds("output", &output);

        let rate = match layer.dtype {
            _ if layer.class == "depthwise" => self.plain_flops_per_second,
            _ if layer.allows_tf32() && self.has_tf32 => self.matrix_flops_per_second / 2.0,
            Dtype::F32 => self.plain_flops_per_second,
            _ => self.matrix_flops_per_second,
        };
        let forward = f64::max(reading + writing, layer.work()?.flops / rate);
        let backward = match layer.options["op"].as_str() {
            Some("conv" | "conv_transpose" | "deform_conv") => 2.0 * forward + writing,
            // A byte for each index would do.
            Some("max_pool") => forward + elements(&output) / self.bytes_per_second,
            Some("grid_sample" | "affine_sample" | "flow_sample" | "lp_pool") => forward + reading,
            _ => forward,
        };
        Ok(1e6 * if pass == Pass::Forward { forward } else { backward })
    }
}

#[cfg(test)]
mod tests {
    use conv_core::Precision;

    use super::*;
    use crate::bench::layer::select;

    #[test]
    fn floors_are_bound_by_arithmetic_or_by_memory() {
        let rates = Rates {
            bytes_per_second: 3e12,
            plain_flops_per_second: 67e12,
            matrix_flops_per_second: 798e12,
            has_tf32: true,
        };
        let floor = |name, pass| rates.floor_micros(&select(None, name).unwrap()[0], pass).unwrap();
        let inputs = 8.0 * 64.0 * 16.0 * 112.0 * 112.0;
        let rounded = Layer {
            precision: Precision::Tf32,
            ..select(None, "hifigan-resblock").unwrap().remove(0)
        };
        for (found, expected) in [
            (
                rates.floor_micros(&rounded, Pass::Forward).unwrap(),
                rounded.work().unwrap().flops / 399e6,
            ),
            (floor("unet3d-deepest-up", Pass::Forward), 2.0 * 960.0 * 320.0 * 2560.0 / 67e6),
            (floor("c3d-pool1", Pass::Forward), inputs * 2.5 / 3e6),
            (floor("c3d-pool1", Pass::Backward), inputs * 2.75 / 3e6),
        ] {
            assert!((found / expected - 1.0).abs() < 1e-12, "{found} against {expected}");
        }
    }
}
