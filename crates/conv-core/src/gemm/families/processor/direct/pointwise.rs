//! A 1×1 layer whose images are matrices, as a plain GEMM.
//!
//! An item is a block of rows by one panel of weights. With no window to find, the kernel compiles
//! and launches in a fraction of the gather's time. It is bound by its multiply-adds.

use cubecl::prelude::*;

use super::gather_blocks::SHORT_BLOCK;
use crate::{
    Result,
    gemm::{
        families::processor::shared::{
            arrays::uninitialised,
            destination::{Destination, DestinationLaunch},
            gemm::{FIRST_LEVEL, MatrixRows, PanelProduct, keep_tile, short_tile, sum_tile},
            igemm::LONGEST_SUM,
            lines::{Line, Lines, Steps},
            microkernel::{KLoop, Microkernel},
        },
        parts::tile::Extent,
        problem::{Finish, GatherAxis, Problem},
    },
    internal::{
        BATCH, CHANNEL, Device, DeviceKind, Layout, Schedule, WIDTH, dividing_width, even_length,
        launch, saturating_product,
        stretch::{STRETCHES_A_THREAD, Stretch, Stretches},
    },
    tensor::Element,
};

/// The most rows in a block, whose sums take half of a first-level cache.
const MOST_ROWS: usize = 96;

/// A problem whose source, output and residual each have their rows along the width.
#[derive(Clone, Copy)]
pub struct Matrices {
    source: Layout,
    output: Layout,
    finish: Finish,
    microkernel: Microkernel,
}

impl Matrices {
    /// Present if each output reads its own position alone, and all positions lie evenly apart.
    pub fn of(device: &Device, problem: &Problem, microkernel: Microkernel) -> Option<Self> {
        let Problem { source, output, finish, .. } = *problem;
        let reads_its_own = |axis: &GatherAxis| {
            [axis.kernel, axis.spacing(), axis.row_step] == [1; 3]
                && axis.source == axis.output
                && !axis.leaves_source
        };
        let fits = device.kind == DeviceKind::Processor
            && problem.axes.iter().all(reads_its_own)
            && problem.groups == 1
            && problem.rows() > 0
            && (source.dtype, source.strides[CHANNEL]) == (f32::TYPE, 1)
            && microkernel.dots.is_none()
            && !finish.in_place;
        fits.then_some(())?;
        let residual = finish.residual.map_or(Some(None), |image| as_matrix(image).map(Some))?;
        let (source, output) = (as_matrix(source)?, as_matrix(output)?);
        Some(Self { source, output, finish: Finish { residual, ..finish }, microkernel })
    }

    pub fn schedule(self, schedule: &mut Schedule, packed: Layout) -> Result<()> {
        let Self { source, output, finish, microkernel } = self;
        let (rows, k, columns) =
            (source.shape[WIDTH], source.shape[CHANNEL], output.shape[CHANNEL]);
        let (panels, unroll) =
            (microkernel.panels(columns), dividing_width(k, microkernel.unroll()));
        let most_steps = (FIRST_LEVEL / (4 * microkernel.columns())).min(LONGEST_SUM);
        let k_block = even_length(k / unroll, most_steps / unroll) * unroll;
        // Whichever of the two operands is the larger passes through the caches once.
        let panels_outermost = columns > rows;
        let most_rows = if panels_outermost { MOST_ROWS } else { SHORT_BLOCK };
        let tiles = rows.div_ceil(microkernel.rows);
        let blocks = tiles.div_ceil(most_rows / microkernel.rows).max(
            (STRETCHES_A_THREAD / 2 * schedule.device.parallelism).div_ceil(panels).min(tiles),
        );
        let work = saturating_product([rows, panels, microkernel.runs, k + 4]);
        let tensors = [&source, &output, &packed].into_iter().chain(&finish.residual);
        let (stretches, dispatch) =
            Stretches::new(schedule, blocks * panels, work, tensors, tiles.saturating_mul(blocks))?;
        schedule.tile = Some([microkernel.rows, microkernel.columns(), unroll]);
        let job = format!(
            "multiply matrices in tiles of {}x{}x{unroll}",
            microkernel.rows,
            microkernel.columns()
        );
        let steps = |image: Layout| Steps::of(&image, 1, 1);
        // SAFETY: `Operands` found every tensor inside its buffer, the weights are padded to whole
        // panels, a tile repeats its last row, and a block stores only what the output has.
        schedule.push(job, dispatch, move |on| unsafe {
            launch!(processor_pointwise, on;
                microkernel.lanes,
                stretches.arg(),
                ItemsLaunch::new(
                    rows, k, columns, blocks, panels, k_block, panels_outermost.into(),
                    source.start, source.strides[WIDTH],
                ),
                steps(output).beside(finish.residual.map(steps)),
                on.buffer(&source, source.index_bound()),
                on.buffer(&packed, packed.index_bound()),
                DestinationLaunch::of(on, &output, &finish),
                (microkernel, unroll),
                output.dtype,
            );
        });
        Ok(())
    }
}

