//! The rate of a device's f16 matrix instructions.
//!
//! CubeCL's own probe stores a matrix from one unit of a plane, which the instruction does not allow.

use anyhow::{Context, Result};
use conv_core::{
    gemm::wgmma_probe,
    half::f16,
    tensor::{self, Element, MemoryOrder},
};
use cubecl::{
    cmma::{self, Matrix, MatrixIdent, MatrixLayout},
    prelude::*,
};

use super::{steady::steady_micros, timing::time};

const ROUNDS: usize = 256;
/// Independent sums, so that no instruction waits for the one before it.
const SUMS: usize = 4;
const PLANES: usize = 4;

#[cube(launch)]
fn multiply(results: &mut [f32], value: f32, #[comptime] shape: (usize, usize, usize)) {
    let (m, n, k) = comptime![shape];
    let operand = f16::cast_from(value);
    let left = Matrix::<f16>::from_value(MatrixIdent::A, m, n, k, MatrixLayout::RowMajor, operand);
    let right = Matrix::<f16>::from_value(MatrixIdent::B, m, n, k, MatrixLayout::ColMajor, operand);
    let mut sums = Sequence::<Matrix<f32>>::new();
    #[unroll]
    for index in 0..SUMS {
        let (role, start) = (MatrixIdent::Accumulator, value * index as f32);
        sums.push(Matrix::<f32>::from_value(role, m, n, k, MatrixLayout::Undefined, start));
    }
    for _ in 0..ROUNDS {
        #[unroll]
        for index in 0..SUMS {
            cmma::execute(&left, &right, &sums[index], &sums[index]);
        }
    }
    // Every plane writes the same values.
    #[unroll]
    for index in 0..SUMS {
        let result = &mut results[index * m * n..(index + 1) * m * n];
        cmma::store(result, &sums[index], n as u32, MatrixLayout::RowMajor);
    }
}

/// FLOPs a second over `cubes` cubes, if the device has such instructions.
pub fn measure(client: &Client, cubes: u32) -> Result<Option<f64>> {
    // On Hopper the portable instructions reach only two thirds of the peak.
    measure_wgmma(client, cubes)?.map_or_else(|| measure_cmma(client, cubes), |rate| Ok(Some(rate)))
}

fn measure_wgmma(client: &Client, cubes: u32) -> Result<Option<f64>> {
    let results = [tensor::empty(client, [1], f32::TYPE, MemoryOrder::ChannelsFirst)?];
    // Whole waves, with as many rounds as keep the work in step with the other probe's.
    let wave = client.properties().hardware.num_streaming_multiprocessors.unwrap_or(1);
    let launch = || wgmma_probe(client, &results[0], wave.min(cubes), cubes.div_ceil(4));
    let Some(flops) = launch() else { return Ok(None) };
    let call = || launch().map(drop).context("the device has lost `wgmma`");
    let micros = steady_micros(1000, |count| time(client, &results, count, call))?;
    Ok(Some(flops * 1e6 / micros))
}

fn measure_cmma(client: &Client, cubes: u32) -> Result<Option<f64>> {
    let device = client.properties();
    let instructions = device.features.matmul.cmma.iter().filter(|config| {
        (config.a_type, config.b_type, config.cd_type) == (f16::TYPE, f16::TYPE, f32::TYPE)
    });
    let shapes =
        instructions.map(|config| (config.m as usize, config.n as usize, config.k as usize));
    let Some(shape @ (m, n, k)) = shapes.max_by_key(|&(m, n, k)| (m * n * k, m.min(n))) else {
        return Ok(None);
    };
    let results = [tensor::empty(client, [SUMS * m * n], f32::TYPE, MemoryOrder::ChannelsFirst)?];
    let call = || {
        // SAFETY: it was just allocated with this many elements.
        let buffer = unsafe { BufferArg::from_raw_parts(results[0].handle.clone(), SUMS * m * n) };
        let dim = CubeDim::new_1d(PLANES as u32 * device.hardware.plane_size_max);
        multiply::launch(client, CubeCount::new_1d(cubes), dim, buffer, 0.5, shape);
        Ok(())
    };
    let micros = steady_micros(1000, |count| time(client, &results, count, call))?;
    Ok(Some(f64::from(cubes) * (PLANES * ROUNDS * SUMS * 2 * m * n * k) as f64 * 1e6 / micros))
}
