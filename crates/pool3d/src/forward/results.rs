//! Where a forward pass puts its finished windows.

use conv_core::internal::{Row, Strided, write_strip};
use cubecl::prelude::*;

use super::running::Running;
use crate::{indices::Indices, reduction::Rule, windows::Windows};

#[derive(CubeType, CubeLaunch)]
pub struct Results<O: Numeric, I: Numeric, Store: Size, IndexStore: Size> {
    output: Strided<O, Store>,
    indices: Indices<I, IndexStore>,
}

#[cube]
impl<O: Numeric, I: Numeric, Store: Size, IndexStore: Size> Results<O, I, Store, IndexStore> {
    /// Finishes `count` neighbouring slots, and writes them as a strip of `row`.
    pub fn write<A: Float, P: Int, R: Size>(
        &mut self,
        rule: &Rule,
        windows: &Windows,
        running: &Running<A, P, R>,
        row: &Row,
        #[comptime] first_slot: usize,
        #[comptime] count: usize,
    ) {
        let at = &row.first.position;
        let mut values = Sequence::new();
        let mut indices = Sequence::new();
        #[unroll]
        for column in 0..count {
            let slot = comptime![first_slot + column];
            let divisor = windows.divisor(at[0], at[1], at[2] + column);
            values.push(rule.finish::<A, R>(running.total(slot), divisor));
            indices.push(running.indices[slot]);
        }
        let offset = self.output.offset(&row.first);
        write_strip::<O, Store, A, R>(&mut self.output, offset, row, &values);
        self.indices.write::<P, R>(row, &indices);
    }
}
