//! The references against the answers that `pytorch_answers.py` wrote.

use std::collections::BTreeMap;

use serde::Deserialize;
use testkit::{
    Dtype, Values, Window, compare,
    reference::{self, Outside},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    op: String,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    output_padding: Vec<usize>,
    groups: usize,
    ceil_mode: bool,
    padding_mode: String,
    align_corners: bool,
    tensors: BTreeMap<String, Stored>,
}

#[derive(Deserialize)]
struct Stored {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Case {
    fn tensor(&self, role: &str) -> Values {
        Values::from_shape_vec(&self.tensors[role].shape[..], self.tensors[role].values.clone())
            .unwrap()
    }

    #[track_caller]
    fn expect(&self, role: &str, found: &Values) {
        compare(&self.tensor(role), found, Dtype::I64, 1e-12)
            .unwrap_or_else(|failure| panic!("{} {role}: {failure}", self.op));
    }

    fn check(&self) {
        let window = |axis: usize| Window {
            dilation: self.dilation[axis],
            ..Window::new(self.kernel[axis], self.stride[axis], self.padding[axis])
        };
        let (windows, input): (Vec<_>, _) =
            ((0..self.kernel.len()).map(window).collect(), self.tensor("input"));
        let output = match self.op.as_str() {
            "conv" => reference::conv(
                &input,
                &self.tensor("weight"),
                Some(&self.tensor("bias")),
                &windows,
                self.groups,
            ),
            "conv_transpose" => {
                let (weight, bias) = (self.tensor("weight"), self.tensor("bias"));
                reference::conv_transpose(
                    &input,
                    &weight,
                    Some(&bias),
                    &windows,
                    &self.output_padding,
                    self.groups,
                )
            }
            "max_pool" => {
                let (output, indices) = reference::max_pool(&input, &windows, self.ceil_mode);
                self.expect("indices", &indices);
                self.expect(
                    "grad_input",
                    &reference::max_pool_backward(
                        &self.tensor("grad_output"),
                        &indices,
                        &input.shape()[2..],
                    ),
                );
                output
            }
            "im2col" => reference::im2col(&input, &windows),
            _ => {
                let outside = Outside::ALL.into_iter().find(|outside| {
                    format!("{outside:?}").eq_ignore_ascii_case(&self.padding_mode)
                });
                reference::grid_sample(
                    &input,
                    &self.tensor("grid"),
                    outside.unwrap(),
                    self.align_corners,
                )
            }
        };
        self.expect("output", &output);
    }
}

#[test]
fn every_reference_agrees_with_pytorch() {
    let cases: Vec<Case> = serde_json::from_str(include_str!("../pytorch_answers.json")).unwrap();
    assert_eq!(cases.len(), 16);
    cases.iter().for_each(Case::check);
}
