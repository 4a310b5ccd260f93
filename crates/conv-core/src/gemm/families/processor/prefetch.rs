//! Software prefetch, so that memory works while a thread multiplies.
//!
//! CubeCL has no prefetch instruction. So each turn of the innermost loop reads one byte of what the
//! next block will need. These loads go in memory's order, which lets the cache run ahead of them.

use std::cmp::Reverse;

use cubecl::prelude::*;

use super::stretch::{Stretch, Stretches};
use crate::{
    gemm::problem::Problem,
    internal::{Bindings, CHANNEL, Layout},
};

const CACHE_LINE: usize = 64;
/// Each takes two general registers in the innermost loop.
const MOST_STREAMS: usize = 2;

/// A tensor that a launch goes through evenly, with its rows or with its panels. All sizes are bytes.
#[derive(Clone, Copy)]
pub struct Stream {
    tensor: Layout,
    first: usize,
    for_a_row: f32,
    for_a_panel: usize,
    for_a_turn: usize,
}

impl Stream {
    /// A problem's source, if it is channels-last. A row takes `turns` of the innermost loop.
    pub fn source(problem: &Problem, turns: f32) -> Option<Self> {
        let furthest = problem.axes.iter().zip(&problem.source.strides[2..]).map(|(axis, step)| {
            let last_tap = axis.least_source().saturating_add_unsigned(axis.source_spread());
            last_tap.max(0).unsigned_abs().min(axis.source) * step
        });
        Self::image(problem, problem.source, furthest.sum(), turns)
    }

    /// The same for its output.
    pub fn output(problem: &Problem, turns: f32) -> Option<Self> {
        Self::image(problem, problem.output, 0, turns)
    }

    /// A packed weight of `count` panels, each of which takes `turns`.
    pub fn panels(tensor: Layout, count: usize, turns: f32) -> Option<Self> {
        let for_a_panel = tensor.bytes() / count.max(1);
        let for_a_turn = (for_a_panel as f32 / turns).ceil() as usize;
        // A smaller weight stays in the second-level cache.
        (count > 1 && tensor.bytes() > 1 << 20).then_some(Self {
            tensor,
            first: 0,
            for_a_row: 0.0,
            for_a_panel,
            for_a_turn,
        })
    }

    fn image(problem: &Problem, tensor: Layout, lead: usize, turns: f32) -> Option<Self> {
        let size = tensor.dtype.size();
        let for_a_row =
            (tensor.reach() - tensor.start) as f32 * size as f32 / problem.rows() as f32;
        let (first, for_a_turn) =
            ((tensor.start + lead) * size, (for_a_row / turns).ceil() as usize);
        (tensor.lane_axis() == CHANNEL).then_some(Self {
            tensor,
            first,
            for_a_row,
            for_a_panel: 0,
            for_a_turn,
        })
    }
}

/// The streams that a launch prefetches.
pub struct Streams(Vec<Stream>);

impl Streams {
    /// The fastest of `streams`. A launch that is too small to share among threads needs none.
    pub fn new(stretches: &Stretches, streams: impl IntoIterator<Item = Option<Stream>>) -> Self {
        let mut streams = Vec::from_iter(streams.into_iter().flatten());
        streams.sort_by_key(|stream| Reverse(stream.for_a_turn));
        streams.truncate(if stretches.is_shared() { MOST_STREAMS } else { 0 });
        Self(streams)
    }

    /// For the end of a launch's job.
    pub fn remark(&self) -> &'static str {
        ["", ", prefetching one operand", ", prefetching two operands"][self.0.len()]
    }

    pub fn arg(&self, on: &Bindings) -> SequenceArg<Bytes> {
        let bytes = |stream: &Stream| {
            let length = stream.tensor.reach() * stream.tensor.dtype.size();
            BytesLaunch::new(
                on.buffer(&stream.tensor, length),
                length - 1,
                stream.first,
                stream.for_a_row,
                stream.for_a_panel,
                stream.for_a_turn.clamp(1, CACHE_LINE),
            )
        };
        self.0.iter().map(bytes).collect()
    }
}

/// A [`Stream`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Bytes {
    values: Box<[u8]>,
    last: usize,
    first: usize,
    for_a_row: f32,
    for_a_panel: usize,
    for_a_turn: usize,
}

/// A thread's place in the streams.
///
/// One count of turns moves them all. LLVM would give a place for each a vector register to share.
#[derive(CubeType)]
pub struct Prefetcher {
    starts: Array<usize>,
    turn: usize,
    /// The last turn that leaves no buffer.
    last_turn: usize,
    /// 1, or 0 once the streams have stopped.
    step: usize,
    /// Of what was read, which would otherwise be optimised away.
    sum: u32,
}

#[cube]
impl Prefetcher {
    pub fn new() -> Prefetcher {
        Prefetcher { starts: Array::new(MOST_STREAMS), turn: 0, last_turn: 0, step: 0, sum: 0 }
    }

    pub fn seek(&mut self, streams: &Sequence<Bytes>, row: usize, panel: usize) {
        self.turn = 0;
        #[unroll]
        for index in 0..streams.len() {
            let stream = streams.index(index);
            let rows = usize::cast_from(f32::cast_from(row) * stream.for_a_row);
            let start = min(stream.first + rows + panel * stream.for_a_panel, stream.last);
            let turns = (stream.last - start) / stream.for_a_turn;
            self.starts[index] = start;
            self.last_turn = if comptime![index == 0] { turns } else { min(self.last_turn, turns) };
        }
    }

    /// Stops the streams if one would leave its buffer in the next `turns`.
    pub fn prepare(&mut self, turns: usize) {
        self.step = usize::cast_from(self.turn + turns <= self.last_turn);
    }

    pub fn turn(&mut self, streams: &Sequence<Bytes>) {
        #[unroll]
        for index in 0..streams.len() {
            let stream = streams.index(index);
            let place = self.starts[index] + self.turn * stream.for_a_turn;
            self.sum += u32::cast_from(stream.values[place]);
        }
        self.turn += self.step;
    }

    pub fn finish(&self, streams: &Sequence<Bytes>, stretch: &Stretch) {
        let count = streams.len();
        if comptime![count > 0] {
            stretch.discard(self.sum);
        }
    }
}
