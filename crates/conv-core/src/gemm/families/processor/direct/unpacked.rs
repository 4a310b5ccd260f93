//! A weight that each thread packs for itself, a tap at a time, just before it multiplies by it.
//!
//! With one block of rows every weight is used once. Packing it first would take it through memory
//! three times, which is most of the time of a layer such as resnet-stage4-single.

use cubecl::prelude::*;

use crate::{
    gemm::{
        families::processor::shared::{
            block::block_capacity,
            lines::{Line, Lines, Steps},
            microkernel::Microkernel,
        },
        problem::Problem,
    },
    internal::{
        BATCH, Bindings, CHANNEL, Device, OffsetsLaunch, Strided, StridedLaunch, saturating_product,
    },
};

/// Whether one block has all rows, the panels alone can keep the threads busy, and a tap's weights
/// can be loaded as vectors.
pub fn pays(device: &Device, problem: &Problem, microkernel: Microkernel) -> bool {
    let panels = saturating_product([
        problem.groups,
        problem.phases(),
        microkernel.panels(problem.outputs()),
    ]);
    let makes_vectors = problem.channels().min(problem.outputs()) >= microkernel.lanes
        && [BATCH, CHANNEL].iter().any(|&axis| problem.weight.strides[axis] == 1);
    (1..=block_capacity(device) / 2).contains(&problem.rows())
        && panels >= 2 * device.parallelism
        && makes_vectors
}

#[derive(CubeType, CubeLaunch)]
pub struct Unpacked<W: Numeric> {
    weight: Strided<W, Const<1>>,
    group_stride: usize,
    lines: Lines,
    channels: usize,
    columns: usize,
}

impl<W: Numeric> UnpackedLaunch<W> {
    pub fn of(on: &Bindings, problem: &Problem) -> Self {
        let weight = &problem.weight;
        Self::new(
            StridedLaunch::new(
                on.buffer(weight, problem.weight_index_bound()),
                OffsetsLaunch::of(weight),
            ),
            problem.weight_group_stride,
            Steps { row: weight.strides[CHANNEL], column: weight.strides[BATCH] }.arg(),
            problem.channels(),
            problem.outputs(),
        )
    }
}

#[cube]
impl<W: Numeric> Unpacked<W> {
    /// Packs one tap of the panel that starts at a group's `first` column, from vector `to` of `panels` on.
    pub fn pack<A: Numeric, V: Size>(
        &self,
        group: usize,
        first: usize,
        tap: &Sequence<usize>,
        panels: &mut [Vector<A, V>],
        to: usize,
        #[comptime] runs: usize,
    ) {
        let start = group * self.group_stride + self.weight.spatial_offset(tap);
        let line = Line {
            rows: self.channels,
            columns: self.columns - first,
            offset: start + self.weight.channel_offset(first, 0),
            residual: 0,
            vector: to,
            pitch: runs,
        };
        self.lines.load_panel::<W, A, V>(&self.weight, &line, runs, true, panels);
    }
}
