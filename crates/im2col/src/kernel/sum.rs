//! `image[n, c, i] = Σ columns[n, p, k, c]` over the `(p, k)` with `p·stride + k·dilation - before = i`
//!
//! A unit owns one position for a run of channels, or with a `stencil` whole strides along the width
//! for one channel. The taps on a position are evenly spaced, so it finds the first and then only
//! adds. It sums in a fixed order, writes each element once, and is bound by reading the columns.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use conv_core::internal::{
    CHANNEL, Row, Stencil, Strided, Strip, convert, first_read, moved, read_strip, write_strip,
};
use cubecl::prelude::*;

use super::{
    places::{Columns, Places},
    window::Window,
};

/// `E` is stored and `A` summed. If it `adds`, the sums start from what the image holds.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn sum_columns<E: Numeric, A: Numeric, R: Size, Load: Size, Store: Size>(
    places: &Places,
    window: &Window,
    columns: &Columns<E, Load>,
    image: &mut Strided<E, Store>,
    #[comptime] stencil: Option<Stencil>,
    #[comptime] adds: bool,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let (run, place) = places.claim(1usize);
    let owned = comptime![stencil.map_or(1, |stencil| stencil.owned)];
    let cell = places.cell(place, run * R::value(), owned);
    let (depth, height, width) = (&window.depth, &window.height, &window.width);
    let (at, zero) = (&cell.position, E::from_int(0));
    let own = Row::at(&cell, at[0], at[1], at[2], true, width.input);
    let destination = image.offset(&cell);

    let mut sums = Array::<Vector<A, R>>::new(owned);
    #[unroll]
    for slot in 0..owned {
        sums[slot] = Vector::zero();
    }
    if adds {
        let held = read_strip::<E, Store, R>(
            &*image,
            destination,
            &own,
            zero,
            comptime![Strip::aligned(owned)],
        );
        #[unroll]
        for slot in 0..owned {
            sums[slot] = convert::<E, A, R>(held[slot]);
        }
    }

    let (z_first, y_first, x_first) =
        (depth.first_tap_on(at[0]), height.first_tap_on(at[1]), width.first_tap_on(at[2]));
    #[unroll(window.unrolled)]
    for z_trip in 0..window.trips(0usize) {
        let (z, z_tap, z_exists) = depth.meeting(&z_first, z_trip);
        #[unroll(window.unrolled)]
        for y_trip in 0..window.trips(1usize) {
            let (y, y_tap, y_exists) = height.meeting(&y_first, y_trip);
            let (first_tap, exists) =
                ((z_tap * height.kernel + y_tap) * width.kernel, z_exists & y_exists);
            match stencil {
                Some(stencil) => {
                    let row =
                        Row::at(&cell, z, y, first_read(at[2], stencil), exists, width.output);
                    #[unroll]
                    for x_tap in 0..stencil.kernel {
                        let offset = columns.offset(&row.first, first_tap + x_tap);
                        let strip = read_strip::<E, Load, R>(
                            &columns.tensor,
                            offset,
                            &row,
                            zero,
                            stencil.read,
                        );
                        let pairs = comptime![stencil.joined_by(x_tap)];
                        #[unroll]
                        for pair in 0..comptime![pairs.len()] {
                            let (slot, read) = comptime![pairs[pair]];
                            sums[slot] += convert::<E, A, R>(strip[read]);
                        }
                    }
                }
                None =>
                {
                    #[unroll(window.unrolled)]
                    for x_trip in 0..window.trips(2usize) {
                        let (x, x_tap, x_exists) = width.meeting(&x_first, x_trip);
                        let source = moved(&cell, z, y, x);
                        let held = exists & x_exists & (columns.row(&source) < columns.rows);
                        let offset = columns.offset(&source, first_tap + x_tap);
                        let step = columns.tensor.stride(CHANNEL);
                        sums[0] += convert::<E, A, R>(
                            columns.tensor.read_or::<E, R>(offset, step, held, zero),
                        );
                    }
                }
            }
        }
    }

    let mut results = Sequence::new();
    #[unroll]
    for slot in 0..owned {
        results.push(sums[slot]);
    }
    write_strip::<E, Store, A, R>(image, destination, &own, &results);
}
