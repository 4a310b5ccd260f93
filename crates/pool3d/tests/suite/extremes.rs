//! Values near the ends of f32's range, and axes, windows and sums that are very long.

use pool3d::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AvgPool2d, AvgPool3d, LpPool1d,
    Policy, Result, Strategy, Variant,
    tensor::{self, TensorHandle},
};
use testkit::{
    Dtype, Placement, Window, blank, cases::ImageCase, check_all, client, reference::Divisor,
};

use super::check::{Case, Pool, Windows};

fn filled(shape: &[usize], value: impl Fn(usize) -> f32) -> Result<TensorHandle> {
    tensor::upload(client(), shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

#[track_caller]
fn assert_near(found: &TensorHandle, expected: impl Fn(usize) -> f64, relative: f64) {
    for (at, &found) in tensor::download::<f32>(client(), found).unwrap().iter().enumerate() {
        let (found, expected) = (f64::from(found), expected(at));
        assert!(
            (found - expected).abs() <= relative * expected.abs(),
            "[{at}]: {found}, not {expected}"
        );
    }
}

#[test]
fn a_norm_is_right_where_its_powers_are_out_of_range() -> Result<()> {
    for (p, size) in [(2.0, 1e30), (2.0, 1e-30), (2.0, 4e37), (32.0, 100.0), (32.0, 1e-3)] {
        let values = [3.0f64, 0.0, -4.0, 1.0];
        let input = filled(&[1, 1, 4], |at| (values[at] * size) as f32)?;
        let norm = values.iter().map(|value| f64::powf(value.abs(), p)).sum::<f64>().powf(1.0 / p);
        for variant in [Variant::Scalar, Variant::Unrolled, Variant::Cooperative] {
            let policy = Policy::new().strategy(Strategy::Force(variant));
            let output = LpPool1d::new(p as f32, 4).policy(policy).forward(client(), &input)?;
            assert_near(&output, |_| norm * size, 2e-6);
        }
        let gradient = filled(&[1, 1, 1], |_| 1.0)?;
        let grad_input = LpPool1d::new(p as f32, 4).backward_input(client(), &gradient, &input)?;
        let slope = |at: usize| (values[at].abs() / norm).powf(p - 1.0).copysign(values[at]);
        assert_near(&grad_input, slope, 2e-6 * p);
    }
    Ok(())
}

#[test]
fn an_infinite_p_takes_the_first_largest_magnitude() -> Result<()> {
    let input = filled(&[1, 1, 6], |at| [1.0, -5.0, 5.0, 0.0, 0.0, 0.0][at])?;
    let (pool, gradient) = (LpPool1d::new(f32::INFINITY, 3), filled(&[1, 1, 2], |_| 2.0)?);
    assert_near(&pool.forward(client(), &input)?, |at| [5.0, 0.0][at], 0.0);
    let grad_input = pool.backward_input(client(), &gradient, &input)?;
    assert_near(&grad_input, |at| if at == 1 { -2.0 } else { 0.0 }, 0.0);
    Ok(())
}

#[test]
fn long_adaptive_axes_need_no_wide_addresses() -> Result<()> {
    for (inputs, outputs) in [(50_021, 44_100), (44_100, 150_001)] {
        let (pool, value) = (AdaptiveAvgPool1d::new(outputs), |at: usize| (at % 7 + 1) as f32);
        let window = |at: usize| at * inputs / outputs..((at + 1) * inputs).div_ceil(outputs);
        let mean = |at| f64::from(window(at).map(value).sum::<f32>()) / window(at).len() as f64;
        assert_near(&pool.forward(client(), &filled(&[1, 1, inputs], value)?)?, mean, 1e-6);

        let mut expected = vec![0.0; inputs];
        for at in 0..outputs {
            let part = f64::from(value(at)) / window(at).len() as f64;
            expected[window(at)].iter_mut().for_each(|sum| *sum += part);
        }
        let gradient = filled(&[1, 1, outputs], value)?;
        assert_near(&pool.backward_input(client(), &gradient, [inputs])?, |at| expected[at], 1e-6);
    }
    Ok(())
}

#[test]
fn a_long_mean_keeps_its_digits() -> Result<()> {
    let input = filled(&[1, 1, 256, 256, 256], |_| 0.1)?;
    assert_near(&AdaptiveAvgPool3d::new(1).forward(client(), &input)?, |_| 0.1, 2e-6);
    Ok(())
}

#[test]
fn a_position_under_very_many_windows_gets_them_all() -> Result<()> {
    let gradient = filled(&[1, 2, 512, 512], |at| (at % 4 + at / (512 * 512)) as f32)?;
    let grad_input = AdaptiveAvgPool2d::new(512).backward_input(client(), &gradient, [1, 1])?;
    assert_near(&grad_input, |channel| 512.0 * 512.0 * (1.5 + channel as f64), 0.0);

    let pool = AvgPool2d::new(301).stride(1).padding(300).divisor(1);
    let gradient = filled(&[1, 1, 302, 303], |at| (at % 303) as f32)?;
    let grad_input = pool.backward_input(client(), &gradient, [2, 3])?;
    assert_near(&grad_input, |at| 301.0 * 301.0 * (150 + at % 3) as f64, 0.0);
    Ok(())
}

#[test]
fn gradients_that_are_added_in_parts_match() {
    let pools = [Pool::Max(Some(Dtype::I32)), Pool::Average(Divisor::Inside)];
    let placements = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST, Placement::STRIDED];
    let cases =
        placements.into_iter().zip(pools.into_iter().cycle()).map(|(placement, pool)| Case {
            image: ImageCase::new(&[2, 4, 2, 1, 4], &[Window::new(1, 1, 0); 3], placement),
            windows: Windows::Adaptive(vec![23, 19, 90]),
            pool,
        });
    check_all("in parts", cases, |case| case.check(Strategy::Heuristic, Dtype::F32));
}

#[test]
fn a_window_of_many_taps_is_not_unrolled() -> Result<()> {
    let input = blank(&[2, 64, 8, 14, 14], Dtype::F32);
    assert_ne!(
        AvgPool3d::new([2, 7, 7]).stride(1).plan(client(), &input)?.variant(),
        Variant::Unrolled
    );
    Ok(())
}
