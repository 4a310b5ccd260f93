//! A matmul that knows nothing of convolution computes all three directions of one.
//!
//! `cargo run -p conv-gemm-args --example matmul`

use conv_gemm_args::{Conv2d, GemmArgs, GemmCoordinates};
use cubecl::{
    prelude::*,
    std::tensor::{View, ViewMut},
};
use testkit::{
    Dtype, Failure, Placement, Window,
    cases::{ConvCase, ConvCheck, ConvKind, Direction},
    client,
};

#[cube(launch, address_type = "dynamic")]
fn matmul(
    lhs: View<'_, f32, GemmCoordinates>,
    rhs: View<'_, f32, GemmCoordinates>,
    bias: ComptimeOption<View<'_, f32, GemmCoordinates>>,
    mut output: ViewMut<'_, f32, GemmCoordinates>,
) {
    let (batches, rows, depth) = lhs.shape();
    let (_, _, columns) = rhs.shape();
    let (batch, index) = (ABSOLUTE_POS / (rows * columns), ABSOLUTE_POS % (rows * columns));
    let (row, column) = (index / columns, index % columns);
    if batch >= batches {
        terminate!();
    }
    let mut sum = 0.0f32;
    for inner in 0..depth {
        sum += lhs.read_checked((batch, row, inner)) * rhs.read_checked((batch, inner, column));
    }
    #[comptime]
    if let ComptimeOption::Some(bias) = bias {
        sum += bias.read_checked((batch, row, column));
    }
    output.write_checked((batch, row, column), sum);
}

/// Runs [`matmul`] with a unit for each element of the result.
pub fn launch(client: &Client, args: &GemmArgs) {
    let (elements, dim) = (args.batches() * args.m() * args.n(), CubeDim::new(client, 256));
    let count = cubecl::calculate_cube_count_elemwise(client, elements, dim);
    let address = args.address_type().max(AddressType::from_len(elements));
    matmul::launch(
        client,
        count,
        dim,
        address,
        args.lhs(),
        args.rhs(),
        args.bias().into(),
        args.output(),
    );
}

/// Compares each direction of a strided, grouped layer with the reference.
pub fn main() -> Result<(), Failure> {
    let conv = Conv2d::new().stride(2).padding(1).groups(2);
    let layer = ConvCase::layer(
        ConvKind::Plain,
        (3, 5),
        &[9, 8],
        Window::new(3, 2, 1),
        Placement::CHANNELS_FIRST,
    );
    let layer = ConvCase { groups: 2, ..layer };
    for direction in Direction::GEMMS {
        let args = ConvCheck::new(direction, Dtype::F32).run(&layer, |tensors| {
            let (x, w, y) = (tensors.input, tensors.weight, tensors.output);
            let args = match direction {
                Direction::Forward => GemmArgs::forward(&conv, client(), x, w, tensors.bias, y),
                Direction::Input => GemmArgs::backward_input(&conv, client(), y, w, x),
                _ => GemmArgs::backward_weight(&conv, client(), x, y, w),
            };
            args.inspect(|args| launch(client(), args))
        })?;
        let (batches, m, n, k) = (args.batches(), args.m(), args.n(), args.k());
        println!("{direction:?}: {batches} GEMMs of {m}x{n}x{k} match the reference");
    }
    Ok(())
}
