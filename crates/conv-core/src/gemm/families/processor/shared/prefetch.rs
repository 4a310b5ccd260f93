//! Software prefetch, so that memory works while a thread multiplies.
//!
//! With each iteration of the microkernel, a thread asks for a little more of what its next block will need.

use std::cmp::Reverse;

use cubecl::prelude::*;

use crate::{
    gemm::problem::Problem,
    internal::{Bindings, CHANNEL, Device, DeviceKind, Layout, instructions::prefetch},
};

const CACHE_LINE: usize = 64;
/// Each takes two general registers around the microkernel.
const MOST_OPERANDS: usize = 2;

/// A tensor that a launch goes through evenly, with its rows or with its panels. All sizes are bytes.
#[derive(Clone, Copy)]
pub struct Prefetch {
    tensor: Layout,
    first: usize,
    for_a_row: f32,
    for_a_panel: usize,
    for_an_iteration: usize,
}

impl Prefetch {
    /// A problem's source, if it is channels-last. A row takes `iterations` of the microkernel.
    pub fn source(problem: &Problem, iterations: f32) -> Option<Self> {
        let furthest = problem.axes.iter().zip(&problem.source.strides[2..]).map(|(axis, step)| {
            let last_tap = axis.least_source().saturating_add_unsigned(axis.source_spread());
            last_tap.max(0).unsigned_abs().min(axis.source) * step
        });
        Self::image(problem, problem.source, furthest.sum(), iterations)
    }

    /// The same for its output.
    pub fn output(problem: &Problem, iterations: f32) -> Option<Self> {
        Self::image(problem, problem.output, 0, iterations)
    }

    /// A packed weight of `count` panels, each of which takes `iterations`.
    pub fn panels(tensor: Layout, count: usize, iterations: f32) -> Option<Self> {
        let for_a_panel = tensor.bytes() / count.max(1);
        let for_an_iteration = (for_a_panel as f32 / iterations).ceil() as usize;
        // A smaller weight stays in the second-level cache.
        (count > 1 && tensor.bytes() > 1 << 20).then_some(Self {
            tensor,
            first: 0,
            for_a_row: 0.0,
            for_a_panel,
            for_an_iteration,
        })
    }

    fn image(problem: &Problem, tensor: Layout, lead: usize, iterations: f32) -> Option<Self> {
        let size = tensor.dtype.size();
        let for_a_row =
            (tensor.index_bound() - tensor.start) as f32 * size as f32 / problem.rows() as f32;
        let (first, for_an_iteration) =
            ((tensor.start + lead) * size, (for_a_row / iterations).ceil() as usize);
        (tensor.lane_axis() == CHANNEL).then_some(Self {
            tensor,
            first,
            for_a_row,
            for_a_panel: 0,
            for_an_iteration,
        })
    }
}

/// The operands that a launch prefetches.
pub struct Prefetches(Vec<Prefetch>);

impl Prefetches {
    /// The fastest of `operands`. Their count does not depend on an image's size, so a new size compiles nothing.
    pub fn new(device: &Device, operands: impl IntoIterator<Item = Option<Prefetch>>) -> Self {
        let mut operands = Vec::from_iter(operands.into_iter().flatten());
        operands.sort_by_key(|operand| Reverse(operand.for_an_iteration));
        operands.truncate(if device.kind == DeviceKind::Processor { MOST_OPERANDS } else { 0 });
        Self(operands)
    }

    /// For the end of a launch's job.
    pub fn remark(&self) -> &'static str {
        ["", ", prefetching one operand", ", prefetching two operands"][self.0.len()]
    }

    pub fn arg(&self, on: &Bindings) -> SequenceArg<Bytes> {
        let bytes = |operand: &Prefetch| {
            let length = operand.tensor.index_bound() * operand.tensor.dtype.size();
            BytesLaunch::new(
                on.buffer(&operand.tensor, length),
                operand.first,
                operand.for_a_row,
                operand.for_a_panel,
                operand.for_an_iteration.clamp(1, CACHE_LINE),
            )
        };
        self.0.iter().map(bytes).collect()
    }
}

/// A [`Prefetch`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Bytes {
    values: Box<[u8]>,
    first: usize,
    for_a_row: f32,
    for_a_panel: usize,
    for_an_iteration: usize,
}

/// A thread's place in the operands.
///
/// One count of iterations moves them all. LLVM would give a place for each a vector register to share.
#[derive(CubeType)]
pub struct Prefetcher {
    starts: Array<usize>,
    iteration: usize,
}

#[cube]
impl Prefetcher {
    pub fn new() -> Prefetcher {
        Prefetcher { starts: Array::new(MOST_OPERANDS), iteration: 0 }
    }

    pub fn seek(&mut self, operands: &Sequence<Bytes>, row: usize, panel: usize) {
        self.iteration = 0;
        #[unroll]
        for index in 0..operands.len() {
            let operand = operands.index(index);
            let rows = usize::cast_from(f32::cast_from(row) * operand.for_a_row);
            self.starts[index] = operand.first + rows + panel * operand.for_a_panel;
        }
    }

    pub fn advance(&mut self, operands: &Sequence<Bytes>) {
        #[unroll]
        for index in 0..operands.len() {
            let operand = operands.index(index);
            prefetch::<u8>(
                &operand.values,
                self.starts[index] + self.iteration * operand.for_an_iteration,
            );
        }
        self.iteration += 1;
    }
}
