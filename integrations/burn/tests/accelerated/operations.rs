//! Each operation that is taken over, with its gradients.

use burn::tensor::{
    DType, Device, Tensor, module,
    ops::{
        AvgPoolOptions, ConvOptions, ConvTransposeOptions, GridSampleOptions, InterpolateMode,
        InterpolateOptions, MaxPoolOptions, UnfoldOptions,
    },
};
use cubeconv_burn::{AccelerateError, Policy, accelerate_with};
use testkit::{
    Dtype, Values, compare,
    reference::{Interpolation, Resized, Resizer},
};

use crate::{Counted, drawn, turn, values};

fn leaf<const R: usize>(shape: [usize; R], device: &Device) -> Tensor<R> {
    drawn(shape, &device.clone().autodiff()).require_grad()
}

/// The output of `function`, and the gradient of its operand.
fn both_passes<const R: usize>(
    shape: [usize; R],
    function: impl Fn(Tensor<R>) -> Tensor<R>,
) -> Counted {
    Counted::matching_flex(|device| {
        let input = leaf(shape, device);
        let output = function(input.clone());
        let gradients = (output.clone() * drawn(output.dims(), &output.device())).backward();
        vec![values(&output), values(&input.grad(&gradients).unwrap())]
    })
}

fn convolution<const R: usize, O: Clone>(
    [input, weight]: [[usize; R]; 2],
    options: O,
    function: fn(Tensor<R>, Tensor<R>, Option<Tensor<1>>, O) -> Tensor<R>,
) -> Counted {
    Counted::matching_flex(|device| {
        let (input, weight, bias) = (leaf(input, device), leaf(weight, device), leaf([4], device));
        let output = function(input.clone(), weight.clone(), Some(bias.clone()), options.clone());
        let gradients = (output.clone() * drawn(output.dims(), &output.device())).backward();
        let images = [input, weight].map(|operand| values(&operand.grad(&gradients).unwrap()));
        [values(&output), values(&bias.grad(&gradients).unwrap())]
            .into_iter()
            .chain(images)
            .collect()
    })
}

#[test]
fn convolutions() {
    let _turn = turn();
    let uneven = ConvOptions::new_with_padding([2, 1], [(1, 0), (2, 1)], [1, 2], 2);
    for (name, counted) in [
        (
            "conv1d",
            convolution(
                [[2, 3, 11], [4, 3, 3]],
                ConvOptions::new([2], [1], [1], 1),
                module::conv1d,
            ),
        ),
        ("conv2d", convolution([[2, 6, 7, 8], [4, 3, 3, 2]], uneven, module::conv2d)),
        (
            "conv3d",
            convolution(
                [[1, 3, 4, 5, 6], [4, 3, 2, 3, 3]],
                ConvOptions::new([1; 3], [1; 3], [1; 3], 1),
                module::conv3d,
            ),
        ),
    ] {
        let names = ["", "_x_backward", "_weight_backward", "_bias_backward"]
            .map(|pass| format!("{name}{pass}"));
        counted.took(&names.each_ref().map(String::as_str));
    }
}

#[test]
fn transposed_convolutions() {
    let _turn = turn();
    convolution(
        [[2, 3, 9], [3, 4, 4]],
        ConvTransposeOptions::new([2], [1], [1], [1], 1),
        module::conv_transpose1d,
    )
    .took(&["conv_transpose1d", "conv1d"]);
    convolution(
        [[2, 3, 5, 6], [3, 4, 2, 2]],
        ConvTransposeOptions::new([2; 2], [0; 2], [0; 2], [1; 2], 1),
        module::conv_transpose2d,
    )
    .took(&["conv_transpose2d", "conv2d"]);
    convolution(
        [[1, 4, 2, 3, 3], [4, 2, 2, 2, 2]],
        ConvTransposeOptions::new([2; 3], [0; 3], [0; 3], [1; 3], 2),
        module::conv_transpose3d,
    )
    .took(&["conv_transpose3d", "conv3d"]);
}

