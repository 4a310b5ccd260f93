//! Hopper's instructions, which CubeCL 0.11 has no call for.
//!
//! `gpu_asm!` has no operand that is both read and written, so `wgmma`'s accumulators live in PTX
//! registers that are declared once by name.

use cubecl::prelude::*;

/// One `wgmma` of 64 rows by `columns` by 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wgmma {
    pub columns: usize,
    pub dtype: ElemType,
    /// Whether the left operand's rows run along its stage's 128 bytes, as the right's columns do.
    pub left_transposed: bool,
}

impl Wgmma {
    fn text(&self, first_accumulator: usize) -> String {
        let sums: Vec<_> =
            (0..self.columns / 2).map(|sum| format!("sum{}", first_accumulator + sum)).collect();
        let (columns, dtype) = (self.columns, self.dtype);
        format!("m64n{columns}k16.f32.{dtype}.{dtype} {{{}}}", sums.join(","))
    }
}

/// Moves a warpgroup to its share of a multiprocessor's 65,536 registers: 128·(40 + 2·232) of them.
#[cube]
pub fn setmaxnreg(#[comptime] consumer: bool) {
    let change =
        comptime![if consumer { "inc.sync.aligned.u32 232" } else { "dec.sync.aligned.u32 40" }];
    gpu_asm!("setmaxnreg.{change};");
}

#[cube]
pub fn declare_accumulators(#[comptime] count: usize) {
    let zeros = comptime![
        (0..count).map(|sum| format!("mov.f32 sum{sum}, 0f00000000;")).collect::<String>()
    ];
    gpu_asm!(".reg .f32 sum<{count}>; {zeros}");
}

#[cube]
pub fn read_accumulator(#[comptime] index: usize) -> f32 {
    let value: f32;
    gpu_asm!("mov.f32 {value}, sum{index};", value = out(_) value);
    value
}

/// Describes a matrix at `address` in panels of 64 rows of 128 swizzled bytes.
#[cube]
pub fn matrix_descriptor(address: u32) -> u64 {
    // The swizzle, the bytes from 8 rows to the next, and from one panel to the next, all over 16.
    (address / 16) as u64 + comptime![(1u64 << 62) | (64 << 32) | (512 << 16)]
}

#[cube]
pub fn wgmma_fence() {
    gpu_asm!("wgmma.fence.sync.aligned;");
}

/// Starts to add the product of two described matrices to the accumulators from `first_accumulator` on.
#[cube]
pub fn wgmma(
    left: u64,
    right: u64,
    #[comptime] first_accumulator: usize,
    #[comptime] shape: Wgmma,
) {
    let text = comptime![shape.text(first_accumulator)];
    let transposed = comptime![u8::from(shape.left_transposed)];
    gpu_asm!(
        "wgmma.mma_async.sync.aligned.{text}, {left}, {right}, 1, 1, 1, {transposed}, 1;",
        left = in(_) left, right = in(_) right,
    );
}

#[cube]
pub fn wgmma_commit() {
    gpu_asm!("wgmma.commit_group.sync.aligned;");
}

/// Waits until only the last `pending` groups of products are under way.
#[cube]
pub fn wgmma_wait(#[comptime] pending: usize) {
    gpu_asm!("wgmma.wait_group.sync.aligned {pending};");
}
