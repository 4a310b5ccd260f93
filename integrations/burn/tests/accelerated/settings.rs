//! Burn's settings, each of which lasts for a whole process.

use std::fs;

use burn::{
    BurnConfig, runtime_config,
    tensor::{
        DType, Device, IntDType, Tensor, module,
        ops::{ConvOptions, MaxPoolOptions, UnfoldOptions},
    },
};
use conv_core::cubecl::config::RuntimeConfig;
use cubeconv_burn::{AccelerateError, accelerate};
use testkit::{Dtype, compare, in_own_process};

use crate::{Counted, drawn, turn, values, with_burn_s_kernels};

const SETTINGS: &str = "[fusion]\ngrowth_patience = 7\n[fusion.beam_search]\nmax_blocks = 9\n";

fn two_branches() -> Counted {
    Counted::matching_flex(|device| {
        let (weight, options) =
            (drawn([2, 2, 1, 1], device), ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
        let conv = |x| module::conv2d(x, weight.clone(), None, options.clone());
        let [x, y] = [(); 2].map(|()| drawn([1, 2, 4, 4], device));
        let options = UnfoldOptions::new([2; 2], [0; 2], [1; 2]);
        vec![values(&module::unfold4d(conv(conv(conv(x) + conv(y))), [2; 2], options))]
    })
}

fn expect_other_settings_kept() {
    assert_eq!(two_branches().took(&["unfold4d"]).taken("conv2d"), 4);
    assert_eq!(runtime_config().fusion().growth_patience, 7);
}

fn beside_settings(name: &str, test: impl FnOnce()) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), SETTINGS).unwrap();
    in_own_process(|command| _ = command.current_dir(&folder), test);
}

#[test]
fn a_file_s_other_settings_are_kept_even_if_they_were_read_first() {
    beside_settings("burn.toml", || {
        assert_eq!(runtime_config().fusion().beam_search.max_blocks, 9);
        accelerate().unwrap();
        expect_other_settings_kept();
    });
}

#[test]
fn a_program_can_still_set_burn_s_settings_after_the_call() {
    beside_settings("own.toml", || {
        accelerate().unwrap();
        BurnConfig::set(BurnConfig::from_file_path("own.toml").unwrap());
        expect_other_settings_kept();
    });
}

#[test]
fn a_call_after_the_first_tensor_is_refused() {
    in_own_process(
        |_| (),
        || {
            values(&(drawn([2], &Device::default()) + 1.0));
            assert_eq!(accelerate(), Err(AccelerateError::TooLate));
        },
    );
}

#[test]
fn what_burn_no_longer_offers_is_reported() {
    let _turn = turn();
    with_burn_s_kernels("past max_explorations", || {
        in_own_process(
            |command| _ = command.env("BURN_FUSION_MAX_EXPLORATIONS", "0"),
            || {
                let report = two_branches().after;
                let left =
                    report.left().filter(|(_, reason, _)| reason.contains("max_explorations"));
                let left = Vec::from_iter(left.map(|(name, _, calls)| (name, calls)));
                assert_eq!(left, [("conv2d", 4), ("unfold4d", 1)], "{report}");
            },
        )
    });
}

fn pools_with_indices_of(dtype: IntDType) {
    let _turn = turn();
    Device::default().configure(dtype).unwrap();
    let options = MaxPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([1; 2]);
    let pool = |side, device: Device| {
        let image: Tensor<4> = drawn([1, 2, side, side], &device.autodiff()).require_grad();
        let (maxima, indices) = module::max_pool2d_with_indices(image.clone(), options.clone());
        let gradients = (maxima.clone() * maxima).backward();
        (indices.into_data(), values(&image.grad(&gradients).unwrap()))
    };
    // A byte can number the first image, and not the second.
    for side in [11, 20] {
        let [(indices, gradient), (flat, expected)] =
            [Device::default(), Device::flex()].map(|device| pool(side, device));
        assert_eq!(indices.dtype(), DType::from(dtype));
        compare(&expected, &gradient, Dtype::F32, 0.0).unwrap();
        if side == 11 || indices.dtype().size() > 1 {
            assert_eq!(Vec::from_iter(indices.iter::<i64>()), Vec::from_iter(flat.iter::<i64>()));
        }
    }
    assert_eq!(crate::settled().left().count(), 0);
}

#[test]
fn indices_in_bytes_are_flat_and_give_the_gradient_of_any_image() {
    in_own_process(|_| (), || pools_with_indices_of(IntDType::U8));
}

#[test]
fn unsigned_indices_are_flat() {
    in_own_process(|_| (), || pools_with_indices_of(IntDType::U32));
}
