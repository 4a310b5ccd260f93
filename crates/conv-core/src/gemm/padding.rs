//! Padding that holds the input's own values: a padded copy before a GEMM, or a fold after a dgrad.
//!
//! A unit writes one run. The fold gathers each element's copies in a fixed order, from a gradient
//! that is still in the accumulators' type, so it is rounded once. The kernel is bound by memory.

use cubecl::prelude::*;

use super::precision::accumulator_type;
use crate::{
    PadMode, Result,
    internal::{
        Border, Buffer, CellGrid, Cells, ConvGeometry, Device, Dispatch, Layout, Movement,
        RunCells, Runs, Schedule, Strided, Transfer, WIDTH, expect_within, launch,
        saturating_product,
    },
};

/// The most copies that a unit of a fold adds up. A longer loop would be slow, would drift, and could
/// be cut short by a software driver.
const MOST_COPIES: usize = 1024;
/// The places of a long border that a unit adds into one.
const FAN_IN: usize = 64;

/// A caller's image, and the copy with its borders that a GEMM reads or writes in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PaddedCopy {
    pub image: Layout,
    pub borders: [Border; 3],
    copy: Layout,
    folds: bool,
}

/// The tensor for the GEMM, which is the image itself if all its padding is zeros.
type Restated = Result<(Layout, Option<PaddedCopy>)>;

impl PaddedCopy {
    /// Moves the geometry's borders into its input.
    pub fn of_input(device: &Device, geometry: &mut ConvGeometry, input: Layout) -> Restated {
        Self::restate(device, geometry, input, false)
    }

    /// The same for the gradient of that input.
    pub fn of_gradient(device: &Device, geometry: &mut ConvGeometry, gradient: Layout) -> Restated {
        Self::restate(device, geometry, gradient, true)
    }

    fn restate(
        device: &Device,
        geometry: &mut ConvGeometry,
        image: Layout,
        folds: bool,
    ) -> Restated {
        let (borders, mut shape) = (geometry.borders, image.shape);
        if borders == [Border::default(); 3] {
            return Ok((image, None));
        }
        for ((axis, border), extent) in geometry.axes.iter_mut().zip(borders).zip(&mut shape[2..]) {
            *extent += border.before + border.after;
            (axis.input, axis.before) = (*extent, axis.before - border.before);
        }
        let dtype = if folds { accumulator_type(image.dtype) } else { image.dtype };
        let copy = Layout::packed(shape, image.lane_axis(), dtype);
        // Counted for one image at least, since an empty batch does not excuse an overflow.
        let bytes = Layout { shape: shape.map(|extent| extent.max(1)), ..copy }.bytes();
        expect_within("bytes in one buffer", bytes, device.memory.max_page_size)?;
        let copy = Layout { buffer: Buffer::Workspace(0), ..copy };
        Ok((copy, Some(Self { image, borders, copy, folds })))
    }

    /// Comes first in a schedule, so that the copy is its first workspace.
    pub fn prepare(self, schedule: &mut Schedule) -> Result<()> {
        schedule.workspace(self.copy)?;
        if self.folds {
            Ok(())
        } else {
            self.schedule(schedule, "pad the input", [self.image, self.copy])
        }
    }

    /// Comes last.
    pub fn finish(mut self, schedule: &mut Schedule) -> Result<()> {
        if self.folds {
            while saturating_product(self.borders.map(most_copies)) > MOST_COPIES {
                self.shorten_longest_border(schedule)?;
            }
            self.schedule(schedule, "fold the padding back", [self.copy, self.image])?;
        }
        Ok(())
    }

