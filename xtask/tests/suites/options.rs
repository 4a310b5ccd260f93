//! Reading an operation's options back, forcing one direction, and plans of calls that overwrite.

use conv_core::{
    Activation, Direction, Error, PadMode, Padding, Policy, Result, Strategy, Variant,
    tensor::{self, MemoryOrder},
};
use conv_gemm_args::{Conv1d, Conv2d};
use conv_transpose::{ConvTranspose1d, ConvTranspose2d};
use grid_sample::{AffineGrid2d, GridSample2d, Resize2d, ResizeMode, SampleMode, SamplePadding};
use im2col::{Fold2d, Im2col2d};
use pool3d::{AvgPool2d, LpPool2d};
use testkit::{Dtype, blank, client};

#[test]
fn getters_return_what_was_set() {
    let conv = Conv2d::new().stride([2, 3]).padding(1).dilation([4, 5]).groups(6);
    let conv = conv.padding_mode(PadMode::Reflect).activation(Activation::Elu).alpha(0.5);
    assert_eq!((conv.get_stride(), conv.get_dilation(), conv.get_groups()), ([2, 3], [4, 5], 6));
    assert_eq!(
        (conv.get_padding(), conv.get_padding_mode()),
        (Padding::from(1), [PadMode::Reflect; 2])
    );
    assert_eq!((conv.get_activation(), conv.get_alpha()), (Activation::Elu, 0.5));
    assert_eq!((conv.get_negative_slope(), conv.get_clamp_bounds()), (0.01, -1.0..=1.0));

    let ends = |layer: ConvTranspose2d| (layer.get_output_padding(), layer.get_output_size());
    assert_eq!(ends(ConvTranspose2d::new().output_padding([0, 1])), (Some([0, 1]), None));
    assert_eq!(ends(ConvTranspose2d::new().output_size([7, 8])), (None, Some([7, 8])));

    let sample = GridSample2d::new().mode(SampleMode::Cubic).padding_mode(SamplePadding::Border);
    assert_eq!(
        (sample.get_mode(), sample.get_padding_mode()),
        (SampleMode::Cubic, SamplePadding::Border)
    );
    let resize = Resize2d::to_size([3, 4]).mode(ResizeMode::Cubic).antialias(true);
    assert_eq!((resize.get_output_size(), resize.get_scale()), (Some([3, 4]), None));
    assert_eq!(
        (resize.get_mode(), resize.get_antialias(), resize.get_align_corners()),
        (ResizeMode::Cubic, true, false)
    );
    let policy = Policy::new().deterministic(true);
    let average = AvgPool2d::new(2).count_include_pad(false).divisor(3).policy(policy);
    assert_eq!((average.get_count_include_pad(), average.get_divisor()), (false, Some(3)));
    assert_eq!((average.get_policy(), LpPool2d::new(1.5, 2).get_p()), (policy, 1.5));
    let fold = Fold2d::new([9, 8], [2, 3]).stride(2);
    assert_eq!(
        (fold.get_output_size(), fold.get_kernel(), fold.get_stride()),
        ([9, 8], [2, 3], [2, 2])
    );
}

#[test]
fn a_parameter_of_another_activation_is_refused_by_every_call() {
    let x = blank(&[1, 1, 1], Dtype::F32);
    macro_rules! refusals {
        ($layer:expr) => {
            [
                ("negative_slope", $layer.negative_slope(0.01).activation(Activation::Relu)),
                ("alpha", $layer.activation(Activation::LeakyRelu).alpha(0.5)),
                ("clamp_bounds", $layer.clamp_bounds(0.0..=1.0)),
            ]
            .map(|(option, layer)| {
                let errors = [
                    layer.output_shape(x.shape(), x.shape()).err(),
                    layer.forward(client(), &x, &x, None).err(),
                    layer.pack_weight(client(), &x, &x).err(),
                    layer.stream(client(), &x, &x, None).err(),
                    layer.backward_input(client(), &x, &x, [1]).err(),
                    layer.backward_weight(client(), &x, &x, [1]).err(),
                    layer.backward_bias(client(), &x).err(),
                ];
                (option, errors)
            })
        };
    }
    for (set, errors) in [refusals!(Conv1d::new()), refusals!(ConvTranspose1d::new())].concat() {
        let names_it = |error: &Option<Error>| matches!(error, Some(Error::UnusedOption { option, .. }) if *option == set);
        assert!(errors.iter().all(names_it), "{set}: {errors:?}");
    }
    let error = Conv1d::new().alpha(0.5).output_shape(x.shape(), x.shape()).unwrap_err();
    assert_eq!(error.to_string(), "alpha is set, but the activation is Identity; expected Elu");
}