/// The same image with all of its batch's positions in one row, if they lie evenly apart.
fn as_matrix(image: Layout) -> Option<Layout> {
    let Layout { shape, strides, .. } = image.as_one_row()?;
    let axes = |list: [usize; 5]| [list[2], list[CHANNEL], list[BATCH], list[WIDTH]];
    image.with_axes(&axes(shape), &axes(strides)).as_one_row()
}

#[derive(CubeType, CubeLaunch)]
struct Items {
    rows: usize,
    k: usize,
    columns: usize,
    blocks: usize,
    panels: usize,
    k_block: usize,
    panels_outermost: u32,
    /// Where the source's first row lies, and how far apart its rows are.
    source_start: usize,
    source_pitch: usize,
}

/// `blueprint` is the microkernel, and the steps in each of its iterations.
#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_pointwise<T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    lines: &Lines,
    source: &[Vector<f32, Const<1>>],
    weights: &[Vector<f32, V>],
    output: &mut Destination<T>,
    #[comptime] blueprint: (Microkernel, usize),
    #[define(T)] _dtype: ElemType,
) {
    let (microkernel, unroll) = comptime![blueprint];
    let (tall, runs) = comptime![(microkernel.rows, microkernel.runs)];
    let whole = comptime![Extent::new(tall, microkernel.columns())];
    let short = comptime![Extent::new(short_tile(microkernel), microkernel.columns())];
    let takes_tiles = output.takes_tiles(lines);
    let mut sums = uninitialised::<Vector<f32, V>>(comptime![MOST_ROWS * runs]);
    let (tiles, panel_size) = (items.rows.div_ceil(tall), items.k * runs);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let (block, panel) = items.place(cursor.item);
        let (_, next_panel) = items.place(cursor.item + 1);
        let first_row = block * tiles / items.blocks * tall;
        let rows = min((block + 1) * tiles / items.blocks * tall, items.rows) - first_row;
        let first_column = panel * comptime![microkernel.columns()];
        let (offset, residual) = output.offsets(0, first_column, &along_width(first_row));
        let line = Line {
            rows,
            columns: items.columns - first_column,
            offset,
            residual,
            vector: 0,
            pitch: runs.runtime(),
        };
        let biases = output.biases::<f32, V>(first_column, 1, line.columns, runs);
        // A tile that one block of K completes is stored at once, while the next is summed.
        let stores_tiles =
            takes_tiles.runtime() & (items.k <= items.k_block) & (line.columns >= V::value());
        let stored = select(stores_tiles, rows / tall * tall, 0);
        let rest = lines.part(&line, stored, rows - stored);
        output.prefetch_line::<V>(lines, &rest, runs);
        for first in range_stepped(0, items.k, items.k_block) {
            let end = min(first + items.k_block, items.k);
            let product = PanelProduct {
                rows,
                left: MatrixRows {
                    first: items.source_start + first_row * items.source_pitch + first,
                    pitch: items.source_pitch,
                },
                panel: panel * panel_size + first * runs,
                result: MatrixRows { first: 0, pitch: runs.runtime() },
                overwrites: first == 0,
                next_panel: select(
                    end < items.k,
                    panel * panel_size + end * runs,
                    next_panel * panel_size,
                ),
                prefetches: true,
            };
            let k = KLoop {
                iterations: (end - first) / unroll,
                unroll,
                left_stride: 1,
                panel_stride: runs.runtime(),
            };
            for row in range_stepped(0, rows, tall) {
                if rows - row > short.rows {
                    if row < stored {
                        let later = lines.part(&line, row + SHORT_BLOCK, tall.runtime());
                        output.prefetch_line::<V>(lines, &later, runs);
                    }
                    let tile = sum_tile::<V>(&product, row, source, weights, &k, whole);
                    if row >= stored {
                        keep_tile::<V>(&product, row, &tile, sums.as_mut_slice());
                    } else if takes_tiles {
                        let place = lines.part(&line, row, tall.runtime());
                        output.store_tile::<f32, V>(lines, &place, &tile, &biases);
                    }
                } else {
                    let tile = sum_tile::<V>(&product, row, source, weights, &k, short);
                    keep_tile::<V>(&product, row, &tile, sums.as_mut_slice());
                }
            }
        }
        output.store_line::<f32, V>(lines, &rest, sums.as_slice(), &biases, runs);
        stretch.advance(&mut cursor);
    }
}

#[cube]
impl Items {
    /// An item's block and its panel.
    fn place(&self, item: usize) -> (usize, usize) {
        let is_turned = self.panels_outermost != 0;
        let inner = select(is_turned, self.blocks, self.panels);
        let (slow, fast) = (item / inner, item % inner);
        (select(is_turned, fast, slow), select(is_turned, slow, fast))
    }
}

#[cube]
fn along_width(row: usize) -> Sequence<usize> {
    let mut position = Sequence::<usize>::new();
    position.push(0usize);
    position.push(0usize);
    position.push(row);
    position
}
