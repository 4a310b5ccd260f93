//! A kernel that does nothing but `wgmma`, from which a benchmark learns the card's matrix rate.

use cubecl::prelude::*;
use half::f16;

use super::{
    kernel::multiply_stage,
    pipeline::{Form, PANEL, ROW_BYTES, WARPGROUP},
    ptx::{self, Wgmma},
};
use crate::{
    gemm::parts::{epilogue::Store, fragments::shared_address},
    internal::Device,
    tensor::{Element, TensorHandle},
};

const COLUMNS: usize = 256;
const STAGE_K: usize = ROW_BYTES / 2;

/// Launches `rounds` stages of f16 products in each of `cubes` cubes, and returns their FLOPs, if the
/// device has the instruction. `result` is overwritten in its first element, which must be an f32.
pub fn wgmma_probe(client: &Client, result: &TensorHandle, cubes: u32, rounds: u32) -> Option<f64> {
    Device::of(client).has_wgmma.then(|| {
        let form = Form { dtype: f16::TYPE, store: Some(Store::Columns), right_transposed: false };
        // SAFETY: the launch is checked, and no buffer is shorter than one element.
        let result = unsafe { BufferArg::from_raw_parts(result.handle.clone(), 1) };
        let (count, dim) = (CubeCount::new_1d(cubes), CubeDim::new_1d(2 * WARPGROUP as u32));
        multiply_in_place::launch(
            client,
            count,
            dim,
            result,
            rounds,
            Wgmma { columns: COLUMNS, form },
        );
        f64::from(cubes) * f64::from(rounds) * (4 * PANEL * COLUMNS * STAGE_K) as f64
    })
}

#[cube(launch)]
fn multiply_in_place(result: &mut [f32], rounds: u32, #[comptime] shape: Wgmma) {
    let size = comptime![COLUMNS * STAGE_K];
    let mut values = Shared::<[Vector<f16, Const<1>>]>::new_aligned_slice(size, 1024usize);
    // Zeros would draw less power, and so run at a faster clock than real values.
    for index in range_stepped(UNIT_POS as usize, size, CUBE_DIM as usize) {
        values[index] = Vector::cast_from(f32::cast_from(index * 37 % 101) / 50.0 - 1.0);
    }
    sync_async_proxy_shared();
    sync_cube();
    let matrix = ptx::matrix_descriptor(shared_address::<f16, Const<1>>(&values));
    ptx::declare_registers(comptime![COLUMNS / 2]);
    ptx::clear_accumulators(comptime![COLUMNS / 2]);
    for _ in 0..rounds {
        multiply_stage(matrix, matrix, 1usize, shape);
        ptx::wgmma_wait(1usize);
    }
    ptx::wgmma_wait(0usize);
    let sum = ptx::read_accumulator(0usize);
    if ABSOLUTE_POS == 0 {
        result[0] = sum;
    }
}
