//! A max pool's backward pass on a processor, where the rows make no vectors.
//!
//! A gather compares every tap with its window's index, one lane at a time. Here a thread clears a
//! whole volume and adds each window's gradient at its index, in the order that a gather would.

use conv_core::{
    Result,
    internal::{
        BATCH, CHANNEL, Cell, CellGrid, Cells, Device, DeviceKind, Dispatch, Row, Schedule,
        Strided, Strip, WIDTH, WindowAxis, launch, moved, unravel,
    },
    tensor::Element,
};
use cubecl::{prelude::*, std::FastDivmod};

use super::Backward;
use crate::{
    indices::{Indices, Use},
    windows::{Windows, WindowsLaunch},
};

/// From vectors this long on, a gather is faster.
const GATHERED_VECTOR: usize = 8;

impl Backward {
    /// Sums in a 16-bit gradient would be rounded more than once.
    pub fn can_scatter(&self, device: &Device) -> bool {
        device.kind == DeviceKind::Processor
            && self.indices.layout.is_some()
            && self.grad_input.dtype == f32::TYPE
    }

    pub fn prefers_scatter(&self, device: &Device) -> bool {
        let image = &self.grad_input;
        let fixed = device.fixed_threads(&self.problem.policy, self.problem.taps());
        self.can_scatter(device)
            && image.lane_axis() == WIDTH
            && image.vector_width(WIDTH, GATHERED_VECTOR) < GATHERED_VECTOR
            && image.shape[BATCH] * image.shape[CHANNEL]
                >= fixed.unwrap_or(Dispatch::units(device, image.index_bound()))
    }

    pub fn scatter(self, schedule: &mut Schedule) -> Result<()> {
        let Self { problem, grad_output, indices, grad_input, .. } = self;
        let [batch, channels, ..] = grad_input.shape;
        let volumes = CellGrid::new([batch, channels, 1, 1, 1], WIDTH);
        let tensors = [&grad_output, &grad_input].into_iter().chain(&indices.layout);
        let dispatch =
            Dispatch::flat(schedule.device, volumes.count(), tensors, problem.index_bound())?;
        let (count, [_, height, width]) = match indices.are_offsets() {
            true => (problem.taps(), problem.axes.map(|axis| axis.kernel)),
            false => (problem.positions(), problem.axes.map(|axis| axis.input)),
        };
        let has_table = indices.are_offsets() && !problem.adaptive;
        let wholes = problem.axes.map(|axis| (axis.input + 1).saturating_sub(axis.span()));
        // SAFETY: `Operands` found every tensor inside its buffer, and the kernel skips an index
        // that lies outside the input.
        schedule.push("scatter to each volume", dispatch, move |on| unsafe {
            launch!(pool_scatter, on;
                volumes.arg(),
                WindowsLaunch::of(&problem, indices.are_offsets()),
                NumberingLaunch::new(count, [height, width].into(), wholes.into(), has_table),
                on.bind(&grad_output),
                indices.bind(on, Use::Read),
                on.bind(&grad_input),
                [indices.held, indices.stored()],
            );
        });
        Ok(())
    }
}

/// What an index counts in row-major order: a window's taps, or a volume's positions.
#[derive(CubeType, CubeLaunch)]
struct Numbering {
    count: usize,
    inner_extents: Sequence<FastDivmod<usize>>,
    /// On each axis, a window that starts before this coordinate has all its taps in the input.
    whole_before: Sequence<usize>,
    /// Whether an index lies at the same distance from the start of every window.
    #[cube(comptime)]
    has_table: bool,
}

