//! The deformable function and layers.

use burn::{
    module::Module,
    nn::{self, PaddingConfig2d, PaddingConfig3d},
    tensor::Tensor,
};
use cubeconv_burn::{
    Error, deform_conv,
    nn::conv::{DeformConv1dConfig, DeformConv2d, DeformConv2dConfig, DeformConv3dConfig},
    ops,
};
use testkit::{
    Values, Window, eighths,
    reference::{self, Deformable},
};

use crate::{Pulled, constant, device, leaf, values};

#[test]
fn each_operand_gets_its_gradient_with_or_without_a_mask() {
    let [input, offset, weight, mask] =
        [[2, 4, 9], [2, 6, 5], [2, 4, 3], [2, 6, 5]].map(|shape| eighths(&shape, shape[1] as u64));
    let (bias, windows) = (eighths(&[2], 0), &[Window::new(3, 2, 1)]);
    for mask in [None, Some(&mask)] {
        let operands = Deformable {
            input: &input,
            offset: &offset,
            weight: &weight,
            mask,
            windows,
            groups: 1,
        };
        let ([x, o, w], m, b) =
            ([&input, &offset, &weight].map(leaf::<3>), mask.map(leaf), leaf(&bias));
        let operation = ops::DeformConv1d::new().stride(2).padding(1);
        let output =
            deform_conv(x.clone(), o.clone(), w.clone(), m.clone(), Some(b.clone()), operation);
        let pulled = Pulled::from(output, &operands.forward(Some(&bias)), 0.0);
        for (operand, expected) in
            [x, o, w].iter().chain(&m).zip(operands.backward(&pulled.grad_output))
        {
            pulled.expect(operand, &expected);
        }
        pulled.expect(&b, &reference::bias_backward(&pulled.grad_output));
    }
}

#[test]
fn burn_s_layer_converts_and_its_record_loads() {
    let theirs =
        nn::conv::DeformConv2dConfig::new([4, 2], [3; 2]).with_padding(PaddingConfig2d::Same);
    let theirs = theirs.with_offset_groups(2).init(&device());
    let fresh = DeformConv2dConfig::new([4, 2], [3; 2]).with_padding(PaddingConfig2d::Same);
    let fresh = fresh.with_offset_groups(2).init(&device());
    let loaded = fresh.try_load_record(theirs.clone().into_record()).unwrap();
    assert_eq!(values(&loaded.weight.val()), values(&theirs.weight.val()));
    assert_eq!(loaded.to_string(), theirs.to_string());
    assert_eq!(DeformConv2d::from(theirs).to_string(), loaded.to_string());
}

#[test]
fn a_layer_refuses_offset_groups_that_are_not_its_own() {
    let config = DeformConv1dConfig::new([4, 4], 1);
    let error = config.clone().with_offset_groups(3).try_init(&device()).unwrap_err();
    assert!(matches!(error, Error::Groups { groups: 3, .. }), "{error}");
    let zeros = |channels: usize| Tensor::zeros([1, channels, 5], &device());
    let error = config.init(&device()).try_forward(zeros(4), zeros(2), None).unwrap_err();
    assert!(matches!(error, Error::Extent { expected: 1, found: 2, .. }), "{error}");
}

#[test]
fn a_3d_layer_learns_a_known_shift() {
    const SHIFT: [f64; 3] = [0.7, -0.4, 1.3];
    let blob = |shift: [f64; 3]| {
        let squared = |place: usize, axis: usize| (place as f64 + shift[axis] - 5.5).powi(2);
        let volume = Values::from_shape_fn(&[1, 1, 12, 12, 12][..], |at| {
            (-(0..3).map(|axis| squared(at[axis + 2], axis)).sum::<f64>() / 8.0).exp()
        });
        constant::<5>(&volume, &device())
    };
    let (input, wanted) = (blob([0.0; 3]), blob(SHIFT));
    let config = DeformConv3dConfig::new([1, 1], [1; 3]).with_padding(PaddingConfig3d::Valid);
    let layer =
        config.with_bias(false).with_initializer(burn::module::Initializer::Ones).init(&device());
    let mut shift = [0.0; 3];
    for _ in 0..30 {
        let offset = leaf::<5>(&Values::from_shape_fn(&[1, 3, 12, 12, 12][..], |at| shift[at[1]]));
        let errors = layer.forward(input.clone(), offset.clone(), None) - wanted.clone();
        let slopes = values(&offset.grad(&errors.square().backward()).unwrap());
        for (at, slope) in slopes.indexed_iter() {
            shift[at[1]] -= 0.04 * slope;
        }
    }
    assert!((0..3).all(|axis| (shift[axis] - SHIFT[axis]).abs() < 0.05), "{shift:?}");
}
