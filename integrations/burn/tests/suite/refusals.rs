//! Bad arguments: a typed error at the call, under fusion too, or a panic in Burn's manner.

use burn::tensor::{DType, Device, Int, Tensor, ops::InterpolateMode};
use cubeconv_burn::{
    nn::{conv::Conv2dConfig, sample::GridSample2dConfig},
    ops::*,
    *,
};

use crate::device;

fn ones<const R: usize>(shape: [usize; R]) -> Tensor<R> {
    Tensor::ones(shape, &device())
}

#[test]
fn shapes_types_and_policies_are_refused_at_the_call() {
    let refusal =
        |weight, bias, operation| try_conv(ones([1, 4, 5]), weight, bias, operation).unwrap_err();
    assert_eq!(
        refusal(ones([2, 3, 1]), None, Conv1d::new()),
        Error::Extent { operand: Operand::Weight, axis: 1, expected: 4, found: 3 }
    );
    assert_eq!(
        refusal(ones([2, 4, 1]), Some(ones([3])), Conv1d::new()),
        Error::Extent { operand: Operand::Bias, axis: 0, expected: 2, found: 3 }
    );
    let error = refusal(ones([2, 4, 1]).cast(DType::F16), None, Conv1d::new());
    assert!(matches!(error, Error::Type { operand: Operand::Weight, .. }), "{error}");

    let frugal = MaxUnpool1d::new(8).policy(Policy::new().workspace_limit(0));
    let indices = || Tensor::<3, Int>::zeros([1, 1, 4], &device());
    let error = try_max_unpool(ones([1, 1, 4]), indices(), frugal).unwrap_err();
    assert!(matches!(error, Error::WorkspaceLimit { .. }), "{error}");
    let error = try_max_unpool(ones([1, 1, 3]), indices(), MaxUnpool1d::new(8)).unwrap_err();
    assert_eq!(error, Error::Extent { operand: Operand::Indices, axis: 2, expected: 3, found: 4 });
}

#[test]
fn an_activation_is_fused_unless_a_gradient_is_needed() {
    let rectified = Conv1d::new().activation(Activation::Relu);
    let output = conv(ones([1, 1, 2]), -ones([1, 1, 1]), None, rectified);
    assert_eq!(output.try_into_vec_as::<f32>().unwrap(), [0.0; 2]);
    let tracked = try_conv(ones([1, 1, 2]), ones([1, 1, 1]).require_grad(), None, rectified);
    assert_eq!(tracked.unwrap_err(), Error::FusedActivation);
}

#[test]
fn a_forced_variant_that_cannot_run_fails_by_the_time_that_its_result_is_read() {
    let forced = MaxPool1d::new(2).policy(Policy::new().strategy(Strategy::Force(Variant::Wgmma)));
    let message = match try_max_pool(ones([1, 1, 4]), forced) {
        Ok(queued) => queued.try_into_data().unwrap_err().to_string(),
        Err(error) => error.to_string(),
    };
    assert!(message.contains("the wgmma kernel cannot run"), "{message}");
}

#[test]
fn another_backend_is_named_with_its_operand() {
    let on_flex = || Tensor::<3>::ones([1, 1, 2], &Device::flex().autodiff());
    for (input, weight, at_fault) in
        [(on_flex(), on_flex(), Operand::Input), (ones([1, 1, 2]), on_flex(), Operand::Weight)]
    {
        let error = try_conv(input, weight, None, Conv1d::new()).unwrap_err();
        assert!(
            matches!(&error, Error::Backend { operand, found } if *operand == at_fault && found.contains("Flex")),
            "{error}"
        );
    }
}

#[test]
fn bad_configs_are_refused() {
    let refusal = |config: Conv2dConfig| config.try_init(&device()).unwrap_err();
    assert_eq!(
        refusal(Conv2dConfig::new([4, 6], [3; 2]).with_groups(0)),
        Error::invalid("groups", 0, "at least 1")
    );
    assert_eq!(
        refusal(Conv2dConfig::new([4, 6], [3; 2]).with_groups(4)),
        Error::Groups { operand: Operand::Output, axis: 1, channels: 6, groups: 4 }
    );
    assert_eq!(
        refusal(Conv2dConfig::new([4, 6], [3, 0])),
        Error::EmptyAxis { operand: Operand::Weight, axis: 3 }
    );
    let lanczos = GridSample2dConfig::new().with_mode(InterpolateMode::Lanczos3).try_init();
    assert!(matches!(lanczos, Err(Error::NoCounterpart { .. })));
}

#[test]
#[should_panic(expected = "Operation: 'max_pool'\n  Reason:\n    1. input axis 2 is 4 long")]
fn the_plain_form_panics_with_the_operation_and_the_reason() {
    max_pool(ones([1, 1, 4]), MaxPool1d::new(5));
}
