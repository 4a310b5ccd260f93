//! The references for resizing and padding against PyTorch.

use testkit::reference::{self, Fill, Resized, Resizer};

use crate::answers;

#[test]
fn all_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/resize.json"), 20) {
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
