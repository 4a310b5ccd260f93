//! The example's matmul, over the views of `GemmArgs`.

#[path = "../../examples/matmul.rs"]
mod matmul;

use conv_gemm_args::{Conv, Conv2d, GemmArgs, Result};
use testkit::{
    Dtype, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, ConvTensors, Direction},
    check_random, client, with_rank, with_windows,
};

#[test]
fn the_example_runs() {
    matmul::main().unwrap();
}

#[test]
fn a_plain_matmul_matches_in_every_direction_on_drawn_shapes_and_layouts() {
    for direction in Direction::GEMMS {
        check_random(&format!("views {direction:?}"), 30, ConvCase::strategy(Plain), |case| {
            ConvCheck::new(direction, Dtype::F32).run(case, |ConvTensors { input, weight, bias, output, .. }| {
                let args = with_rank!(case.size.len(), D in [1, 2, 3] => {
                    let conv = with_windows!(Conv::<D>::new(), D, case);
                    match direction {
                        Direction::Forward => GemmArgs::forward(&conv, client(), input, weight, bias, output),
                        Direction::Input => GemmArgs::backward_input(&conv, client(), output, weight, input),
                        _ => GemmArgs::backward_weight(&conv, client(), input, output, weight),
                    }
                });
                args.map(|args| matmul::launch(client(), &args))
            })
        });
    }
}

#[test]
fn the_sizes_are_those_that_the_docs_give() -> Result<()> {
    let conv = Conv2d::new().stride(2).padding(1).groups(2);
    let [x, w, y] =
        [[3, 4, 8, 8], [10, 2, 3, 3], [3, 10, 4, 4]].map(|shape| blank(&shape, Dtype::F32));
    let size = |args: GemmArgs| [args.batches(), args.m(), args.n(), args.k()];
    assert_eq!(size(GemmArgs::forward(&conv, client(), &x, &w, None, &y)?), [2, 48, 5, 18]);
    assert_eq!(size(GemmArgs::backward_input(&conv, client(), &y, &w, &x)?), [8, 48, 2, 20]);
    assert_eq!(size(GemmArgs::backward_weight(&conv, client(), &x, &y, &w)?), [2, 18, 5, 48]);
    Ok(())
}
