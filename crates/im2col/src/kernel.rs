//! `matrix[(n, p), (k, c)] = input[n, c, p·stride + k·dilation - before]`
//!
//! A unit owns a run of channels of one row, finds its place once, and then walks the taps.
//! Neighbouring units lie along the input's fastest axis. The kernel is bound by its stores.

use conv_core::internal::{CHANNEL, Cells, Strided, WIDTH, Window};
use cubecl::prelude::*;

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn im2col<E: Numeric, R: Size, Load: Size, Store: Size>(
    cells: &Cells,
    window: &Window,
    input: &Strided<E, Load>,
    first_tap: &mut Strided<E, Store>,
    tap_stride: usize,
    #[define(E)] _dtype: ElemType,
) {
    let cell = cells.claim();
    let (depth, height, width) = (&window.axes[0], &window.axes[1], &window.axes[2]);
    let volume = input.channel_offset(cell.batch, cell.channel);
    let column_step = first_tap.stride(CHANNEL);
    let mut destination = first_tap.offset(&cell);
    #[unroll(window.unrolled)]
    for depth_tap in 0..depth.taps() {
        let (z, z_inside) = depth.tap(cell.position[0], depth_tap);
        #[unroll(window.unrolled)]
        for height_tap in 0..height.taps() {
            let (y, y_inside) = height.tap(cell.position[1], height_tap);
            let row = volume + z * input.stride(2usize) + y * input.stride(3usize);
            #[unroll(window.unrolled)]
            for width_tap in 0..width.taps() {
                let (x, x_inside) = width.tap(cell.position[2], width_tap);
                let inside = z_inside & y_inside & x_inside;
                let run = input.read_or::<E, R>(
                    row + x * input.stride(WIDTH),
                    input.stride(CHANNEL),
                    inside,
                    E::zero(),
                );
                first_tap.write::<E, R>(destination, column_step, run);
                destination += tap_stride;
            }
        }
    }
}
