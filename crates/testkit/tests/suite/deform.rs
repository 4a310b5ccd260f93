//! The deformable reference against torchvision, and in other ranks against the plain convolution.

use testkit::{
    Dtype, Values, Window, compare, eighths,
    reference::{self, Deformable},
};

use crate::answers;

#[test]
fn it_agrees_with_torchvision() {
    for (index, case) in
        answers::cases(include_str!("../answers/deform.json"), 2).iter().enumerate()
    {
        let mask = (index == 0).then(|| case.tensor("mask"));
        let operands = Deformable {
            input: &case.tensor("input"),
            offset: &case.tensor("offset"),
            weight: &case.tensor("weight"),
            mask: mask.as_ref(),
            windows: &case.windows(),
            groups: case.option("groups"),
        };
        case.expect("output", &operands.forward(None));
        let roles = ["grad_input", "grad_offset", "grad_weight", "grad_mask"];
        let gradients = roles.iter().zip(operands.backward(&case.tensor("grad_output")));
        gradients.take(3 + mask.iter().len()).for_each(|(role, found)| case.expect(role, &found));
    }
}

#[test]
fn a_whole_offset_on_one_axis_moves_that_axis_s_padding() {
    for (rank, axis) in [(1, 0), (3, 0), (3, 1), (3, 2)] {
        let shape = |outer: [usize; 2], side: usize| [&outer[..], &vec![side; rank]].concat();
        let (input, weight) = (eighths(&shape([1, 2], 4), 0), eighths(&shape([3, 2], 3), 1));
        let offset = shape([1, 3usize.pow(rank as u32) * rank], 4);
        let offset = Values::from_shape_fn(offset, |at| f64::from(at[1] % rank == axis));
        let mut windows = vec![Window::new(3, 1, 1); rank];
        let (input, offset, weight) = (&input, &offset, &weight);
        let found = Deformable { input, offset, weight, mask: None, windows: &windows, groups: 1 }
            .forward(None);
        windows[axis].padding = (0, 2);
        compare(&reference::conv(input, weight, None, &windows, 1), &found, Dtype::I64, 0.0)
            .unwrap();
    }
}
