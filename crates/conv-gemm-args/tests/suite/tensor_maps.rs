//! Loads through the tensor maps of `GemmArgs`, against the reference's im2col and the weight.

use conv_gemm_args::{Conv, Conv1d, Error, GemmArgs, Policy, Precision, TensorMapLoad};
use cubecl::{
    features::Tma,
    prelude::{barrier::Barrier, *},
};
use testkit::{
    Dtype, Placement, Poisoned, Values, Window, blank,
    cases::{ConvCase, ConvKind::Plain},
    client, coverage, eighths, reference, with_rank, with_windows,
};

const ROWS: usize = 32;
const CHANNELS: usize = 16;

/// Loads one tap's first tile of each operand. `corner` and `tap` have an entry for each spatial axis.
#[cube(launch)]
fn first_tiles<E: Numeric>(
    input: &TensorMap<E, Im2col>,
    weight: &TensorMap<E, Tiled>,
    corner: Sequence<i32>,
    tap: Sequence<i32>,
    offset: Sequence<u16>,
    tiles: &mut [E],
    #[define(E)] _dtype: ElemType,
) {
    let (size, bytes) = (comptime![ROWS * CHANNELS], E::size());
    let barrier = Barrier::shared(1, UNIT_POS == 0);
    sync_async_proxy_shared();
    let mut left = Shared::<[E]>::new_aligned_slice(size, 128usize);
    let mut right = Shared::<[E]>::new_aligned_slice(size, 128usize);
    let (x, w) = (left.as_mut_slice(), right.as_mut_slice());
    if comptime![tap.len() == 1] {
        barrier.tma_load_im2col_3d(input, x, 0, corner[0], 0, offset[0]);
        barrier.tma_load_3d(weight, w, 0, tap[0], 0);
    } else if comptime![tap.len() == 2] {
        barrier.tma_load_im2col_4d(input, x, 0, corner[0], corner[1], 0, offset[0], offset[1]);
        barrier.tma_load_4d(weight, w, 0, tap[0], tap[1], 0);
    } else {
        barrier.tma_load_im2col_5d(
            input, x, 0, corner[0], corner[1], corner[2], 0, offset[0], offset[1], offset[2],
        );
        barrier.tma_load_5d(weight, w, 0, tap[0], tap[1], tap[2], 0);
    }
    barrier.wait(barrier.arrive_and_expect_tx(1, comptime![(2 * size * bytes) as u32]));
    for index in 0..size {
        tiles[index] = left[index];
        tiles[size + index] = right[index];
    }
}

fn lacks_tensor_maps() -> Option<String> {
    (!client().features().tma.contains(Tma::Base)).then(|| "the device lacks tensor maps".into())
}

/// Checks the last tap, whose offsets are the largest.
fn check_last_tap(case: &ConvCase, dtype: Dtype, precision: Precision) {
    let operand = |shape: Vec<usize>| {
        Poisoned::input(client(), &eighths(&shape, 1), dtype, Placement::CHANNELS_LAST)
    };
    let [x, w, y] = [case.input_shape(), case.weight_shape(), case.output_shape()].map(operand);
    let args = with_rank!(case.size.len(), D in [1, 2, 3] => {
        let conv = with_windows!(Conv::<D>::new(), D, case).policy(Policy::new().precision(precision));
        GemmArgs::forward(&conv, client(), &x.tensor, &w.tensor, None, &y.tensor).unwrap()
    });
    let load = TensorMapLoad::new(ROWS, CHANNELS);
    let tiles = Poisoned::output(client(), &[2, ROWS, CHANNELS], dtype, Placement::CHANNELS_FIRST);
    first_tiles::launch(
        client(),
        CubeCount::new_single(),
        CubeDim::new_single(),
        args.input_tensor_map(load).unwrap(),
        args.weight_tensor_map(load).unwrap(),
        case.windows.iter().map(|window| -(window.padding.0 as i32)).collect(),
        case.windows.iter().map(|window| window.kernel as i32 - 1).collect(),
        case.windows.iter().map(|window| ((window.kernel - 1) * window.dilation) as u16).collect(),
        // SAFETY: the buffer was just allocated with more elements than these.
        unsafe { BufferArg::from_raw_parts(tiles.tensor.handle.clone(), 2 * ROWS * CHANNELS) },
        dtype.elem(),
    );

    let ((channels, outputs), matrix) =
        (case.channels, reference::im2col(&x.values(), &case.windows));
    let (taps, weight) = (args.k() / channels, w.values());
    let weight = weight.to_shape((outputs, channels, taps)).unwrap();
    let expected =
        Values::from_shape_fn(&[2, ROWS, CHANNELS][..], |at| match (at[0], at[1], at[2]) {
            (0, row, channel) if row < args.m() && channel < channels => {
                matrix[[row, (taps - 1) * channels + channel]]
            }
            (1, row, channel) if row < outputs && channel < channels => {
                weight[[row, channel, taps - 1]]
            }
            _ => 0.0,
        });
    tiles.expect(&expected, 0.0).unwrap_or_else(|failure| panic!("{failure}\n{case:?}"));
}

#[test]
fn loads_give_im2col_and_the_padded_weight() {
    let window = Window { kernel: 3, stride: 2, padding: (3, 1), dilation: 2 };
    let types = [
        (Dtype::F16, Precision::Full),
        (Dtype::Bf16, Precision::Full),
        (Dtype::F32, Precision::Full),
        (Dtype::F32, Precision::Tf32),
    ];
    for (dtype, precision) in types {
        coverage::unless(lacks_tensor_maps(), "GemmArgs", "tensor maps", dtype, || {
            for size in [&[21][..], &[6, 7], &[4, 5, 6]] {
                check_last_tap(
                    &ConvCase::layer(Plain, (8, 11), size, window, Placement::CHANNELS_LAST),
                    dtype,
                    precision,
                );
            }
        });
    }
}

#[test]
fn a_load_beyond_the_hardware_is_refused() {
    let [x, w, y] = [[4, 8, 1], [8, 8, 1], [4, 8, 1]].map(|shape| blank(&shape, Dtype::F32));
    let args = GemmArgs::forward(&Conv1d::new(), client(), &x, &w, None, &y).unwrap();
    let loads =
        [(1025, 8, false, 1025), (8, 260, false, 260), (8, 3, false, 12), (8, 12, true, 48)];
    for (rows, channels, swizzled, beyond) in loads {
        let load = TensorMapLoad::new(rows, channels).swizzled(swizzled);
        for error in [args.input_tensor_map(load).err(), args.weight_tensor_map(load).err()] {
            match error {
                Some(Error::TensorMapLimit { found, .. }) => assert_eq!(found, beyond),
                Some(Error::DeviceLacks { .. }) => assert!(lacks_tensor_maps().is_some()),
                other => panic!("{other:?}"),
            }
        }
    }
}
