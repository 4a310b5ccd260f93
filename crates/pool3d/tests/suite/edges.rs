//! The rules at the edges, and the pools whose windows span several cubes.

use pool3d::{
    AdaptiveAvgPool3d, AvgPool1d, IndexType, LpPool1d, MaxPool1d, MaxPool3d, MaxUnpool3d, Padding,
    Policy, Result, Strategy, Variant,
    tensor::{self, TensorHandle},
};
use testkit::{
    Dtype, Placement, Window, blank, cases::ImageCase, check_all, client, reference::Divisor,
    uniform,
};

use super::check::{Case, Pool, Windows};

fn line(values: &[f32]) -> Result<TensorHandle> {
    tensor::upload(client(), [1, 1, values.len()], values)
}

fn floats(tensor: &TensorHandle) -> Result<Vec<f32>> {
    tensor::download(client(), tensor)
}

#[test]
fn ties_go_to_the_first_and_nan_to_the_last() -> Result<()> {
    let (nan, lowest) = (f32::NAN, f32::NEG_INFINITY);
    let input = line(&[1.0, 5.0, 5.0, nan, nan, 9.0, lowest, lowest, lowest])?;
    let pool = MaxPool1d::new(3);
    let (output, indices) = pool.forward_with_indices(client(), &input, IndexType::I32)?;
    assert_eq!(format!("{:?}", floats(&output)?), "[5.0, NaN, -inf]");
    assert_eq!(tensor::download::<i32>(client(), &indices)?, [1, 4, 6]);

    let (_, offsets) = pool.forward_with_indices(client(), &input, IndexType::Offset)?;
    assert_eq!(tensor::download::<u8>(client(), &offsets)?, [1, 1, 0]);
    let grad_input = pool.backward_input(client(), &line(&[1.0, 2.0, 3.0])?, &offsets, [10])?;
    assert_eq!(floats(&grad_input)?, [0.0, 1.0, 0.0, 0.0, 2.0, 0.0, 3.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn an_index_outside_its_window_gets_no_gradient() -> Result<()> {
    let (pool, gradients) = (MaxPool1d::new(2).padding(1), line(&[1.0, 2.0, 3.0, 4.0])?);
    let positions = tensor::upload(client(), [1, 1, 4], &[-1i32, 4, 3, 6])?;
    let offsets = tensor::upload(client(), [1, 1, 4], &[0u8, 2, 0, 1])?;
    for indices in [positions, offsets] {
        let grad_input = pool.backward_input(client(), &gradients, &indices, [6])?;
        assert_eq!(floats(&grad_input)?, [0.0, 0.0, 0.0, 3.0, 0.0, 0.0]);
    }
    Ok(())
}

#[test]
fn the_last_of_255_taps_has_an_offset() -> Result<()> {
    let (pool, ramp) = (MaxPool1d::new(255), Vec::from_iter((0..255u8).map(f32::from)));
    let (output, offsets) =
        pool.forward_with_indices(client(), &line(&ramp)?, IndexType::Offset)?;
    assert_eq!(tensor::download::<u8>(client(), &offsets)?, [254]);
    assert_eq!(
        floats(&pool.backward_input(client(), &output, &offsets, [255])?)?[253..],
        [0.0, 254.0]
    );
    Ok(())
}

#[test]
fn same_padding_counts_as_padding() -> Result<()> {
    let pool = AvgPool1d::new(2).padding(Padding::Same);
    assert_eq!(floats(&pool.forward(client(), &line(&[1.0, 3.0, 8.0])?)?)?, [2.0, 4.0]);
    Ok(())
}

#[test]
fn a_norm_of_zero_has_no_gradient() -> Result<()> {
    let (input, gradient) = (line(&[0.0, 0.0, -4.0, 0.0])?, line(&[1.0, 2.0])?);
    let grad_input = LpPool1d::new(2.0, 2).backward_input(client(), &gradient, &input)?;
    assert_eq!(floats(&grad_input)?, [0.0, 0.0, -2.0, 0.0]);
    Ok(())
}

#[test]
fn an_empty_batch_gives_empty_results() -> Result<()> {
    let (pool, input) = (MaxPool3d::new(2), tensor::upload::<f32>(client(), [0, 3, 4, 4, 4], &[])?);
    let (output, indices) = pool.forward_with_indices(client(), &input, IndexType::I32)?;
    assert_eq!(output.shape()[..], [0, 3, 2, 2, 2]);
    assert_eq!(pool.backward_input(client(), &output, &indices, [4; 3])?.shape(), input.shape());
    assert_eq!(MaxUnpool3d::new(4).forward(client(), &output, &indices)?.shape(), input.shape());
    assert_eq!(pool.plan(client(), &input)?.launches(), []);
    assert_eq!(AdaptiveAvgPool3d::new(1).plan(client(), &input)?.launches(), []);
    Ok(())
}

#[test]
fn a_global_pool_of_one_channel_fills_the_device() -> Result<()> {
    let (pool, input) = (AdaptiveAvgPool3d::new(1), blank(&[1, 1, 32, 32, 64], Dtype::F32));
    let plan = pool.plan(client(), &input)?;
    let [parts, _merge] = plan.launches() else { panic!("expected two launches: {plan}") };
    assert_eq!(plan.variant(), Variant::Cooperative);
    let threads = client().properties().hardware.num_cpu_cores.map_or(2048, |cores| cores as usize);
    assert!(parts.cubes() * parts.units() >= threads, "{plan}");

    let frugal = pool.policy(Policy::new().workspace_limit(0)).plan(client(), &input)?;
    assert_eq!((frugal.variant(), frugal.launches().len()), (Variant::Cooperative, 1));
    Ok(())
}

#[test]
fn windows_that_several_cubes_share_match() {
    let placements = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST, Placement::STRIDED];
    let pools = [Pool::Max(Some(Dtype::I32)), Pool::Average(Divisor::Inside)];
    let cases = placements.into_iter().zip([[1, 1, 1], [1, 1, 1], [2, 1, 1]]).flat_map(
        |(placement, counts)| {
            let image = ImageCase::new(&[1, 2, 21, 39, 44], &[Window::new(1, 1, 0); 3], placement);
            pools.map(|pool| Case {
                image: image.clone(),
                windows: Windows::Adaptive(counts.into()),
                pool,
            })
        },
    );
    check_all("several cubes", cases, |case| {
        let strategy = Strategy::Force(Variant::Cooperative);
        // With NaNs, with many equal maxima, and with a single one.
        let tied = Case { image: ImageCase { seed: 1, ..case.image.clone() }, ..case.clone() };
        case.check(strategy, Dtype::F32)?;
        tied.check(strategy, Dtype::F32)?;
        case.check_values(&uniform(&case.image.shape, 0), strategy, Dtype::F32)
    });
}