    /// All of a replicated border folds to one place, so its far part can be added to its near part.
    fn shorten_longest_border(&mut self, schedule: &mut Schedule) -> Result<()> {
        let index = (0..3).max_by_key(|&index| most_copies(self.borders[index])).unwrap_or(0);
        let (axis, border) = (index + 2, &mut self.borders[index]);
        let (extent, is_before) = (self.copy.shape[axis], border.before > border.after);
        let side = if is_before { &mut border.before } else { &mut border.after };
        let (length, kept) = (*side, side.div_ceil(FAN_IN));
        let (strip, first_kept, rest) = match is_before {
            true => (0..length, length - kept, length - kept..extent),
            false => (extent - length..extent, 0, 0..extent - length + kept),
        };
        let strip = self.copy.narrow(axis, &strip);
        (*side, self.copy) = (kept, self.copy.narrow(axis, &rest));

        let cells = CellGrid::new(strip.narrow(axis, &(0..kept)).shape, strip.lane_axis());
        let dispatch = Dispatch::flat(schedule.device, cells.count(), [&strip], 2 * length)?;
        // SAFETY: the strip lies in the copy, and each unit reads and writes only its own residue.
        schedule.push("shorten a border", dispatch, move |on| unsafe {
            launch!(add_residues, on;
                cells.arg(),
                on.bind(&strip),
                length,
                kept,
                first_kept,
                index,
                strip.dtype,
            );
        });
        Ok(())
    }

    fn schedule(
        self,
        schedule: &mut Schedule,
        job: &str,
        [source, target]: [Layout; 2],
    ) -> Result<()> {
        let (device, runs) = (schedule.device, Runs::along(schedule.device, &self.image)?);
        let crosses_border = runs.axis == WIDTH && self.borders[2].mode != PadMode::Zeros;
        let movement = if crosses_border { Movement::Apart } else { Movement::Together };
        let transfer = Transfer::new(device, &runs, [&source, &target], movement);
        let dispatch =
            Dispatch::flat(device, transfer.cells(target.shape).count(), [&source, &target], 0)?;
        // SAFETY: `Operands` found the image inside its buffer, the widths divide the layouts, and
        // the geometry holds each border to what its mode can take from the image.
        schedule.push(job, dispatch, move |on| unsafe {
            let axes = self.borders.into_iter().zip(self.image.spatial());
            launch!(cross_borders, on;
                transfer.run,
                transfer.load,
                transfer.store,
                transfer.arg(target.shape),
                axes.map(|(Border { mode, before, after }, size)| {
                    PaddedAxisLaunch::new(size, before, after, mode, self.folds)
                })
                .collect(),
                on.bind(&source),
                on.bind(&target),
                crosses_border && transfer.run > 1,
                [source.dtype, target.dtype],
            );
        });
        Ok(())
    }
}

/// A bound on the places along one axis of the copy that hold one element of the image.
fn most_copies(border: Border) -> usize {
    if border.mode == PadMode::Replicate { 1 + border.before + border.after } else { 3 }
}

/// Each of the `kept` places from `first_kept` on, along spatial axis `axis`, becomes the sum of all
/// that are a multiple of `kept` away from it.
#[cube(launch_unchecked, address_type = "dynamic")]
fn add_residues<A: Numeric>(
    cells: &Cells,
    strip: &mut Strided<A, Const<1>>,
    length: usize,
    kept: usize,
    first_kept: usize,
    #[comptime] axis: usize,
    #[define(A)] _type: ElemType,
) {
    let (cell, stride) = (cells.claim(), strip.stride(comptime![axis + 2]));
    let line = strip.offset(&cell) - cell.position[axis] * stride;
    let own = first_kept + cell.position[axis];
    let mut sum = Vector::<A, Const<1>>::zero();
    for place in range_stepped(own % kept, length, kept) {
        sum += strip.load(line + place * stride);
    }
    strip.write::<A, Const<1>>(line + own * stride, 0, sum);
}

#[derive(CubeType, CubeLaunch)]
struct PaddedAxis {
    size: usize,
    before: usize,
    after: usize,
    #[cube(comptime)]
    mode: PadMode,
    #[cube(comptime)]
    folds: bool,
}

/// The coordinates of the source that one coordinate of the target takes: its own, and in a fold a
/// range in each border.
#[derive(CubeType)]
struct Sources {
    own: usize,
    first_before: usize,
    count_before: usize,
    first_after: usize,
    count: usize,
}

#[cube]
impl Sources {
    fn get(&self, index: usize) -> usize {
        let is_before = index <= self.count_before;
        let border =
            select(is_before, self.first_before, self.first_after - self.count_before) + index - 1;
        select(index == 0, self.own, border)
    }
}

