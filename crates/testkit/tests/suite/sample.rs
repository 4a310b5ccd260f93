//! The sampling references against PyTorch.

use testkit::reference::{self, Outside};

use crate::answers;

#[test]
fn all_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/sample.json"), 12) {
        let name: String = case.option("padding_mode");
        let named = |outside: &Outside| format!("{outside:?}").eq_ignore_ascii_case(&name);
        let outside = Outside::ALL.into_iter().find(named).unwrap();
        let (input, grid) = (case.tensor("input"), case.tensor("grid"));
        let output = reference::grid_sample(&input, &grid, outside, case.option("align_corners"));
        case.expect("output", &output);
    }
}
