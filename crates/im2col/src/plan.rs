//! Choosing a kernel, and how its units share the work.

use conv_core::{
    Result, Variant,
    internal::{
        CHANNEL, Device, DeviceKind, Dispatch, Layout, Runs, Schedule, Stencil, WIDTH, counted,
        dividing_width, launch, nested_iterations, repays_unrolling, unavailable,
    },
};
use cubecl::prelude::ElemType;

use crate::{
    kernel::{
        ColumnsLaunch, PlaceGrid, ROWS_A_UNIT, WindowLaunch, phase_lengths, pieces, search_length,
        spread_by_channel, spread_by_column, sum_columns,
    },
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

/// The channels or columns of a unit, and the elements of each access to each tensor.
#[derive(Clone, Copy)]
struct Widths {
    run: usize,
    image: usize,
    columns: usize,
}

/// The checked tensors of a call.
#[derive(Clone)]
pub struct Planner {
    pub device: &'static Device,
    pub problem: Problem,
    pub direction: Direction,
    pub image: Layout,
    pub columns: Layout,
    /// The type in which overlapping taps are added.
    pub summed: ElemType,
}

impl Planner {
    pub fn schedule(&self, schedule: &mut Schedule) -> Result<()> {
        let vector = self.device.widest_vector(self.image.dtype);
        let wanted = |variant: &Variant| match variant {
            // Storing by channel would leave gaps between the pieces of each store.
            Variant::VectorTaps => {
                self.columns_lane() == CHANNEL
                    && self.by_channel().vector_width(CHANNEL, vector) < vector
            }
            Variant::VectorWidth => self.columns_lane() == WIDTH && repays_unrolling(&self.columns),
            _ => true,
        };
        let order =
            [Variant::VectorTaps, Variant::VectorWidth, Variant::VectorChannels, Variant::Scalar];
        let preferred: Vec<_> = order.into_iter().filter(wanted).collect();
        schedule.choose(&preferred, |schedule| match schedule.variant {
            Variant::VectorTaps => self.along_columns(schedule),
            Variant::VectorWidth => self.along_width(schedule),
            _ => self.along_channels(schedule),
        })
    }

    /// Where a run's channels are not contiguous, it still shares its coordinates between them.
    fn along_channels(&self, schedule: &mut Schedule) -> Result<()> {
        let variant = schedule.variant;
        let runs = Runs::new(variant, self.device, self.image.dtype)?;

        let run = runs.expect_vectors(runs.of_channels(self.image.shape[CHANNEL]))?;
        let [image, columns] =
            [&self.image, &self.by_channel()].map(|layout| runs.access_width(layout, run));
        self.walking_taps(schedule, Widths { run, image, columns }, None)
    }

    fn along_width(&self, schedule: &mut Schedule) -> Result<()> {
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
            // A processor's thread finds each unit's place alone, so its strips are long.
            let is_processor = self.device.kind == DeviceKind::Processor;
            let windows =
                if is_processor { longest } else { Stencil::aligning_windows(axis, image) };
            let windows = windows.min(longest).max(columns);
            (Stencil::backward(axis, windows), windows)
        };
        let image = dividing_width(windows * axis.stride, image);
        Runs::new(variant, self.device, self.image.dtype)?.expect_vectors(image.max(columns))?;
        self.walking_taps(schedule, Widths { run: 1, image, columns }, Some(stencil))
    }

    fn along_columns(&self, schedule: &mut Schedule) -> Result<()> {
        if self.direction != Direction::Spread {
            return unavailable(Variant::VectorTaps, "it only writes columns");
        }
        let view = self.problem.by_column(&self.columns);
        let run = view.vector_width(CHANNEL, self.widest());
        let runs = (view.shape[CHANNEL] / run).div_ceil(pieces(run));
        let places = PlaceGrid { block: 1, ..self.places(runs, 1) };
        let units = places.range.len().div_ceil(ROWS_A_UNIT).saturating_mul(places.runs);
        let (Self { problem, image, .. }, dispatch) = (self.clone(), self.dispatch(units)?);
        let [depth, height, width] = problem.axes.map(|axis| axis.kernel);
        let digits = match problem.order {
            Order::Gemm => [height, width, problem.image[1]],
            Order::Unfold => [depth, height, width],
        };
        let job =
            format!("copy {} of {ROWS_A_UNIT} rows a unit", counted(run * pieces(run), "column"));
        // SAFETY: `Operands` found both tensors inside their buffers, the run divides the columns'
        // layout, and the kernel masks taps outside the image and columns past the last.
        schedule.push(job, dispatch, move |on| unsafe {
            launch!(spread_by_column, on;
                run,
                places.arg(),
                WindowLaunch::of(&problem.axes, [1; 3], false),
                digits.into(),
                on.bind(&image),
                ColumnsLaunch::of(on, &problem, &view),
                view.shape[CHANNEL],
                problem.order == Order::Gemm,
                image.dtype,
            );
        });
        Ok(())
    }

    fn walking_taps(
        &self,
        schedule: &mut Schedule,
        widths: Widths,
        stencil: Option<Stencil>,
    ) -> Result<()> {
        let (axes, direction) = (&self.problem.axes, self.direction);
        let (trips, search) = match direction {
            Direction::Spread => (axes.map(|axis| axis.kernel), 0),
            _ => (phase_lengths(axes), search_length(axes)),
        };
        self.device.expect_loops_finish(nested_iterations(trips).saturating_add(search))?;
        let owned = stencil.map_or(1, |stencil| stencil.owned);
        let places = self.places(self.image.shape[CHANNEL] / widths.run, owned);
        let (view, dispatch) = (self.by_channel(), self.dispatch(places.units())?);
        let (Self { problem, image, summed, .. }, count) = (self.clone(), widths.run * owned);
        let job = match direction {
            Direction::Spread => format!("copy {} of each tap a unit", counted(count, "element")),
            _ => format!("sum {} a unit", counted(count, "element")),
        };
        // SAFETY: `Operands` found both tensors inside their buffers, the access widths divide the
        // layouts, and the kernels mask taps outside the image and windows outside the columns.
        schedule.push(job, dispatch, move |on| unsafe {
            let window = WindowLaunch::of(&problem.axes, trips, direction != Direction::Spread);
            if direction == Direction::Spread {
                launch!(spread_by_channel, on;
                    widths.run,
                    widths.image,
                    widths.columns,
                    places.arg(),
                    window,
                    on.bind(&image),
                    ColumnsLaunch::of(on, &problem, &view),
                    stencil,
                    image.dtype,
                );
            } else {
                launch!(sum_columns, on;
                    widths.run,
                    widths.columns,
                    widths.image,
                    places.arg(),
                    window,
                    ColumnsLaunch::of(on, &problem, &view),
                    on.bind(&image),
                    stencil,
                    direction == Direction::Add,
                    [image.dtype, summed],
                );
            }
        });
        Ok(())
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
        let index_bound = self.problem.index_bound().saturating_add(256 * ROWS_A_UNIT);
        Dispatch::flat(self.device, units, [&self.image, &self.columns], index_bound)
    }

    fn columns_lane(&self) -> usize {
        self.problem.by_column(&self.columns).lane_axis()
    }

    fn by_channel(&self) -> Layout {
        self.problem.by_channel(&self.columns)
    }

    fn widest(&self) -> usize {
        self.device.widest_run(self.image.dtype)
    }
}
