//! `output[n, c, p] = Σ weight(corner) · input[n, c, corner]` over the corners around `grid[n, p]`
//!
//! Along channels, a unit has one point and a run of channels, and each corner is one vector load.
//! Along the width, it has a run of points, whose weights serve a block of channels. The kernel is
//! bound by memory on a smooth grid, and by the cache on a scattered one.

use conv_core::internal::{CHANNEL, Cell, Cells, Strided, WIDTH};
use cubecl::prelude::*;

use crate::footprint::{Corner, InputAxis, footprint};

/// One unit's share of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub rank: usize,
    pub points: usize,
    pub channels: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn grid_sample<E: Numeric, G: Numeric, R: Size, Load: Size, GridLoad: Size, Store: Size>(
    cells: &Cells,
    axes: &Sequence<InputAxis>,
    channels: usize,
    input: &Strided<E, Load>,
    grid: &Strided<G, GridLoad>,
    output: &mut Strided<E, Store>,
    #[comptime] blueprint: Blueprint,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let coordinates = read_coordinates::<G, GridLoad>(grid, &cell, blueprint);
    let mut strides = Sequence::new();
    #[unroll]
    for axis in 0..blueprint.rank {
        strides.push(input.stride(comptime![WIDTH - axis]));
    }
    let mut footprints = Sequence::<Sequence<Corner>>::new();
    #[unroll]
    for index in 0..blueprint.points {
        let mut point = Sequence::new();
        #[unroll]
        for axis in 0..blueprint.rank {
            point.push(coordinates[comptime![index * blueprint.rank + axis]]);
        }
        footprints.push(footprint(axes, &strides, &point));
    }

    let volume = input.channel_offset(cell.batch, cell.channel);
    let destination = output.offset(&cell);
    let run = R::value();
    if comptime![run > blueprint.points] {
        let step = output.stride(CHANNEL);
        output.write::<f32, R>(
            destination,
            step,
            interpolate::<E, Load, R>(input, volume, &footprints[0]),
        );
    } else {
        for channel in 0..min(blueprint.channels.runtime(), channels - cell.channel) {
            let mut samples = Vector::<f32, R>::empty();
            #[unroll]
            for index in 0..blueprint.points {
                let sample = interpolate::<E, Load, Load>(
                    input,
                    volume + channel * input.stride(CHANNEL),
                    &footprints[index],
                );
                samples.insert(index, sample.extract(0usize));
            }
            let (offset, step) =
                (destination + channel * output.stride(CHANNEL), output.stride(WIDTH));
            output.write::<f32, R>(offset, step, samples);
        }
    }
}

/// The coordinates of the unit's points, one point after another.
#[cube]
fn read_coordinates<G: Numeric, N: Size>(
    grid: &Strided<G, N>,
    cell: &Cell,
    #[comptime] blueprint: Blueprint,
) -> Sequence<f32> {
    let first = grid.channel_offset(cell.batch, 0) + grid.spatial_offset(&cell.position);
    let width = N::value();
    let mut coordinates = Sequence::new();
    #[unroll]
    for access in 0..comptime![blueprint.points * blueprint.rank / width] {
        let point = comptime![access * width / blueprint.rank];
        let axis = comptime![access * width % blueprint.rank];
        let values = grid.load(first + point * grid.stride(WIDTH) + axis * grid.stride(CHANNEL));
        #[unroll]
        for lane in 0..width {
            coordinates.push(f32::cast_from(values.extract(lane)));
        }
    }
    coordinates
}

/// A run of channels at one point. A corner outside is never read, so it cannot bring a NaN.
#[cube]
fn interpolate<E: Numeric, N: Size, R: Size>(
    input: &Strided<E, N>,
    volume: usize,
    corners: &Sequence<Corner>,
) -> Vector<f32, R> {
    let mut sum = Vector::<f32, R>::zero();
    #[unroll]
    for index in 0..corners.len() {
        let corner = &corners[index];
        let values = input.read_or::<f32, R>(
            volume + corner.offset,
            input.stride(CHANNEL),
            corner.inside,
            0.0,
        );
        sum = fma(Vector::new(corner.weight), values, sum);
    }
    sum
}
