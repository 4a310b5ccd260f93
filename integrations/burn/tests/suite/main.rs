//! The binding against testkit's references and Burn's own operators.

mod against_burn;
mod autodiff;
mod deform;
mod layers;
mod learning;
mod references;
mod refusals;
mod upsampling;

use burn::tensor::{Device, Gradients, Tensor, TensorData};
use testkit::{Dtype, Values, compare};

fn device() -> Device {
    Device::default().autodiff()
}

fn constant<const R: usize>(values: &Values, device: &Device) -> Tensor<R> {
    let singles: Vec<f32> = values.iter().map(|&value| value as f32).collect();
    Tensor::from_data(TensorData::new(singles, values.shape()), device)
}

fn leaf<const R: usize>(values: &Values) -> Tensor<R> {
    constant(values, &device()).require_grad()
}

fn values<const R: usize>(tensor: &Tensor<R>) -> Values {
    Values::from_shape_vec(&tensor.dims()[..], tensor.try_to_vec_as().unwrap()).unwrap()
}

/// Within one rounding and `absolute`, which is 0 where the sums are exact.
#[track_caller]
fn expect<const R: usize>(found: &Tensor<R>, expected: &Values, absolute: f64) {
    compare(expected, &values(found), Dtype::F32, absolute).unwrap();
}

/// Checks an output, and sends a drawn gradient back from it.
struct Pulled {
    grad_output: Values,
    gradients: Gradients,
    absolute: f64,
}

impl Pulled {
    #[track_caller]
    fn from<const R: usize>(output: Tensor<R>, expected: &Values, absolute: f64) -> Self {
        expect(&output, expected, absolute);
        let grad_output = testkit::eighths(expected.shape(), 99);
        let weights = constant(&grad_output, &output.device());
        Self { grad_output, gradients: (output * weights).backward(), absolute }
    }

    #[track_caller]
    fn expect<const R: usize>(&self, operand: &Tensor<R>, expected: &Values) {
        expect(&operand.grad(&self.gradients).expect("a gradient"), expected, self.absolute);
    }
}