#[test]
fn pools() {
    let _turn = turn();
    let (line, image) = ([2, 3, 10], [2, 3, 8, 7]);
    let (one, two) = (
        MaxPoolOptions::new([3]).with_stride([2]).with_padding([1]),
        MaxPoolOptions::new([3, 2]).with_stride([2; 2]).with_ceil_mode(true),
    );
    both_passes(line, |x| module::max_pool1d(x, one.clone()))
        .took(&["max_pool1d_with_indices", "max_pool1d_with_indices_backward"]);
    both_passes(image, |x| module::max_pool2d(x, two.clone()))
        .took(&["max_pool2d_with_indices", "max_pool2d_with_indices_backward"]);
    Counted::matching_flex(|device| {
        let (maxima, indices) = module::max_pool2d_with_indices(drawn(image, device), two.clone());
        let after_elementwise = module::max_pool2d(drawn(image, device).abs().sqrt(), two.clone());
        vec![
            values(&module::max_pool1d(drawn(line, device), one.clone())),
            values(&maxima),
            values(&indices.float()),
            values(&after_elementwise),
        ]
    })
    .took(&["max_pool1d", "max_pool2d"]);

    let one =
        AvgPoolOptions::new([3]).with_stride([2]).with_padding([1]).with_count_include_pad(false);
    let two =
        AvgPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([1; 2]).with_ceil_mode(true);
    both_passes(line, |x| module::avg_pool1d(x, one.clone()))
        .took(&["avg_pool1d", "avg_pool1d_backward"]);
    both_passes(image, |x| module::avg_pool2d(x, two.clone()))
        .took(&["avg_pool2d", "avg_pool2d_backward"]);
    both_passes(line, |x| module::adaptive_avg_pool1d(x, 4))
        .took(&["adaptive_avg_pool1d", "adaptive_avg_pool1d_backward"]);
    both_passes(image, |x| module::adaptive_avg_pool2d(x, [3, 2]))
        .took(&["adaptive_avg_pool2d", "adaptive_avg_pool2d_backward"]);
    both_passes([1, 2, 4, 5, 6], |x| module::adaptive_avg_pool3d(x, [2, 3, 4]))
        .took(&["adaptive_avg_pool3d", "adaptive_avg_pool3d_backward"]);
}

fn resized(
    mode: InterpolateMode,
    align_corners: bool,
    size: [usize; 2],
) -> impl Fn(Tensor<4>) -> Tensor<4> {
    move |x| {
        module::interpolate(
            x,
            InterpolateOptions::new(mode.clone())
                .with_align_corners(align_corners)
                .with_output_size(size),
        )
    }
}

#[test]
fn interpolation() {
    let _turn = turn();
    let names = ["interpolate", "interpolate_backward"];
    both_passes([1, 2, 4, 5], resized(InterpolateMode::Nearest, true, [8, 15])).took(&names);
    both_passes([1, 2, 4, 5], resized(InterpolateMode::Bilinear, true, [7, 12])).took(&names);
    both_passes([1, 2, 4, 5], resized(InterpolateMode::Bilinear, false, [7, 3])).took(&names);
    for align_corners in [false, true] {
        let lanczos = resized(InterpolateMode::Lanczos3, align_corners, [9, 4]);
        Counted::matching_flex(|device| vec![values(&lanczos(drawn([1, 2, 4, 7], device)))])
            .took(&names[..1]);
    }

    let input = drawn([1, 2, 4, 5], &Device::default());
    let expected: Values =
        Resizer::new(Interpolation::Cubic).forward(&values(&input), &Resized::To(vec![9, 7]));
    compare(
        &expected,
        &values(&resized(InterpolateMode::Bicubic, false, [9, 7])(input)),
        Dtype::F32,
        2e-5,
    )
    .unwrap();
}

#[test]
fn sampling_and_unfolding() {
    let _turn = turn();
    Counted::matching_flex(|device| {
        let (image, grid) = (drawn([2, 3, 6, 7], device), drawn([2, 4, 5, 2], device) * 2.3);
        let unfolded =
            module::unfold4d(image.clone(), [2, 3], UnfoldOptions::new([2, 1], [0; 2], [1; 2]));
        vec![values(&unfolded), values(&image.grid_sample_2d(grid, GridSampleOptions::default()))]
    })
    .took(&["grid_sample_2d", "unfold4d"]);
}

#[test]
fn what_we_lack_is_left_to_burn_with_the_reason() {
    let _turn = turn();
    let counted = Counted::matching_flex(|device| {
        let wide = drawn([1, 1, 4, 4], device).cast(DType::F64);
        vec![values(&module::avg_pool2d(wide, AvgPoolOptions::new([2; 2])))]
    });
    let report = counted.after.to_string();
    assert!(report.contains("1 left to Burn: input holds f64"), "{report}");
    assert_eq!(accelerate_with(Policy::new()), Err(AccelerateError::OtherPolicy));
}
