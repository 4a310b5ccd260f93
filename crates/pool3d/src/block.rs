//! The results that one unit of an unrolled kernel owns, and the pattern in which it reads.

use conv_core::{
    Result, Variant,
    internal::{
        Axis, CHANNEL, Cell, CellGrid, Device, Layout, Row, Runs, Stencil, WIDTH, dividing_width,
        first_read, unavailable,
    },
};
use cubecl::prelude::*;

use crate::{problem::Problem, windows::Extents};

/// Results are kept in registers, beside their indices. A 2×2×2 block of 8 channels just fits.
const MOST_RESULTS: usize = 64;
/// Bounds the length of the code. A 3×3×3 window for 2×2 results of 8 channels just fits.
const MOST_TERMS: usize = 1024;

/// How a unit's work lies in its tensors.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub runs: Runs,
    /// Its channels.
    pub run: usize,
    /// Its neighbouring results along the width.
    pub written: usize,
    /// How far its reads along the width lie from the next unit's.
    pub read: usize,
}

impl Share {
    /// A run of channels at one place. Where they are not contiguous, it still shares the place's
    /// coordinates between them.
    pub fn of_channels(variant: Variant, device: &Device, image: &Layout) -> Result<Self> {
        let runs = Runs::new(variant, device, image.dtype)?;
        Ok(Self { runs, run: runs.of_channels(image.shape[CHANNEL]), written: 1, read: 1 })
    }

    /// One channel, in vectors along the width.
    pub fn of_width(device: &Device, image: &Layout, written: usize, read: usize) -> Result<Self> {
        Ok(Self {
            runs: Runs::new(Variant::VectorWidth, device, image.dtype)?,
            run: 1,
            written,
            read,
        })
    }

    /// The elements of each load from a tensor that the unit reads.
    pub fn load_width(&self, layout: &Layout) -> usize {
        self.access_width(layout, self.read)
    }

    /// The elements of each access to a tensor that has the shape of the unit's results.
    pub fn store_width(&self, layout: &Layout) -> usize {
        self.access_width(layout, self.written)
    }

    fn access_width(&self, layout: &Layout, columns: usize) -> usize {
        let widest = self.runs.widest_access(layout);
        widest.min(if self.runs.axis == WIDTH { dividing_width(columns, widest) } else { self.run })
    }
}

/// A stencil for each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub depth: Stencil,
    pub height: Stencil,
    pub width: Stencil,
}

/// One of a unit's results meeting an element of a row that it reads.
#[derive(Clone, Copy, Debug)]
pub struct Meeting {
    pub slot: usize,
    pub column: usize,
    pub tap_number: usize,
}

impl Block {
    /// Plans a block around `image`, the larger tensor, from either constructor of [`Stencil`].
    pub fn plan(
        problem: &Problem,
        image: &Layout,
        device: &Device,
        stencil: fn(&Axis, usize) -> Stencil,
    ) -> Result<(Self, Share)> {
        if problem.adaptive || !problem.axes.iter().all(Stencil::fits) {
            return unavailable(Variant::Unrolled, "the windows vary in size, or are too long");
        }
        // A processor's runs along the width are shortened until the block fits.
        let (widest, least) = (device.widest_run(image.dtype), device.widest_vector(image.dtype));
        let mut widths =
            std::iter::successors(Some(widest), |&width| (width > least).then_some(width / 2));
        let planned = widths.find_map(|widest| {
            Self::in_vectors(problem, image, device, stencil, widest).transpose()
        });
        planned.unwrap_or_else(|| {
            unavailable(Variant::Unrolled, "the window is too large for a unit's registers")
        })
    }

