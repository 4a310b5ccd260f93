//! `columns[n, p, k, c] = image[n, c, p·stride + k·dilation - before]`, or 0 in the padding
//!
//! The columns are the larger tensor, so these kernels are bound by their stores, and lay their
//! units out to make each store fill whole sectors. Overlapping windows re-read the cache.

use conv_core::internal::{
    CHANNEL, Row, Stencil, Strided, WIDTH, moved, read_strip, unravel, write_strip,
};
use cubecl::{prelude::*, std::FastDivmod};

use super::{
    places::{Columns, Places},
    window::Window,
};

/// Over this many rows a unit of [`spread_by_column`] spreads the cost of decoding its columns.
pub const ROWS_A_UNIT: usize = 8;

/// The runs of that kernel's unit, which share the cost of decoding each row.
pub fn pieces(run: usize) -> usize {
    4usize.div_ceil(run)
}

/// A unit walks the taps for a run of channels of one window. With a `stencil`, it takes one channel
/// of several windows along the width, and loads each row under them once.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn spread_by_channel<E: Numeric, R: Size, Load: Size, Store: Size>(
    places: &Places,
    window: &Window,
    image: &Strided<E, Load>,
    columns: &mut Columns<E, Store>,
    #[comptime] stencil: Option<Stencil>,
    #[define(E)] _dtype: ElemType,
) {
    let (run, place) = places.claim(1usize);
    let owned = comptime![stencil.map_or(1, |stencil| stencil.owned)];
    let cell = places.cell(place, run * R::value(), owned);
    let (depth, height, width) = (&window.depth, &window.height, &window.width);
    let (at, zero) = (&cell.position, E::from_int(0));
    let (tap_stride, channel_stride) =
        (columns.tensor.stride(2usize), columns.tensor.stride(CHANNEL));
    let mut destination = columns.offset(&cell, 0);

    #[unroll(window.unrolled)]
    for z_tap in 0..window.trips(0usize) {
        let z = depth.origin(at[0]) + z_tap * depth.dilation;
        #[unroll(window.unrolled)]
        for y_tap in 0..window.trips(1usize) {
            let y = height.origin(at[1]) + y_tap * height.dilation;
            let inside = (z < depth.input) & (y < height.input);
            let row = Row::at(&cell, z, y, width.origin(at[2]), inside, width.input);
            let source = image.offset(&row.first);
            match stencil {
                Some(stencil) => {
                    let strip = read_strip::<E, Load, R>(image, source, &row, zero, stencil.read);
                    let windows = Row::whole(&cell, at[0], at[1], at[2]);
                    #[unroll]
                    for x_tap in 0..stencil.kernel {
                        let pairs = comptime![stencil.joined_by(x_tap)];
                        let mut values = Sequence::new();
                        #[unroll]
                        for window in 0..owned {
                            values.push(strip[comptime![pairs[window].1]]);
                        }
                        write_strip::<E, Store, E, R>(
                            &mut columns.tensor,
                            destination,
                            &windows,
                            &values,
                        );
                        destination += tap_stride;
                    }
                }
                None =>
                {
                    #[unroll(window.unrolled)]
                    for x_tap in 0..window.trips(2usize) {
                        let column = x_tap * width.dilation;
                        let offset = source + column * image.stride(WIDTH);
                        let values = image.read_or::<E, R>(
                            offset,
                            image.stride(CHANNEL),
                            row.has(column),
                            zero,
                        );
                        columns.tensor.write::<E, R>(destination, channel_stride, values);
                        destination += tap_stride;
                    }
                }
            }
        }
    }
}

/// A unit takes a few runs of `R` neighbouring columns, whatever their taps and channels, in
/// several rows. It gathers single elements and stores vectors.
///
/// `digits` are the extents after the first of a column's channel and three taps, in their order.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn spread_by_column<E: Numeric, R: Size>(
    places: &Places,
    window: &Window,
    digits: &Sequence<FastDivmod<usize>>,
    image: &Strided<E, Const<1>>,
    columns: &mut Columns<E, R>,
    count: usize,
    #[comptime] channel_is_fastest: bool,
    #[define(E)] _dtype: ElemType,
) {
    let (run, first_place) = places.claim(ROWS_A_UNIT);
    let (depth, height, width) = (&window.depth, &window.height, &window.width);
    let (channel, tap) = comptime![if channel_is_fastest { (3usize, 0usize) } else { (0, 1) }];
    // A unit's pieces lie far apart, so that neighbouring units store neighbouring ones.
    let (first_column, apart) = (run * R::value(), places.runs * R::value());
    let length = R::value();
    let pieces = comptime![pieces(length)];
    let mut lanes = Sequence::<Lane>::new();
    #[unroll]
    for lane in 0..comptime![pieces * length] {
        let column = first_column + comptime![lane / length] * apart + comptime![lane % length];
        let digits = unravel(column, digits);
        let z = digits[tap] * depth.dilation;
        let y = digits[comptime![tap + 1]] * height.dilation;
        let x = digits[comptime![tap + 2]] * width.dilation;
        let offset = digits[channel] * image.stride(CHANNEL)
            + z * image.stride(2usize)
            + y * image.stride(3usize)
            + x * image.stride(WIDTH);
        lanes.push(Lane { z, y, x, offset, exists: column < count });
    }

    for place in first_place..min(first_place + ROWS_A_UNIT, places.end) {
        let cell = places.cell(place, first_column, 1usize);
        let at = &cell.position;
        let (z, y, x) = (depth.origin(at[0]), height.origin(at[1]), width.origin(at[2]));
        let origin = image.channel_offset(cell.batch, 0)
            + image.spatial_offset(&moved(&cell, z, y, x).position);
        let (offset, step) = (columns.offset(&cell, 0), columns.tensor.stride(CHANNEL));
        #[unroll]
        for piece in 0..pieces {
            if lanes.index(comptime![piece * length]).exists {
                let mut values = Vector::<E, R>::zero();
                #[unroll]
                for number in 0..length {
                    let lane = lanes.index(comptime![piece * length + number]);
                    let in_plane = (y + lane.y < height.input) & (x + lane.x < width.input);
                    if in_plane & (z + lane.z < depth.input) {
                        values.insert(number, image.element::<E>(origin + lane.offset));
                    }
                }
                columns.tensor.write::<E, R>(offset + piece * apart * step, step, values);
            }
        }
    }
}

/// Where one column's element lies from its window's first tap.
#[derive(CubeType)]
struct Lane {
    z: usize,
    y: usize,
    x: usize,
    offset: usize,
    exists: bool,
}
