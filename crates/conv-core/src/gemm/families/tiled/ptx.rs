//! `cp.async`, which CubeCL 0.11 has no call for.

use cubecl::prelude::*;

/// Starts to copy the 16 bytes of `source[from]` to an address in shared memory, or zeros if not `inside`.
#[cube]
pub fn cp_async<E: Numeric, N: Size>(source: &[Vector<E, N>], from: usize, to: u32, inside: bool) {
    let bytes = select(inside, 16u32, 0u32);
    gpu_asm!(
        "cp.async.ca.shared.global [{to}], [{from}], 16, {bytes};",
        to = mem_out(_) to, from = mem_in(_) source[from..from + 1].as_ptr(), bytes = in(_) bytes,
        options(explicit_mem),
    );
}

/// Ends a group of copies, and waits until only the last `pending` groups are under way.
#[cube]
pub fn cp_async_wait(#[comptime] pending: usize) {
    gpu_asm!("cp.async.commit_group; cp.async.wait_group {pending};");
}
