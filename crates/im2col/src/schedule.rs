//! Choosing a kernel, and how its units share the work.

use conv_core::{
    Plan, Result, Variant,
    internal::{
        CHANNEL, Dispatch, Layout, Runs, Stencil, WIDTH, choose, describe, dividing_width,
        expect_loops_finish, nested_iterations, repays_unrolling, unavailable, widest_vector,
    },
};
use cubecl::prelude::DeviceProperties;

use crate::{
    kernel::{PlaceGrid, ROWS_A_UNIT, phase_lengths, pieces, search_length},
    order::Order,
    problem::Problem,
};

/// The strides that a unit of the width kernels owns span at most this many positions.
const LONGEST_STRIP: usize = 32;
/// Where one tensor is channels-first and the other is not, a plane of 32 units takes this many
/// places for each of 4 runs, so that both tensors move in whole sectors.
const TURNING_BLOCK: usize = 8;
/// Where a sector holds several taps, a cube takes this many places of one run, so that it uses most
/// taps of the sectors that it fetches. `volo-unfold`'s backward pass is such a case.
const CUBE_BLOCK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the image to its columns.
    Spread,
    /// From the columns to their image.
    Sum,
    /// The same, on top of what the image holds.
    Add,
}

pub struct Schedule {
    pub variant: Variant,
    /// The columns as the kernel indexes them.
    pub view: Layout,
    pub widths: Widths,
    pub stencil: Option<Stencil>,
    pub trips: [usize; 3],
    pub places: PlaceGrid,
    pub dispatch: Dispatch,
    direction: Direction,
}

/// The channels or columns of a unit, and the elements of each access to each tensor.
#[derive(Clone, Copy)]
pub struct Widths {
    pub run: usize,
    pub image: usize,
    pub columns: usize,
}

/// What the choice depends on.
pub struct Planner<'a> {
    pub device: &'a DeviceProperties,
    pub problem: &'a Problem,
    pub direction: Direction,
    pub image: &'a Layout,
    pub columns: &'a Layout,
}

