//! A block of tiles: which row of the thread's sums each of their outputs takes, and where that lies.
//!
//! Rows go along the width through all tiles before they go to a tile's next line. So neighbouring
//! rows are neighbouring outputs, and a channels-first result is stored in long lines.

use cubecl::prelude::*;

use super::tiling::Tiles;
use crate::gemm::{
    coordinates::place_in,
    families::processor::shared::{
        arrays::uninitialised, block::Places, destination::Destination, lines::Lines,
    },
};

/// The most tiles in a block, and the most outputs that they have.
pub const MOST_TILES: usize = 96;
pub const MOST_OUTPUTS: usize = 2048;

#[derive(CubeType)]
pub struct Block {
    pub places: Places,
    /// For each tile, the row of its first output, and how many tiles it is interleaved with.
    first_rows: Array<usize>,
    steps: Array<usize>,
    /// From one line of a tile to its next.
    line_rows: usize,
}

#[cube]
impl Block {
    pub fn new() -> Block {
        Block {
            places: Places::new(MOST_OUTPUTS),
            first_rows: uninitialised::<usize>(MOST_TILES),
            steps: uninitialised::<usize>(MOST_TILES),
            line_rows: 0,
        }
    }

    /// The first row of a line of the block's `tile`th tile, and how far apart its outputs' rows lie.
    pub fn line(&self, tile: usize, line: usize) -> (usize, usize) {
        (self.first_rows[tile] + line * self.line_rows, self.steps[tile])
    }

    /// Takes `count` tiles from the `first` on, in the group whose outputs start at `channel`.
    pub fn fill<T: Numeric>(
        &mut self,
        tiles: &Tiles,
        first: usize,
        count: usize,
        channel: usize,
        lines: &Lines,
        output: &Destination<T>,
    ) {
        let (size, along) = (comptime![tiles.transforms.tile()], tiles.axes.index(2usize));
        let (width, height) = comptime![(size[2], size[0] * size[1])];
        let interleaved = if comptime![width > 1] { along.dilation } else { 1usize.runtime() };
        self.places.clear();
        self.line_rows = count * width;
        let mut tile = 0usize;
        let mut runs = 0usize;
        let mut run_starts = uninitialised::<usize>(MOST_TILES);
        while tile < count {
            let corner = tiles.corner(first + tile);
            let across = corner.position[2];
            let (_, phase) = along.interleaved.div_mod(across);
            let together = min(min(interleaved - phase, along.output - across), count - tile);
            for index in 0..together {
                self.first_rows[tile + index] = tile * width + index;
                self.steps[tile + index] = together;
            }
            run_starts[runs] = tile;
            runs += 1;
            tile += together;
        }
        for line in 0..height.runtime() {
            for run in 0..runs {
                let (start, together) = (run_starts[run], self.steps[run_starts[run]]);
                let row = tiles.output(&tiles.corner(first + start), &place_in(line * width, size));
                let (offset, residual) = output.offsets(row.batch, channel, &row.position);
                let room = select(tiles.exists(&row), along.output - row.position[2], 0);
                // Only all of the interleaved tiles together have no gaps between their outputs.
                let length = select(together == interleaved, together * width, together);
                for index in range_stepped(0, together * width, length) {
                    let (across, end) = (index / together * interleaved, self.places.rows + length);
                    if across < room {
                        let (offset, residual) =
                            (offset + across * lines.row, residual + across * lines.residual_row);
                        self.places.push(lines, offset, residual, min(length, room - across));
                    }
                    self.places.rows = end;
                }
            }
        }
    }
}
