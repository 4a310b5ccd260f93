//! Reading the PyTorch answers that the scripts in `tests/answers` wrote.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use testkit::{Dtype, Values, Window, compare};

#[derive(Deserialize)]
pub struct Case {
    pub op: String,
    tensors: BTreeMap<String, Stored>,
    #[serde(flatten)]
    options: serde_json::Value,
}

#[derive(Deserialize)]
struct Stored {
    shape: Vec<usize>,
    values: Vec<f64>,
}

/// The cases of a file, which must number `count`.
pub fn cases(json: &str, count: usize) -> Vec<Case> {
    let cases: Vec<Case> = serde_json::from_str(json).unwrap();
    assert_eq!(cases.len(), count);
    cases
}

impl Case {
    pub fn option<T: DeserializeOwned>(&self, name: &str) -> T {
        T::deserialize(&self.options[name]).unwrap()
    }

    pub fn windows(&self) -> Vec<Window> {
        let [kernel, stride, padding, dilation] =
            ["kernel", "stride", "padding", "dilation"].map(|name| self.option::<Vec<usize>>(name));
        let window = |axis: usize| Window {
            dilation: dilation[axis],
            ..Window::new(kernel[axis], stride[axis], padding[axis])
        };
        (0..kernel.len()).map(window).collect()
    }

    pub fn tensor(&self, role: &str) -> Values {
        let Stored { shape, values } = &self.tensors[role];
        Values::from_shape_vec(&shape[..], values.clone()).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, role: &str, found: &Values) {
        compare(&self.tensor(role), found, Dtype::I64, 1e-12)
            .unwrap_or_else(|failure| panic!("{} {} {role}: {failure}", self.op, self.options));
    }
}
