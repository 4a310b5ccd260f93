//! Channels-last layers with few channels in a group, such as depthwise ones and stems, read where they lie.
//!
//! An item is a segment of one line of rows. A thread goes through all groups for each strip, so
//! memory is read and written in order. A kernel that took one group at a time would use a single
//! cache line of each position, and those lines evict each other.

pub mod gather;
pub mod reduction;
mod sums;

use cubecl::prelude::*;

use crate::{
    gemm::{
        coordinates::{Gather, GatherLaunch, Phase, Row, RowGrid, Rows},
        families::processor::shared::{
            arrays::uninitialised, block::block_capacity, gemm::FIRST_LEVEL, igemm::LONGEST_SUM,
            microkernel::Microkernel, strip::StripLoads,
        },
        problem::Problem,
    },
    internal::{CHANNEL, Device, DeviceKind, Offsets, WIDTH, even_length},
};

/// The most rows in an item, so that one long line can be shared among threads.
const SEGMENT: usize = 128;
/// The rows of a strip that takes the place of two where a line would not fill them.
const LONG_STRIP: usize = 14;
/// A window of up to this many taps is bound by memory.
const FEW_TAPS: usize = 9;
/// The most channels of a picture: red, green, blue and alpha.
const PICTURE_CHANNELS: usize = 4;
/// Images of more bytes than this come from memory, where a strip's steps defeat the hardware's prefetch.
const CACHED_BYTES: usize = 8 << 20;

pub fn is_bound_by_memory(problem: &Problem) -> bool {
    problem.phase_taps() <= FEW_TAPS
}

/// What the lanes of a vector of sums are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lanes {
    /// Groups of one channel, which each read their own lane of the source.
    Groups,
    /// Outputs of one group, which all read the same element. The weights are the direct
    /// convolution's, in panels of `runs` vectors.
    Outputs {
        runs: usize,
        /// The channels of a source that is a packed picture, whose offsets are then constants.
        picture: Option<usize>,
    },
}

impl Lanes {
    /// The vectors of weights that lie side by side for a tap and a channel.
    fn runs(self) -> usize {
        match self {
            Self::Groups => 1,
            Self::Outputs { runs, .. } => runs,
        }
    }

    fn picture(self) -> Option<usize> {
        match self {
            Self::Groups => None,
            Self::Outputs { picture, .. } => picture,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct InOrder {
    vector: Microkernel,
    lanes: Lanes,
    strip: StripLoads,
    long_strip: Option<StripLoads>,
    segments: RowGrid,
    /// The vectors of outputs at each position.
    all_panels: usize,
    /// The most of them in an item, and the most that they make with all of their taps.
    panels: usize,
    capacity: usize,
}

impl InOrder {
    /// Present if each group is one channel, and they fill a vector.
    pub fn depthwise(
        device: &Device,
        problem: &Problem,
        vector: Microkernel,
        capacity: usize,
    ) -> Option<Self> {
        let fits = problem.channels() * problem.outputs() == 1 && problem.groups >= vector.lanes;
        fits.then(|| Self::new(device, problem, vector, Lanes::Groups, capacity))?
    }

    /// Present if a group's weights fit the first-level cache, as a stem's do, and its windows overlap.
    pub fn narrow(device: &Device, problem: &Problem, microkernel: Microkernel) -> Option<Self> {
        let (strip, capacity) = (StripLoads::new(device, problem), block_capacity(device));
        let fits = device.kind == DeviceKind::Processor
            && problem.k() <= LONGEST_SUM
            && problem.k().saturating_mul(problem.outputs()) <= FIRST_LEVEL / size_of::<f32>()
            && problem.phase_taps() <= capacity
            && strip.products().len() < strip.rows * strip.together
            && microkernel.dots.is_none()
            // Overlapping vectors write some outputs twice, and would add such a residual twice.
            && !problem.finish.in_place;
        let picture = Some(problem.channels())
            .filter(|&count| count <= PICTURE_CHANNELS && count == problem.source.strides[WIDTH]);
        let lanes = Lanes::Outputs { runs: microkernel.runs, picture };
        let narrow = fits.then(|| Self::new(device, problem, microkernel, lanes, capacity))??;
        // A stem's lines are long, so their ends would not repay compiling a second strip.
        let has_long = problem.groups > 1 && LONG_STRIP + strip.together < device.vector_registers;
        Some(Self {
            long_strip: has_long.then_some(StripLoads { rows: LONG_STRIP, ..strip }),
            ..narrow
        })
    }

    /// Present if a vector of channels is one access to every image.
    fn new(
        device: &Device,
        problem: &Problem,
        vector: Microkernel,
        lanes: Lanes,
        capacity: usize,
    ) -> Option<Self> {
        let mut images =
            [&problem.source, &problem.output].into_iter().chain(&problem.finish.residual);
        let all_panels = match lanes {
            Lanes::Groups => vector.panels(problem.groups),
            Lanes::Outputs { .. } => problem.groups * problem.outputs().div_ceil(vector.lanes),
        };
        images.all(|image| image.strides[CHANNEL] == 1).then(|| Self {
            vector,
            lanes,
            strip: StripLoads::new(device, problem),
            long_strip: None,
            segments: RowGrid::of(problem, [1, 1, SEGMENT]),
            all_panels,
            panels: even_length(all_panels, capacity / problem.phase_taps()),
            capacity,
        })
    }

    /// How many items share the groups of a segment.
    fn chunks(&self) -> usize {
        self.all_panels.div_ceil(self.panels)
    }

    /// The operations on vectors in one item.
    fn work(&self, problem: &Problem) -> usize {
        let rows = problem.row_extents()[2].min(SEGMENT).next_multiple_of(self.strip.rows);
        rows * self.panels * (problem.k() + 4)
    }

    fn arg(&self, problem: &Problem) -> SegmentsLaunch {
        SegmentsLaunch::new(
            GatherLaunch::comparing(problem),
            self.segments.arg(),
            problem.row_extents()[2],
            problem.groups,
            self.all_panels,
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
    all_panels: usize,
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

    /// The first of a chunk's vectors, and the one after its last.
    fn panels(&self, chunk: usize) -> (usize, usize) {
        let first = chunk * self.panels;
        (first, min(first + self.panels, self.all_panels))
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
