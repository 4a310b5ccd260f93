//! Each family's operands, its reference, and how its result is drawn.

use anyhow::Result;
use conv_core::tensor::{self, MemoryOrder, TensorHandle};
use conv_gemm_args::Conv2d;
use conv_transpose::ConvTranspose2d;
use cubecl::prelude::Client;
use grid_sample::{GridSample2d, SamplePadding};
use im2col::Im2col2d;
use image::Rgb32FImage;
use pool3d::MaxPool3d;
use testkit::{
    Values, Window,
    reference::{self, Between, Outside, Sampler},
};

use super::{Prepare, SIDE, Step};

pub const STEPS: [(&str, Prepare); 5] = [
    ("conv-transpose: 4x upsampling", upsample),
    ("pool3d: max over a moving clip", pool),
    ("grid-sample: swirl", warp),
    ("im2col: patches", patches),
    ("conv-gemm-args: edges", edges),
];

/// A quarter-size picture through the bilinear weights that upsampling layers start training from.
fn upsample(client: &Client, picture: &Rgb32FImage) -> Result<Step> {
    let small =
        values(&[1, 3, SIDE / 4, SIDE / 4], |at| pixel(picture, at[1], 4 * at[2], 4 * at[3]));
    let tent = |tap: usize| 1.0 - (tap as f64 - 3.5).abs() / 4.0;
    let weight =
        values(&[3, 3, 8, 8], |at| if at[0] == at[1] { tent(at[2]) * tent(at[3]) } else { 0.0 });
    let expected =
        reference::conv_transpose(&small, &weight, None, &[Window::new(8, 4, 2); 2], &[0; 2], 1);

    let (operation, x, w) = (
        ConvTranspose2d::new().stride(4).padding(2),
        upload(client, &small)?,
        upload(client, &weight)?,
    );
    Ok(Step {
        plan: operation.plan(client, &x, &w, None)?,
        call: Box::new(move |client| operation.forward(client, &x, &w, None)),
        expected,
        show: |y, [channel, row, column]| y[[0, channel, row, column]],
    })
}

/// Eight frames of the picture sliding sideways, pooled into one of half the size.
fn pool(client: &Client, picture: &Rgb32FImage) -> Result<Step> {
    let clip = values(&[1, 3, 8, SIDE, SIDE], |at| {
        pixel(picture, at[1], at[3], at[4].saturating_sub(2 * at[2]))
    });
    let (expected, _) =
        reference::max_pool(&clip, &[8, 2, 2].map(|side| Window::new(side, side, 0)), false);

    let (operation, x) =
        (MaxPool3d::new([8, 2, 2]), upload_as(client, &clip, MemoryOrder::ChannelsFirst)?);
    Ok(Step {
        plan: operation.plan(client, &x)?,
        call: Box::new(move |client| operation.forward(client, &x)),
        expected,
        show: |y, [channel, row, column]| y[[0, channel, 0, row / 2, column / 2]],
    })
}

/// A swirl, zoomed out far enough to show the mirrored border.
fn warp(client: &Client, picture: &Rgb32FImage) -> Result<Step> {
    let image = whole(picture);
    let grid = values(&[1, SIDE, SIDE, 2], |at| {
        let [y, x] = [at[1], at[2]].map(|index| 1.3 * ((2 * index + 1) as f64 / SIDE as f64 - 1.0));
        let (sine, cosine) = (2.2 * (-2.5 * (x * x + y * y)).exp()).sin_cos();
        [x * cosine - y * sine, x * sine + y * cosine][at[3]]
    });
    let expected = Sampler::new(Between::Linear, Outside::Reflection).forward(&image, &grid);

    let operation = GridSample2d::new().padding_mode(SamplePadding::Reflection);
    let (x, grid) = (
        upload_as(client, &image, MemoryOrder::ChannelsFirst)?,
        upload_as(client, &grid, MemoryOrder::ChannelsFirst)?,
    );
    Ok(Step {
        plan: operation.plan(client, &x, &grid)?,
        call: Box::new(move |client| operation.forward(client, &x, &grid)),
        expected,
        show: |y, [channel, row, column]| y[[0, channel, row, column]],
    })
}

/// Patches of the picture as RGBA, each drawn back from its row of the matrix.
fn patches(client: &Client, picture: &Rgb32FImage) -> Result<Step> {
    const PATCH: usize = 48;
    const STRIDE: usize = 52;
    const ACROSS: usize = (SIDE - PATCH) / STRIDE + 1;
    let image = values(&[1, 4, SIDE, SIDE], |at| {
        if at[1] < 3 { pixel(picture, at[1], at[2], at[3]) } else { 1.0 }
    });
    let expected = reference::im2col(&image, &[Window::new(PATCH, STRIDE, 0); 2]);

    let (operation, x) = (Im2col2d::new(PATCH).stride(STRIDE), upload(client, &image)?);
    Ok(Step {
        plan: operation.plan(client, &x)?,
        call: Box::new(move |client| operation.forward(client, &x)),
        expected,
        show: |matrix, [channel, row, column]| {
            let (patch, y, x) =
                (row / STRIDE * ACROSS + column / STRIDE, row % STRIDE, column % STRIDE);
            if y < PATCH && x < PATCH {
                matrix[[patch, (y * PATCH + x) * 4 + channel]]
            } else {
                0.0
            }
        },
    })
}

/// Sobel filters across and down each colour, shown as the gradient's length.
fn edges(client: &Client, picture: &Rgb32FImage) -> Result<Step> {
    let image = whole(picture);
    let sobel = |along: usize, across: usize| (along as f64 - 1.0) * [0.25, 0.5, 0.25][across];
    let weight = values(&[6, 1, 3, 3], |at| {
        if at[0] % 2 == 0 { sobel(at[3], at[2]) } else { sobel(at[2], at[3]) }
    });
    let expected = reference::conv(&image, &weight, None, &[Window::new(3, 1, 1); 2], 3);

    let (operation, x, w) =
        (Conv2d::new().padding(1).groups(3), upload(client, &image)?, upload(client, &weight)?);
    Ok(Step {
        plan: operation.plan(client, &x, &w, None)?,
        call: Box::new(move |client| operation.forward(client, &x, &w, None)),
        expected,
        show: |y, [channel, row, column]| {
            2.0 * y[[0, 2 * channel, row, column]].hypot(y[[0, 2 * channel + 1, row, column]])
        },
    })
}

/// A tensor of values that f32 holds exactly.
fn values(shape: &[usize], value: impl Fn(&testkit::ndarray::IxDyn) -> f64) -> Values {
    Values::from_shape_fn(shape, |at| f64::from(value(&at) as f32))
}

fn whole(picture: &Rgb32FImage) -> Values {
    values(&[1, 3, SIDE, SIDE], |at| pixel(picture, at[1], at[2], at[3]))
}

fn pixel(picture: &Rgb32FImage, channel: usize, row: usize, column: usize) -> f64 {
    picture[(column as u32, row as u32)][channel].into()
}

fn upload(client: &Client, values: &Values) -> conv_core::Result<TensorHandle> {
    upload_as(client, values, MemoryOrder::ChannelsLast)
}

fn upload_as(
    client: &Client,
    values: &Values,
    order: MemoryOrder,
) -> conv_core::Result<TensorHandle> {
    let singles: Vec<f32> = values.iter().map(|&value| value as f32).collect();
    tensor::upload_as(client, values.shape(), &singles, order)
}
