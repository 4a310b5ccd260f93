//! Atomic additions whose result nobody reads.
//!
//! CubeCL's CUDA atomics take generic addresses, so each one waits for the memory system to say
//! which space it hit. PTX's `red.global` waits for nothing.

use cubecl::prelude::*;

#[cube]
pub fn add_f32(sum: &Atomic<f32>, term: f32, #[comptime] inline_ptx: bool) {
    if inline_ptx {
        gpu_asm!(
            "{{ .reg .u64 at; cvta.to.global.u64 at, {sum}; red.global.add.f32 [at], {term}; }}",
            sum = mem_inout(_) sum, term = in(_) term, options(explicit_mem),
        );
    } else {
        sum.fetch_add(term);
    }
}

#[cube]
pub fn add_u64(sum: &Atomic<u64>, term: u64, #[comptime] inline_ptx: bool) {
    if inline_ptx {
        gpu_asm!(
            "{{ .reg .u64 at; cvta.to.global.u64 at, {sum}; red.global.add.u64 [at], {term}; }}",
            sum = mem_inout(_) sum, term = in(_) term, options(explicit_mem),
        );
    } else {
        sum.fetch_add(term);
    }
}
