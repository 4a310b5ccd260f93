//! Segmentation heads that upsample their logits, and the layers that they are made of.

use burn::{
    nn::{self, PaddingConfig2d, PaddingConfig3d},
    optim::{AdamConfig, GradientsParams},
};
use cubeconv_burn::{
    nn::{conv::*, interpolate::*},
    ops::{PadMode, Resize2d, ResizeMode},
    resize,
};
use testkit::{
    Window, eighths,
    reference::{self, Fill, Interpolation, Resized, Resizer},
};

use crate::{Pulled, constant, device, expect, leaf, values};

const ROUNDED: f64 = 1e-4;

/// Checks the gradients of a convolution followed by a resize to three times the size, then trains it.
macro_rules! head_trains {
    ($rank:literal, $d:literal, $conv:expr, $upsample:expr) => {
        let mut head = $conv.init(&device()).with_padding_mode(PadMode::Reflect);
        let upsample =
            $upsample.with_mode(InterpolateMode::Linear).with_align_corners(false).init();
        let (size, resized) = ([4; $d], Resized::To(vec![12; $d]));
        let x = eighths(&[&[2, 4][..], &size].concat(), 1);
        let (input, bias) = (leaf::<$rank>(&x), head.bias.as_ref().unwrap().val());
        let (w, b) = (values(&head.weight.val()), values(&bias));

        let (padding, windows) = ([(Fill::Reflect, (1, 1)); $d], [Window::new(3, 1, 0); $d]);
        let (padded, resizer) = (reference::pad(&x, &padding), Resizer::new(Interpolation::Linear));
        let logits = |w, b| resizer.forward(&reference::conv(&padded, w, b, &windows, 1), &resized);
        let pulled = Pulled::from(
            upsample.forward(head.forward(input.clone())),
            &logits(&w, Some(&b)),
            ROUNDED,
        );
        let coarse = resizer.backward(&pulled.grad_output, &size, &resized);
        let (dx, dw) = reference::conv_backward(&padded, &w, &coarse, &windows, 1);
        pulled.expect(&input, &reference::pad_backward(&dx, &padding, &size));
        pulled.expect(&head.weight.val(), &dw);
        pulled.expect(&bias, &reference::bias_backward(&coarse));

        // The masks are those of another head, so they can be learned.
        let masks = logits(&eighths(w.shape(), 2), None).mapv(|logit| f64::from(logit > 0.0));
        let (input, masks) =
            (constant::<$rank>(&x, &device()), constant::<$rank>(&masks, &device()));
        let (mut optimizer, mut losses) = (AdamConfig::new().init(), Vec::new());
        for _ in 0..30 {
            let scores =
                burn::tensor::activation::sigmoid(upsample.forward(head.forward(input.clone())));
            let loss = (scores - masks.clone()).square().mean();
            let gradients = GradientsParams::from_grads(loss.backward(), &head);
            head = optimizer.step(0.1, head, gradients);
            losses.push(loss.into_scalar::<f32>());
        }
        assert!(losses[29] < losses[0] / 4.0, "{losses:?}");
    };
}

#[test]
fn a_head_that_upsamples_bilinearly_has_the_reference_s_gradients_and_learns() {
    let conv = Conv2dConfig::new([4, 2], [3; 2]).with_padding(PaddingConfig2d::Same);
    head_trains!(4, 2, conv, Interpolate2dConfig::new().with_scale_factor(Some([3.0; 2])));
}

#[test]
fn a_head_that_upsamples_trilinearly_has_the_reference_s_gradients_and_learns() {
    let conv = Conv3dConfig::new([4, 2], [3; 3]).with_padding(PaddingConfig3d::Same);
    head_trains!(5, 3, conv, Interpolate3dConfig::new().with_output_size(Some([12; 3])));
}

#[test]
fn the_function_antialiases_with_its_gradient() {
    let (x, resized) = (eighths(&[2, 3, 13, 17], 1), Resized::By(vec![0.3; 2]));
    let (input, resizer) =
        (leaf::<4>(&x), Resizer { antialias: true, ..Resizer::new(Interpolation::Cubic) });
    let output =
        resize(input.clone(), Resize2d::by_scale(0.3).mode(ResizeMode::Cubic).antialias(true));
    let pulled = Pulled::from(output, &resizer.forward(&x, &resized), ROUNDED);
    pulled.expect(&input, &resizer.backward(&pulled.grad_output, &[13, 17], &resized));
}

#[test]
fn the_layer_gives_what_burns_does() {
    let (x, scale) = (eighths(&[1, 2, 5, 7], 1), Some([1.5, 2.5]));
    let flex = burn::tensor::Device::flex();
    for mode in [InterpolateMode::Nearest, InterpolateMode::Linear] {
        let theirs = nn::interpolate::Interpolate2dConfig::new()
            .with_scale_factor(scale)
            .with_mode(mode.clone());
        let ours = Interpolate2dConfig::new().with_scale_factor(scale).with_mode(mode).init();
        let expected = values(&theirs.init().forward(constant(&x, &flex)));
        expect(&ours.forward(constant(&x, &device())), &expected, ROUNDED);
    }
    let sizeless = Interpolate2dConfig::new().init().try_forward(constant(&x, &device()));
    assert!(sizeless.unwrap_err().to_string().ends_with("expected either a size or a scale"));
}

/// Flex has no gradient for Lanczos, so that is the reference's.
#[test]
fn the_lanczos_layer_gives_what_burns_does_and_has_a_gradient() {
    let (x, flex) = (eighths(&[1, 2, 9, 7], 1), burn::tensor::Device::flex());
    for (size, align_corners) in [([4, 16], false), ([4, 16], true), ([1, 5], true)] {
        let theirs = nn::interpolate::Interpolate2dConfig::new()
            .with_output_size(Some(size))
            .with_mode(InterpolateMode::Lanczos)
            .with_align_corners(align_corners);
        let ours = Interpolate2dConfig::new()
            .with_output_size(Some(size))
            .with_mode(InterpolateMode::Lanczos)
            .with_align_corners(align_corners);
        let (input, expected) =
            (leaf::<4>(&x), values(&theirs.init().forward(constant(&x, &flex))));
        let pulled = Pulled::from(ours.init().forward(input.clone()), &expected, ROUNDED);
        let resizer = Resizer { align_corners, ..Resizer::new(Interpolation::Lanczos) };
        let resized = Resized::To(size.into());
        pulled.expect(&input, &resizer.backward(&pulled.grad_output, &[9, 7], &resized));
    }
}