impl Planner<'_> {
    pub fn schedule(&self) -> Result<Schedule> {
        let wanted = |variant: &Variant| match variant {
            // Storing by channel would leave gaps between the pieces of each store.
            Variant::VectorTaps => {
                self.columns_lane() == CHANNEL
                    && self.by_channel().vector_width(CHANNEL, self.widest()) < self.widest()
            }
            Variant::VectorWidth => self.columns_lane() == WIDTH && repays_unrolling(self.columns),
            _ => true,
        };
        let order =
            [Variant::VectorTaps, Variant::VectorWidth, Variant::VectorChannels, Variant::Scalar];
        let preferred: Vec<_> = order.into_iter().filter(wanted).collect();
        choose(&self.problem.policy, &preferred, |variant| match variant {
            Variant::VectorTaps => self.along_columns(),
            Variant::VectorWidth => self.along_width(),
            _ => self.along_channels(variant),
        })
    }

    /// Where a run's channels are not contiguous, it still shares its coordinates between them.
    fn along_channels(&self, variant: Variant) -> Result<Schedule> {
        let runs = Runs::new(variant, self.widest())?;
        let widest = if variant == Variant::Scalar { 1 } else { self.widest() };
        let run = runs.expect_vectors(dividing_width(self.image.shape[CHANNEL], widest))?;
        let [image, columns] =
            [self.image, &self.by_channel()].map(|layout| runs.access_width(layout, run));
        self.walking_taps(variant, Widths { run, image, columns }, None)
    }

    fn along_width(&self) -> Result<Schedule> {
        let (variant, axis) = (Variant::VectorWidth, &self.problem.axes[2]);
        if self.problem.order == Order::Gemm {
            return unavailable(
                variant,
                "a matrix in GEMM order has its vectors along the channels",
            );
        }
        if !Stencil::fits(axis) {
            return unavailable(variant, "the window is too long");
        }
        let longest = 1 << (LONGEST_STRIP / axis.stride).ilog2();
        let columns = self.by_channel().vector_width(WIDTH, self.widest().min(longest));
        let columns = dividing_width(axis.output, columns);
        let image = self.image.vector_width(WIDTH, self.widest());
        let (stencil, windows) = if self.direction == Direction::Spread {
            (Stencil::forward(axis, columns), columns)
        } else {
            let windows = Stencil::aligning_windows(axis, image).min(longest).max(columns);
            (Stencil::backward(axis, windows), windows)
        };
        let image = dividing_width(windows * axis.stride, image);
        Runs::new(variant, self.widest())?.expect_vectors(image.max(columns))?;
        self.walking_taps(variant, Widths { run: 1, image, columns }, Some(stencil))
    }

    fn along_columns(&self) -> Result<Schedule> {
        if self.direction != Direction::Spread {
            return unavailable(Variant::VectorTaps, "it only writes columns");
        }
        let view = self.problem.by_column(self.columns);
        let run = view.vector_width(CHANNEL, self.widest());
        let runs = (view.shape[CHANNEL] / run).div_ceil(pieces(run));
        let places = PlaceGrid { block: 1, ..self.places(runs, 1) };
        let units = places.range.len().div_ceil(ROWS_A_UNIT).saturating_mul(places.runs);
        Ok(Schedule {
            variant: Variant::VectorTaps,
            view,
            widths: Widths { run, image: 1, columns: run },
            stencil: None,
            trips: [1; 3],
            dispatch: self.dispatch(units)?,
            places,
            direction: self.direction,
        })
    }

    fn walking_taps(
        &self,
        variant: Variant,
        widths: Widths,
        stencil: Option<Stencil>,
    ) -> Result<Schedule> {
        let (axes, direction) = (&self.problem.axes, self.direction);
        let (trips, search) = match direction {
            Direction::Spread => (axes.map(|axis| axis.kernel), 0),
            _ => (phase_lengths(axes), search_length(axes)),
        };
        expect_loops_finish(self.device, nested_iterations(trips).saturating_add(search))?;
        let owned = stencil.map_or(1, |stencil| stencil.owned);
        let places = self.places(self.image.shape[CHANNEL] / widths.run, owned);
        let (view, dispatch) = (self.by_channel(), self.dispatch(places.units())?);
        Ok(Schedule { variant, view, widths, stencil, trips, places, dispatch, direction })
    }

    /// For units that each own `owned` windows or positions along the width.
    fn places(&self, runs: usize, owned: usize) -> PlaceGrid {
        let spreads = self.direction == Direction::Spread;
        let mut extents =
            self.problem.axes.map(|axis| if spreads { axis.output } else { axis.input });
        extents[2] = extents[2].div_ceil(owned);
        let volume: usize = extents.iter().product();
        let range = match self.direction {
            Direction::Spread if owned == 1 => self.problem.rows.clone(),
            Direction::Add => self.problem.touched(),
            _ => 0..self.image.shape[0] * volume,
        };
        let interleaves_taps =
            self.problem.order == Order::Unfold && self.columns_lane() == CHANNEL;
        let block = match (self.image.lane_axis(), self.columns_lane()) {
            _ if interleaves_taps && !spreads => volume.min(CUBE_BLOCK),
            (CHANNEL, CHANNEL) => 1,
            (WIDTH, WIDTH) => volume.min(range.len()).max(1),
            _ => TURNING_BLOCK,
        };
        PlaceGrid { range, extents, block, runs }
    }

    fn dispatch(&self, units: usize) -> Result<Dispatch> {
        // The last cube's idle units find places past the end.
        let reach = self.problem.reach().saturating_add(256 * ROWS_A_UNIT);
        Dispatch::flat(self.device, units, [self.image, self.columns], reach)
    }

    fn columns_lane(&self) -> usize {
        self.problem.by_column(self.columns).lane_axis()
    }

    fn by_channel(&self) -> Layout {
        self.problem.by_channel(self.columns)
    }

    fn widest(&self) -> usize {
        widest_vector(self.device, self.image.dtype)
    }
}

impl Schedule {
    pub fn plan(&self) -> Plan {
        let count = self.widths.run * self.stencil.map_or(1, |stencil| stencil.owned);
        let job = match (self.direction, self.variant) {
            (_, Variant::VectorTaps) => {
                format!("copy {} columns of {ROWS_A_UNIT} rows a unit", count * pieces(count))
            }
            (Direction::Spread, _) => format!("copy {count} elements of each tap a unit"),
            _ => format!("sum {count} elements a unit"),
        };
        describe(self.variant, 0, [(job, &self.dispatch)])
    }
}
