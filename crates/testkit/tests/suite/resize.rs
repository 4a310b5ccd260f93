//! The references for resizing and padding against PyTorch.

use testkit::{
    Dtype, Values, compare,
    reference::{self, Fill, Interpolation, Resized, Resizer},
};

use crate::answers;

#[test]
fn all_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/resize.json"), 22) {
        let (input, grad_output) = (case.tensor("input"), case.tensor("grad_output"));
        let (size, mode) = (&input.shape()[2..], case.option::<String>("mode"));
        if case.op == "pad" {
            let fill = Fill::ALL.into_iter().find(|fill| format!("{fill:?}") == mode).unwrap();
            let padding = case.option::<[(usize, usize); 2]>("padding").map(|pair| (fill, pair));
            case.expect("output", &reference::pad(&input, &padding));
            case.expect("grad_input", &reference::pad_backward(&grad_output, &padding, size));
            continue;
        }
        let options = (mode, case.option("align_corners"), case.option("antialias"));
        let has_them = |one: &Resizer| {
            (format!("{:?}", one.mode), one.align_corners, one.antialias) == options
        };
        let resizer = Resizer::all().into_iter().find(has_them).unwrap();
        let by_size = case.option::<Option<_>>("size").map(Resized::To);
        let resized = by_size.unwrap_or_else(|| Resized::By(case.option("scale")));
        case.expect("output", &resizer.forward(&input, &resized));
        case.expect("grad_input", &resizer.backward(&grad_output, size, &resized));
    }
}

/// PyTorch has Lanczos only with antialiasing. Halfway between pixels, the filter's weights are
/// 6/π², -4/(3π²) and 6/(25π²), which are as 225 to -50 to 9.
#[test]
fn lanczos_without_antialiasing_keeps_six_taps_where_an_axis_shrinks() {
    let impulse = Values::from_shape_fn(&[1, 1, 12][..], |index| f64::from(index[2] == 3));
    let halved = Resizer::new(Interpolation::Lanczos).forward(&impulse, &Resized::To(vec![6]));
    // The first output lacks the two taps before the edge.
    let expected = vec![9.0 / 409.0, 225.0 / 368.0, -50.0 / 368.0, 0.0, 0.0, 0.0];
    let expected = Values::from_shape_vec(&[1, 1, 6][..], expected).unwrap();
    compare(&expected, &halved, Dtype::F64, 1e-15).unwrap();
}
