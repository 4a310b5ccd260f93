//! Depthwise layers whose groups are neighbours in memory, read where they lie.
//!
//! An item is a segment of one line of rows. A thread goes through all of its vectors of groups for
//! each strip, so memory is read and written in order, which a halo of one vector cannot do.

pub mod gather;
pub mod reduction;

use cubecl::prelude::*;

use super::strip::StripLoads;
use crate::{
    gemm::{
        coordinates::{Gather, GatherLaunch, Phase, Row, RowGrid, Rows},
        families::processor::shared::{arrays::uninitialised, microkernel::Microkernel},
        problem::Problem,
    },
    internal::{CHANNEL, Device, Offsets, WIDTH},
};

/// The most rows in an item, so that one long line can be shared among threads.
const SEGMENT: usize = 128;
/// A window of up to this many taps is bound by memory.
const FEW_TAPS: usize = 9;

pub fn is_bound_by_memory(problem: &Problem) -> bool {
    problem.phase_taps() <= FEW_TAPS
}

#[derive(Clone, Copy, Debug)]
pub struct InOrder {
    vector: Microkernel,
    strip: StripLoads,
    segments: RowGrid,
    /// The most vectors of groups in an item, and the most that they make with all of their taps.
    panels: usize,
    capacity: usize,
}

impl InOrder {
    /// Present if each group is one channel, and a vector of them is one access to every image.
    pub fn new(
        device: &Device,
        problem: &Problem,
        vector: Microkernel,
        capacity: usize,
    ) -> Option<Self> {
        let mut images =
            [&problem.source, &problem.output].into_iter().chain(&problem.finish.residual);
        let fits = problem.channels() * problem.outputs() == 1
            && problem.groups >= vector.lanes
            && images.all(|image| image.strides[CHANNEL] == 1);
        let panels = vector.panels(problem.groups);
        fits.then(|| Self {
            vector,
            strip: StripLoads::new(device, problem),
            segments: RowGrid::of(problem, [1, 1, SEGMENT]),
            panels: panels.div_ceil(panels.div_ceil(capacity / problem.phase_taps())),
            capacity,
        })
    }

    /// How many items share the groups of a segment.
    fn chunks(&self, problem: &Problem) -> usize {
        self.vector.panels(problem.groups).div_ceil(self.panels)
    }

    /// The operations on vectors in one item.
    fn work(&self, problem: &Problem) -> usize {
        let rows = problem.row_extents()[2].min(SEGMENT).next_multiple_of(self.strip.rows);
        rows * self.panels * (problem.phase_taps() + 4)
    }

    fn arg(&self, problem: &Problem) -> SegmentsLaunch {
        SegmentsLaunch::new(
            GatherLaunch::comparing(problem),
            self.segments.arg(),
            problem.row_extents()[2],
            problem.groups,
            self.panels,
            self.strip,
        )
    }
}

#[derive(CubeType, CubeLaunch)]
struct Segments {
    gather: Gather,
    rows: Rows,
    /// The rows of a whole line.
    width: usize,
    groups: usize,
    panels: usize,
    #[cube(comptime)]
    strip: StripLoads,
}

/// The runs of taps whose lines are inside the source.
#[derive(CubeType)]
struct Runs {
    count: usize,
    /// For each, its first tap, and the coordinate along the width and the offset of its first place.
    taps: Array<usize>,
    across: Array<usize>,
    offsets: Array<usize>,
}

#[cube]
impl Runs {
    fn new(#[comptime] capacity: usize) -> Runs {
        Runs {
            count: 0,
            taps: uninitialised::<usize>(capacity),
            across: uninitialised::<usize>(capacity),
            offsets: uninitialised::<usize>(capacity),
        }
    }
}

#[cube]
impl Segments {
    fn length(&self, first: &Row) -> usize {
        min(self.width - first.position[2], SEGMENT)
    }

    /// The first of a chunk's vectors of groups, and the one after its last.
    fn panels<V: Size>(&self, chunk: usize) -> (usize, usize) {
        let first = chunk * self.panels;
        (first, min(first + self.panels, self.groups.div_ceil(V::value())))
    }

    /// Lists the runs of the segment that starts at `first`.
    fn find_runs(&self, source: &Offsets, phase: &Phase, first: &Row, runs: &mut Runs) {
        let (gather, lead) = (&self.gather, comptime![self.strip.lead()]);
        let patch = gather.patch(source, 0, phase, first);
        runs.count = 0;
        for z in 0..phase.axes.index(0usize).taps {
            for y in 0..phase.axes.index(1usize).taps {
                let together = comptime![self.strip.together];
                for x in range_stepped(0, phase.axes.index(2usize).taps, together) {
                    let mut counts = Sequence::<usize>::new();
                    counts.push(z);
                    counts.push(y);
                    counts.push(x);
                    let tap = gather.tap(source, phase, &counts);
                    runs.taps[runs.count] = tap.index;
                    runs.across[runs.count] = patch.origin[2] + tap.shift[2] - lead;
                    runs.offsets[runs.count] =
                        patch.offset + tap.source_offset - lead * source.stride(WIDTH);
                    runs.count += usize::cast_from(
                        gather.inside_on(0usize, &patch, &tap)
                            & gather.inside_on(1usize, &patch, &tap),
                    );
                }
            }
        }
    }
}
