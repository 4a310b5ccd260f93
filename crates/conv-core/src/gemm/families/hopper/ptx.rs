//! Hopper's instructions, which CubeCL 0.11 has no call for.
//!
//! `gpu_asm!` has no operand that is both read and written, so `wgmma`'s accumulators live in PTX
//! registers that are declared once by name.

use cubecl::prelude::*;

use super::pipeline::{Form, Pipeline};

/// The most registers that a unit holds of a left operand.
const LEFT_REGISTERS: usize = 32;

/// One `wgmma` of 64 rows by `columns` by 32 bytes of K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wgmma {
    pub columns: usize,
    pub form: Form,
}

impl Wgmma {
    pub fn of(pipeline: Pipeline) -> Self {
        Self { columns: pipeline.tile.columns, form: pipeline.form }
    }

    /// What comes before the operands.
    fn head(&self, first_accumulator: usize) -> String {
        let (columns, dtype) = (self.columns, self.form.dtype);
        let (k, sums) = (32 / dtype.size(), registers("sum", first_accumulator, columns / 2));
        format!("m64n{columns}k{k}.f32.{dtype}.{dtype} {sums}")
    }

    /// What comes after them: three scales, and for 16-bit values whether each is transposed.
    fn tail(&self) -> String {
        let [left, right] = [self.form.is_reduction(), self.form.right_transposed].map(u8::from);
        if self.form.dtype.size() == 2 {
            format!("1, 1, 1, {left}, {right}")
        } else {
            "1, 1, 1".into()
        }
    }
}

fn registers(name: &str, first: usize, count: usize) -> String {
    let names = Vec::from_iter((first..first + count).map(|number| format!("{name}{number}")));
    format!("{{{}}}", names.join(","))
}

/// Moves a warpgroup to its share of a multiprocessor's 65,536 registers: 128·(40 + 2·232) of them.
#[cube]
pub fn setmaxnreg(#[comptime] consumer: bool) {
    let change =
        comptime![if consumer { "inc.sync.aligned.u32 232" } else { "dec.sync.aligned.u32 40" }];
    gpu_asm!("setmaxnreg.{change};");
}

/// The unit's position, read anew. What follows from `UNIT_POS` would be computed once for all tiles,
/// and would then take registers from the accumulators.
#[cube]
pub fn unit_position() -> usize {
    let position: u32;
    gpu_asm!("mov.u32 {position}, {unit};", position = out(_) position, unit = in(_) UNIT_POS);
    position as usize
}

#[cube]
pub fn declare_registers(#[comptime] accumulators: usize) {
    let left = comptime![LEFT_REGISTERS];
    gpu_asm!(".reg .f32 sum<{accumulators}>; .reg .b32 left<{left}>;");
}

#[cube]
pub fn clear_accumulators(#[comptime] count: usize) {
    let zeros = comptime![
        (0..count).map(|sum| format!("mov.f32 sum{sum}, 0f00000000;")).collect::<String>()
    ];
    gpu_asm!("{zeros}");
}

/// A statement of its own, so that it stays before the fence.
#[cube]
pub fn set_left(#[comptime] index: usize, value: f32) {
    gpu_asm!("mov.b32 left{index}, {value};", value = in(_) value);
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
    let (head, tail) = comptime![(shape.head(first_accumulator), shape.tail())];
    gpu_asm!(
        "wgmma.mma_async.sync.aligned.{head}, {left}, {right}, {tail};",
        left = in(_) left, right = in(_) right,
    );
}

/// The same where the left matrix is four registers from `first_left` on.
#[cube]
pub fn wgmma_from_registers(
    #[comptime] first_left: usize,
    right: u64,
    #[comptime] first_accumulator: usize,
    #[comptime] shape: Wgmma,
) {
    let (head, tail) = comptime![(shape.head(first_accumulator), shape.tail())];
    let left = comptime![registers("left", first_left, 4)];
    gpu_asm!("wgmma.mma_async.sync.aligned.{head}, {left}, {right}, {tail};", right = in(_) right);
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
