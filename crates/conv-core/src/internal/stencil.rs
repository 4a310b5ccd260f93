//! Windows that are known at compile time, and the rows that a unit reads under them.

use cubecl::prelude::*;

use super::{Axis, CHANNEL, Cell, Layout, Strided, WIDTH, dividing_width, saturating_product};

/// One axis of a window, fixed at compile time, for a unit that owns several neighbouring results.
///
/// Forward, the unit owns windows and reads positions. Backward, it owns the positions of a whole
/// number of strides, and reads the windows that cover them. Every unit meets the same pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stencil {
    pub owned: usize,
    pub read: Strip,
    pub kernel: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    backward: bool,
}

impl Stencil {
    /// What a unit reads lives in registers, so it must stay short.
    const LONGEST: usize = 32;

    pub fn fits(axis: &Axis) -> bool {
        axis.span().max(axis.stride).max(axis.before) <= Self::LONGEST
    }

    /// For a unit that owns `windows` windows of an axis that [`Self::fits`].
    pub fn forward(axis: &Axis, windows: usize) -> Self {
        let Axis { kernel, stride, dilation, before, .. } = *axis;
        let read = Strip { count: (windows - 1) * stride + axis.span(), shift: -(before as isize) };
        Self { owned: windows, read, kernel, stride, dilation, before, backward: false }
    }

    /// For a unit that owns `strides` strides of an axis that [`Self::fits`].
    pub fn backward(axis: &Axis, strides: usize) -> Self {
        let (owned, stride) = (strides * axis.stride, axis.stride as isize);
        let first = -(axis.span() as isize - 1 - axis.before as isize).div_euclid(stride);
        let last = (owned - 1 + axis.before) as isize / stride;
        let read = Strip { count: (last + 1 - first) as usize, shift: first };
        Self { owned, read, backward: true, ..Self::forward(axis, strides) }
    }

    /// The fewest windows whose strides add up to whole vectors of `width` positions.
    pub fn aligning_windows(axis: &Axis, width: usize) -> usize {
        width / dividing_width(axis.stride, width)
    }

    /// The tap that joins one of the unit's results to one of the elements that it reads.
    pub fn tap(&self, owned: usize, read: usize) -> Option<usize> {
        let (owned, read) = (owned as isize, self.read.shift + read as isize);
        let (window, position) = if self.backward { (read, owned) } else { (owned, read) };
        let distance = position + self.before as isize - window * self.stride as isize;
        let distance = usize::try_from(distance).ok()?;
        let tap = distance / self.dilation;
        (distance.is_multiple_of(self.dilation) && tap < self.kernel).then_some(tap)
    }

    /// Each (owned, read) pair that `tap` joins.
    pub fn joined_by(&self, tap: usize) -> Vec<(usize, usize)> {
        let reads = |owned| (0..self.read.count).map(move |read| (owned, read));
        let pairs = (0..self.owned).flat_map(reads);
        pairs.filter(|&(owned, read)| self.tap(owned, read) == Some(tap)).collect()
    }
}

/// The first coordinate that a unit reads. One before the tensor's start wraps around, so a single
/// comparison with the length covers both ends.
#[cube]
pub fn first_read(first_owned: usize, #[comptime] stencil: Stencil) -> usize {
    let base =
        if stencil.backward { first_owned / stencil.stride } else { first_owned * stencil.stride };
    base + comptime![stencil.read.shift.max(0).unsigned_abs()]
        - comptime![stencil.read.shift.min(0).unsigned_abs()]
}

/// Neighbours along the width, which start `shift` after the start of an aligned vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strip {
    pub count: usize,
    shift: isize,
}

impl Strip {
    pub fn aligned(count: usize) -> Self {
        Self { count, shift: 0 }
    }

    fn lead(&self, vector: usize) -> usize {
        self.shift.rem_euclid(vector as isize) as usize
    }
}

/// Where a strip starts, and how much of it exists.
#[derive(CubeType)]
pub struct Row {
    pub first: Cell,
    /// Whether the row is inside its tensor at all.
    inside: bool,
    length: usize,
    #[cube(comptime)]
    whole: bool,
}

#[cube]
impl Row {
    /// A row of the volume that `cell` is in.
    pub fn at(cell: &Cell, z: usize, y: usize, x: usize, inside: bool, length: usize) -> Row {
        Row { first: moved(cell, z, y, x), inside, length, whole: false }
    }