    /// The block that fits a unit, if one does, where runs along the width are at most `widest` long.
    fn in_vectors(
        problem: &Problem,
        image: &Layout,
        device: &Device,
        stencil: fn(&Axis, usize) -> Stencil,
        widest: usize,
    ) -> Result<Option<(Self, Share)>> {
        let [depth, height, width] = &problem.axes;
        let vector = image.vector_width(WIDTH, widest);
        let windows = Stencil::aligning_windows(width, vector);
        let width_stencil = stencil(width, windows);
        let share = if vector > 1 {
            // One of the two sides moves by windows and the other by their strides.
            let written = width_stencil.owned;
            Share::of_width(device, image, written, windows * windows * width.stride / written)?
        } else {
            Share::of_channels(Variant::VectorChannels, device, image)?
        };

        // A cube covers few rows, so it fetches overlapping rows once for each window unless its
        // units own two: `i3d-mixed3b` moves half as much through L2 with them.
        let doubled = |axis: &Axis| if axis.stride == 1 && axis.kernel > 1 { 2 } else { 1 };
        let tall = if vector > 1 { 1 } else { doubled(height) };
        // A processor's longer runs lie in vector registers, and take no more code.
        let registers = share.run.min(device.widest_vector(image.dtype));
        let block = [(doubled(depth), tall), (1, 1)]
            .into_iter()
            .map(|(deep, tall)| Self {
                depth: stencil(depth, deep),
                height: stencil(height, tall),
                width: width_stencil,
            })
            .find(|block| {
                block.slots() * registers <= MOST_RESULTS && block.terms() * registers <= MOST_TERMS
            });
        // Results that fill the registers leave no room for the loads of several windows.
        let is_crowded = |block: &Self| {
            let reads = [block.depth, block.height, block.width].map(|stencil| stencil.read.count);
            device.is_gpu()
                && block.slots() * share.run == MOST_RESULTS
                && share.run > 4
                && reads != [1; 3]
        };
        let run = if block.as_ref().is_some_and(is_crowded) { share.run / 2 } else { share.run };
        Ok(block.map(|block| (block, Share { run, ..share })))
    }

    /// Cuts a grid of single results into blocks.
    pub fn cut(&self, cells: CellGrid) -> CellGrid {
        let cells = cells.with_runs(2, self.depth.owned).with_runs(3, self.height.owned);
        cells.with_runs(WIDTH, self.width.owned)
    }

    pub fn slots(&self) -> usize {
        self.depth.owned * self.height.owned * self.width.owned
    }

    /// The depth, height and width of a slot within the block.
    pub fn place(&self, slot: usize) -> (usize, usize, usize) {
        let (row, column) = (slot / self.width.owned, slot % self.width.owned);
        (row / self.height.owned, row % self.height.owned, column)
    }

    /// The depth and height of each row that the unit reads, in order, with every use of it.
    pub fn lines(&self) -> Vec<(usize, usize, Vec<Meeting>)> {
        let heights = |z| (0..self.height.read.count).map(move |y| (z, y, self.meetings(z, y)));
        let lines = (0..self.depth.read.count).flat_map(heights);
        lines.filter(|(.., meetings)| !meetings.is_empty()).collect()
    }

    /// Each slot's come from left to right.
    fn meetings(&self, z: usize, y: usize) -> Vec<Meeting> {
        let meeting = |slot: usize, column: usize| {
            let (depth, height, width) = self.place(slot);
            let row =
                self.depth.tap(depth, z)? * self.height.kernel + self.height.tap(height, y)?;
            let tap_number = row * self.width.kernel + self.width.tap(width, column)?;
            Some(Meeting { slot, column, tap_number })
        };
        let columns = 0..self.width.read.count;
        columns
            .flat_map(|column| (0..self.slots()).filter_map(move |slot| meeting(slot, column)))
            .collect()
    }

    fn terms(&self) -> usize {
        let stencils = [self.depth, self.height, self.width];
        stencils.iter().map(|stencil| stencil.kernel * stencil.joined_by(0).len()).product()
    }
}

/// One of [`Block::lines`] for the block at `cell`, in a tensor with these extents.
#[cube]
pub fn line_of(
    cell: &Cell,
    #[comptime] block: Block,
    z: usize,
    y: usize,
    extents: &Extents,
) -> Row {
    let at = &cell.position;
    let (z, y) = (first_read(at[0], block.depth) + z, first_read(at[1], block.height) + y);
    extents.row(cell, z, y, first_read(at[2], block.width))
}