#[test]
fn a_variant_of_one_direction_can_be_forced_for_training() -> Result<()> {
    let (input, pooled) = (blank(&[1, 4, 8, 8], Dtype::F32), blank(&[1, 4, 2, 2], Dtype::F32));
    let (team, scalar) = (Strategy::Force(Variant::Cooperative), Strategy::Force(Variant::Scalar));
    let pool = |policy| AvgPool2d::new(4).policy(policy);
    assert!(
        pool(Policy::new().strategy(team)).plan_backward_input(client(), &pooled, [8, 8]).is_err()
    );
    let pool = pool(Policy::new().strategy_for(Direction::Forward, team).strategy(scalar));
    assert_eq!(pool.plan(client(), &input)?.variant(), Variant::Cooperative);
    assert_eq!(pool.plan_backward_input(client(), &pooled, [8, 8])?.variant(), Variant::Scalar);

    let weight = blank(&[4, 4, 1, 1], Dtype::F32);
    let directions = [Direction::Forward, Direction::BackwardInput, Direction::BackwardWeight];
    for direction in directions {
        let conv = Conv2d::new().policy(Policy::new().strategy_for(direction, scalar));
        let plans = [
            conv.plan(client(), &input, &weight, None)?,
            conv.plan_backward_input(client(), &input, &weight, [8, 8])?,
            conv.plan_backward_weight(client(), &input, &input, [1, 1])?,
        ];
        let forced = plans.map(|plan| plan.variant() == Variant::Scalar);
        assert_eq!(forced, directions.map(|other| other == direction));
    }
    Ok(())
}

#[test]
fn a_plan_for_an_overwriting_call_sees_the_callers_output() -> Result<()> {
    let image =
        |shape: &[usize], order| tensor::placeholder(client(), shape, Dtype::F32.elem(), order);
    let (first, last) = (MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast);
    let (pool, gradient) = (AvgPool2d::new(2), image(&[1, 4, 4, 4], first)?);
    let into =
        |order| pool.plan_backward_input_into(client(), &gradient, &image(&[1, 4, 8, 8], order)?);
    assert_eq!(into(first)?, pool.plan_backward_input(client(), &gradient, [8, 8])?);
    assert_ne!(into(last)?, into(first)?);

    let (conv, weight) = (Conv2d::new(), image(&[4, 4, 1, 1], first)?);
    let residual =
        |shape| conv.plan_with_residual(client(), &gradient, &weight, None, &image(shape, first)?);
    assert!(residual(&[1, 4, 4, 4]).is_ok() && residual(&[1, 4, 4, 5]).is_err());
    Ok(())
}

#[test]
fn a_plan_for_a_packed_output_is_that_of_the_call_that_allocates_and_a_wrong_one_is_refused()
-> Result<()> {
    let [image, weight, bias, wrong] =
        [&[1, 4, 4, 4][..], &[4, 4, 1, 1], &[4], &[3]].map(|shape| blank(shape, Dtype::F32));
    let (other, residual) = (blank(image.shape(), Dtype::F32), blank(image.shape(), Dtype::F32));
    macro_rules! check {
        ($conv:expr) => {
            let for_weight = |into| $conv.plan_backward_weight_into(client(), &image, &other, into);
            assert_eq!(
                for_weight(&weight)?,
                $conv.plan_backward_weight(client(), &image, &other, [1; 2])?
            );
            let for_bias = |into| $conv.plan_backward_bias_into(client(), &image, into);
            assert_eq!(for_bias(&bias)?, $conv.plan_backward_bias(client(), &image)?);
            let added = |into| {
                $conv.plan_with_residual_into(client(), &image, &weight, None, &residual, into)
            };
            assert_eq!(
                added(&other)?,
                $conv.plan_with_residual(client(), &image, &weight, None, &residual)?
            );
            assert!(
                for_weight(&wrong).is_err() && for_bias(&wrong).is_err() && added(&wrong).is_err()
            );
        };
    }
    check!(Conv2d::new());
    check!(ConvTranspose2d::new());

    let [grid, grad_grid, theta] =
        [&[1, 4, 4, 2][..], &[1, 4, 4, 2], &[1, 2, 3]].map(|shape| blank(shape, Dtype::F32));
    let (sample, affine) = (GridSample2d::new(), AffineGrid2d::new([4; 2]));
    let both = |into| sample.plan_backward_into(client(), &residual, &image, &grid, &other, into);
    assert_eq!(both(&grad_grid)?, sample.plan_backward(client(), &residual, &image, &grid)?);
    let for_theta = |into| affine.plan_backward_theta_into(client(), &grid, into);
    assert_eq!(for_theta(&theta)?, affine.plan_backward_theta(client(), &grid)?);
    let (columns, rows) = (Im2col2d::new(1), blank(&[3, 4], Dtype::F32));
    assert_eq!(
        columns.plan_rows_into(client(), &image, 2..5, &rows)?,
        columns.plan_rows(client(), &image, 2..5)?
    );
    assert!(both(&wrong).is_err() && for_theta(&wrong).is_err());
    Ok(())
}

#[test]
fn a_plan_counts_in_english() -> Result<()> {
    let (signal, tap) = (blank(&[1, 1, 4], Dtype::F32), blank(&[1, 1, 1], Dtype::F32));
    let conv = Conv1d::new().policy(Policy::new().strategy(Strategy::Force(Variant::Depthwise)));
    let plan = conv.plan(client(), &signal, &tap, None)?.to_string();
    assert!(plan.contains("of 1 group a unit (1 cube of "), "{plan}");
    Ok(())
}