#[cube]
impl PaddedAxis {
    /// The coordinate of the image that the copy holds at `padded`.
    fn original(&self, padded: usize) -> usize {
        let (mode, inside) = (comptime![self.mode], padded - self.before);
        let (is_before, is_after) = (padded < self.before, padded >= self.before + self.size);
        if comptime![mode == PadMode::Reflect] {
            select(is_before, 0 - inside, select(is_after, 2 * self.size - 2 - inside, inside))
        } else if comptime![mode == PadMode::Circular] {
            select(is_before, inside + self.size, select(is_after, inside - self.size, inside))
        } else {
            select(is_before, 0, min(inside, self.size - 1))
        }
    }

    /// Where the copy holds the image's coordinate `index`.
    fn copies(&self, index: usize) -> Sources {
        let mode = comptime![self.mode];
        let (own, from_end, end) =
            (self.before + index, self.size - 1 - index, self.before + self.size);
        if comptime![mode == PadMode::Reflect] {
            let count_before = usize::cast_from(index - 1 < self.before);
            let count = 1 + count_before + usize::cast_from(from_end - 1 < self.after);
            Sources {
                own,
                first_before: self.before - index,
                count_before,
                first_after: end + from_end - 1,
                count,
            }
        } else if comptime![mode == PadMode::Circular] {
            let count_before = usize::cast_from(from_end < self.before);
            let count = 1 + count_before + usize::cast_from(index < self.after);
            Sources {
                own,
                first_before: own - self.size,
                count_before,
                first_after: end + index,
                count,
            }
        } else {
            let count_before = select(index == 0, self.before, 0);
            let count = 1 + count_before + select(from_end == 0, self.after, 0);
            Sources { own, first_before: 0, count_before, first_after: end, count }
        }
    }

    /// Whether no border touches the `count` coordinates of the target from `first` on.
    fn is_clear(&self, first: usize, count: usize) -> bool {
        if comptime![self.folds] {
            let border = max(self.before, self.after);
            (first > border) & (first + count + border < self.size)
        } else {
            (first >= self.before) & (first + count <= self.before + self.size)
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn cross_borders<S: Numeric, T: Numeric, R: Size, Load: Size, Store: Size>(
    cells: &RunCells,
    axes: &Sequence<PaddedAxis>,
    source: &Strided<S, Load>,
    target: &mut Strided<T, Store>,
    #[comptime] runs_cross_border: bool,
    #[define(S, T)] _types: [ElemType; 2],
) {
    let place = cells.claim();
    let (offset, step) = (target.offsets.at(&place), cells.target_step(&target.offsets));
    let source_step = cells.source_step(&source.offsets);
    if !comptime![runs_cross_border].runtime() | axes.index(2usize).is_clear(place[4], R::value()) {
        let values = collect::<S, Load, R>(axes, source, &place, 0, source_step);
        target.write::<S, R>(offset, step, values);
    } else if comptime![runs_cross_border] {
        for lane in 0..R::value() {
            let value = collect::<S, Load, Const<1>>(axes, source, &place, lane, source_step);
            target.write::<S, Const<1>>(offset + lane * step, step, value);
        }
    }
}

/// The run that starts `shift` along the width from `place`.
#[cube]
fn collect<S: Numeric, N: Size, R: Size>(
    axes: &Sequence<PaddedAxis>,
    source: &Strided<S, N>,
    place: &Sequence<usize>,
    shift: usize,
    step: usize,
) -> Vector<S, R> {
    let (depth, height, width) = (axes.index(0usize), axes.index(1usize), axes.index(2usize));
    let volume = source.channel_offset(place[0], place[1]);
    if comptime![width.folds] {
        let (along_depth, along_height, along_width) =
            (depth.copies(place[2]), height.copies(place[3]), width.copies(place[4] + shift));
        let mut sum = Vector::<S, R>::zero();
        for z in 0..along_depth.count {
            for y in 0..along_height.count {
                let row = volume
                    + along_depth.get(z) * source.stride(2usize)
                    + along_height.get(y) * source.stride(3usize);
                for x in 0..along_width.count {
                    sum +=
                        source.read::<S, R>(row + along_width.get(x) * source.stride(WIDTH), step);
                }
            }
        }
        sum
    } else {
        let row = volume
            + depth.original(place[2]) * source.stride(2usize)
            + height.original(place[3]) * source.stride(3usize);
        source.read::<S, R>(row + width.original(place[4] + shift) * source.stride(WIDTH), step)
    }
}