    /// The same, for a strip that is known to be inside.
    pub fn whole(cell: &Cell, z: usize, y: usize, x: usize) -> Row {
        Row { first: moved(cell, z, y, x), inside: true, length: 0, whole: true }
    }

    pub fn has(&self, column: usize) -> bool {
        self.holds(self.first.position[2] + column)
    }

    fn holds(&self, x: usize) -> bool {
        if comptime![self.whole] { true.runtime() } else { self.inside & (x < self.length) }
    }
}

/// Another place in the volume that `cell` is in.
#[cube]
pub fn moved(cell: &Cell, z: usize, y: usize, x: usize) -> Cell {
    let mut position = Sequence::new();
    position.push(z);
    position.push(y);
    position.push(x);
    Cell { batch: cell.batch, channel: cell.channel, position }
}

/// A strip of runs of `R` channels from `offset` on, with `fill` for what lies outside the row.
///
/// Accesses wider than a run lie along the width. Their width divides the row's length, so each
/// is wholly inside or wholly outside.
#[cube]
pub fn read_strip<E: Numeric, N: Size, R: Size>(
    tensor: &Strided<E, N>,
    offset: usize,
    row: &Row,
    fill: E,
    #[comptime] strip: Strip,
) -> Sequence<Vector<E, R>> {
    let (access, run) = (N::value(), R::value());
    let mut runs = Sequence::new();
    if comptime![access > run] {
        let lead = comptime![strip.lead(access)];
        #[unroll]
        for vector in 0..comptime![(lead + strip.count).div_ceil(access)] {
            let start = comptime![vector * access];
            let inside = row.holds(row.first.position[2] + start - lead);
            let values = tensor.read_or::<E, N>(offset + start - lead, 0, inside, fill);
            #[unroll]
            for lane in 0..access {
                if comptime![(lead..lead + strip.count).contains(&(start + lane))] {
                    runs.push(Vector::new(values.extract(lane)));
                }
            }
        }
    } else {
        #[unroll]
        for column in 0..strip.count {
            let at = offset + column * tensor.stride(WIDTH);
            runs.push(tensor.read_or::<E, R>(at, tensor.stride(CHANNEL), row.has(column), fill));
        }
    }
    runs
}

/// Writes an aligned strip as `read_strip` reads one, leaving out what lies outside the row.
#[cube]
pub fn write_strip<E: Numeric, N: Size, T: Numeric, R: Size>(
    tensor: &mut Strided<E, N>,
    offset: usize,
    row: &Row,
    runs: &Sequence<Vector<T, R>>,
) {
    let (access, run, count) = (N::value(), R::value(), runs.len());
    let (column_step, channel_step) = (tensor.stride(WIDTH), tensor.stride(CHANNEL));
    if comptime![access > run] {
        #[unroll]
        for vector in 0..comptime![count / access] {
            let start = comptime![vector * access];
            let mut values = Vector::<T, N>::empty();
            #[unroll]
            for lane in 0..access {
                values.insert(lane, runs[comptime![start + lane]].extract(0usize));
            }
            if row.has(start) {
                tensor.write::<T, N>(offset + start, 0, values);
            }
        }
    } else {
        #[unroll]
        for column in 0..count {
            if row.has(column) {
                tensor.write::<T, R>(offset + column * column_step, channel_step, runs[column]);
            }
        }
    }
}

/// Whether a tensor is large enough to repay compiling a kernel for one window.
///
/// Below this a launch takes longer than the work, and one general kernel serves every window.
pub fn repays_unrolling(tensor: &Layout) -> bool {
    saturating_product(tensor.shape) >= 1 << 16
}

/// A bound on the coordinates of three sliding axes, and on the sums of two of them.
pub fn window_index_bound(axes: &[Axis; 3]) -> usize {
    let index_bound =
        axes.iter().map(|axis| axis.index_bound().max(axis.stride)).fold(0, usize::max);
    // A unit's last strip may overhang its row.
    index_bound.saturating_mul(2).saturating_add(32 * Stencil::LONGEST)
}

/// The iterations of three nested loops with these trip counts, each loop's last test included.
pub fn nested_iterations(counts: [usize; 3]) -> usize {
    saturating_product(counts.map(|count| count.saturating_add(1)))
}