#[cube]
impl Numbering {
    /// Each tap's distance from the start of its window, in `image`.
    fn table(&self, windows: &Windows, image: &Strided<f32, Const<1>>) -> Array<usize> {
        let mut distances = Array::new(comptime![usize::from(u8::MAX)]);
        if comptime![self.has_table] {
            for tap in 0..self.count {
                let digits = unravel(tap, &self.inner_extents);
                distances[tap] = digits[0] * windows.depth.dilation * image.stride(2usize)
                    + digits[1] * windows.height.dilation * image.stride(3usize)
                    + digits[2] * windows.width.dilation * image.stride(WIDTH);
            }
        }
        distances
    }
}

/// An index is stored as `I` and held as `P`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn pool_scatter<P: Int, I: Numeric>(
    volumes: &Cells,
    windows: &Windows,
    numbering: &Numbering,
    grad_output: &Strided<f32, Const<1>>,
    indices: &Indices<I, Const<1>>,
    grad_input: &mut Strided<f32, Const<1>>,
    #[define(P, I)] _types: [ElemType; 2],
) {
    let volume = volumes.claim();
    clear(grad_input, windows, &volume);
    let distances = numbering.table(windows, &*grad_input);
    for z in 0..windows.depth.output {
        for y in 0..windows.height.output {
            let (layer, line) = (windows.depth.origin(z), windows.height.origin(y));
            let is_whole = (layer < numbering.whole_before[0]) & (line < numbering.whole_before[1]);
            let whole_before = select(is_whole & numbering.has_table, numbering.whole_before[2], 0);
            for x in 0..windows.width.output {
                let window = Row::whole(&volume, z, y, x);
                let gradient = grad_output.load(grad_output.offset(&window.first));
                let index = indices.read::<P, Const<1>>(&window, comptime![Strip::aligned(1)]);
                // A negative index wraps around.
                let index = usize::cast_from(index[0].extract(0usize));
                let column = windows.width.origin(x);
                if (index < numbering.count) & (column < whole_before) {
                    let start = grad_input.offset(&moved(&volume, layer, line, column));
                    add(grad_input, start + distances[index], gradient);
                } else if index < numbering.count {
                    let digits = unravel(index, &numbering.inner_extents);
                    let is_tap = comptime![windows.indexes_taps];
                    let (z, on_layer) = locate(&windows.depth, z, digits[0], is_tap);
                    let (y, on_line) = locate(&windows.height, y, digits[1], is_tap);
                    let (x, on_column) = locate(&windows.width, x, digits[2], is_tap);
                    if on_layer & on_line & on_column {
                        let offset = grad_input.offset(&moved(&volume, z, y, x));
                        add(grad_input, offset, gradient);
                    }
                }
            }
        }
    }
}

#[cube]
fn add(grad_input: &mut Strided<f32, Const<1>>, offset: usize, gradient: Vector<f32, Const<1>>) {
    let sum = grad_input.load(offset) + gradient;
    grad_input.write::<f32, Const<1>>(offset, 0, sum);
}

#[cube]
fn clear(grad_input: &mut Strided<f32, Const<1>>, windows: &Windows, volume: &Cell) {
    let (height, width, step) =
        (windows.height.input, windows.width.input, grad_input.stride(WIDTH));
    // Rows that follow each other are cleared as one, which is long enough for vectors.
    let joined = grad_input.stride(3usize) == width * step;
    for z in 0..windows.depth.input {
        for y in 0..select(joined, 1, height) {
            let start = grad_input.offset(&moved(volume, z, y, 0));
            for x in 0..select(joined, height * width, width) {
                grad_input.write::<f32, Const<1>>(start + x * step, 0, Vector::zero());
            }
        }
    }
}

/// The coordinate that an index's digit names, and whether the window has a tap there in the input.
#[cube]
fn locate(
    axis: &WindowAxis,
    window: usize,
    digit: usize,
    #[comptime] is_tap: bool,
) -> (usize, bool) {
    let coordinate = if is_tap { axis.taps(window).origin + digit * axis.dilation } else { digit };
    let (_, has_tap) = axis.tap_on(window, coordinate);
    (coordinate, has_tap & (coordinate < axis.input))
}
