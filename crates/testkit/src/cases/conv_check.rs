//! Running one direction of a convolution case, and judging it against the reference.

use cubecl::std::tensor::TensorHandle;

use super::{ConvCase, ConvKind, Direction};
use crate::{
    Dtype, Failure, Placement, Poisoned, Values, Window, client, eighths,
    reference::{self, Fill},
};

/// What an `_into` call takes. In a backward direction `output` is the gradient that is read, and
/// the operand that the direction names is the one to write.
#[allow(missing_docs, reason = "named after the parameters")]
pub struct ConvTensors<'a> {
    pub direction: Direction,
    pub input: &'a TensorHandle,
    pub weight: &'a TensorHandle,
    pub bias: Option<&'a TensorHandle>,
    pub residual: Option<&'a TensorHandle>,
    pub output: &'a TensorHandle,
}

/// What Winograd's algorithm may be off by, as a share of the largest sum. `docs/operators.md` derives it.
pub const WINOGRAD_ERROR: f64 = 1e-5;

/// How a case is checked.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "named after what they hold")]
pub struct ConvCheck {
    pub direction: Direction,
    pub dtype: Dtype,
    pub values: fn(&[usize], u64) -> Values,
    pub activation: fn(f64) -> f64,
    /// The error allowed beside one rounding.
    pub absolute: f64,
    /// What the padding of each axis holds, for a plain convolution.
    pub fills: [Fill; 3],
    /// Whether a forward pass takes its output as the residual.
    pub in_place: bool,
    /// Values to plant in the image that a GEMM gathers from, evenly from its first element to its last.
    pub planted: &'static [f64],
}

impl ConvCheck {
    /// On values that f32 sums exactly, with no activation.
    pub fn new(direction: Direction, dtype: Dtype) -> Self {
        Self {
            direction,
            dtype,
            values: eighths,
            activation: |sum| sum,
            absolute: 0.0,
            fills: [Fill::Zeros; 3],
            in_place: false,
            planted: &[],
        }
    }

    /// Calls `run` on the case's tensors, and compares what it wrote with the reference.
    pub fn run<T, E: Into<Failure>>(
        &self,
        case: &ConvCase,
        run: impl FnOnce(ConvTensors) -> Result<T, E>,
    ) -> Result<T, Failure> {
        self.run_variant(case, run, |_| "")
    }

    /// The same, where `variant` names the kernel that ran. Only Winograd's rounds exact values.
    pub fn run_variant<T, E: Into<Failure>>(
        &self,
        case: &ConvCase,
        run: impl FnOnce(ConvTensors) -> Result<T, E>,
        variant: impl FnOnce(&T) -> &'static str,
    ) -> Result<T, Failure> {
        let (direction, dtype, shape) = (self.direction, self.dtype, case.output_shape());
        // The direction that would write the image from which this one gathers.
        let gathered =
            if direction == Direction::Input { Direction::Forward } else { Direction::Input };
        let place = |written, shape: &[usize], salt: u64, placement| {
            if written == Some(direction) {
                return Poisoned::output(
                    client(),
                    shape,
                    dtype,
                    Placement { broadcast: None, ..placement },
                );
            }
            let mut values = (self.values)(shape, case.seed ^ salt);
            if written == Some(gathered) {
                plant(&mut values, self.planted);
            }
            Poisoned::input(client(), &values, dtype, placement)
        };
        let input = place(Some(Direction::Input), &case.input_shape(), 1, case.input);
        let weight = place(Some(Direction::Weight), &case.weight_shape(), 2, case.weight);
        let bias = case.bias.or((direction == Direction::Bias).then_some(case.weight));
        let bias = bias.map(|placement| place(Some(Direction::Bias), &shape[1..2], 3, placement));
        let residual = case.residual.map(|placement| place(None, &shape, 4, placement));
        let output = place((!self.in_place).then_some(Direction::Forward), &shape, 5, case.output);
        let residual = if self.in_place { Some(&output) } else { residual.as_ref() };

        let outcome = run(ConvTensors {
            direction,
            input: &input.tensor,
            weight: &weight.tensor,
            bias: bias.as_ref().map(|bias| &bias.tensor),
            residual: residual.map(|residual| &residual.tensor),
            output: &output.tensor,
        });
        let outcome = outcome.map_err(Into::into)?;

        // Zeros stay in the windows, since there can be more of them than memory holds.
        let (mut windows, mut padding) = (case.windows.clone(), Vec::new());
        for (Window { padding: pair, .. }, fill) in windows.iter_mut().zip(self.fills) {
            padding.push((fill, if fill == Fill::Zeros { (0, 0) } else { std::mem::take(pair) }));
        }
        let padding = Some(&padding[..]).filter(|_| self.fills != [Fill::Zeros; 3]);
        let x = padding
            .map_or_else(|| input.values(), |padding| reference::pad(&input.values(), padding));
        let (w, windows, groups) = (weight.values(), &windows, case.groups);
        let gradients = || match case.kind {
            ConvKind::Plain => reference::conv_backward(&x, &w, &output.values(), windows, groups),
            ConvKind::Transposed => {
                reference::conv_transpose_backward(&x, &w, &output.values(), windows, groups)
            }
        };
        let (written, expected) = match (direction, &bias) {
            (Direction::Input, _) => match padding {
                Some(padding) => {
                    (&input, reference::pad_backward(&gradients().0, padding, &case.size))
                }
                None => (&input, gradients().0),
            },
            (Direction::Weight, _) => (&weight, gradients().1),
            (Direction::Bias, Some(bias)) => (bias, reference::bias_backward(&output.values())),
            _ => {
                let (b, extra) = (bias.as_ref().map(Poisoned::values), &case.output_padding);
                let mut sums = match case.kind {
                    ConvKind::Plain => reference::conv(&x, &w, b.as_ref(), windows, groups),
                    ConvKind::Transposed => {
                        reference::conv_transpose(&x, &w, b.as_ref(), windows, extra, groups)
                    }
                };
                residual.iter().for_each(|residual| sums += &residual.values());
                (&output, sums)
            }
        };
        let largest = expected
            .iter()
            .filter(|sum| sum.is_finite())
            .fold(1.0, |most, sum| sum.abs().max(most));
        let transformed =
            if variant(&outcome) == "winograd" { WINOGRAD_ERROR * largest } else { 0.0 };
        let expected =
            if direction == Direction::Forward { expected.mapv(self.activation) } else { expected };
        written.expect(&expected, self.absolute + transformed).map(|()| outcome)
    }
}

fn plant(values: &mut Values, planted: &[f64]) {
    let (last, gaps) = (values.len().saturating_sub(1), planted.len().max(2) - 1);
    for (number, &value) in planted.iter().enumerate() {
        values.iter_mut().nth(last * number / gaps).into_iter().for_each(|slot| *slot = value);
    }
}

/// Sets a case's windows and groups on either convolution with `$d` spatial axes.
#[macro_export]
macro_rules! with_windows {
    ($operation:expr, $d:ident, $case:expr) => {
        $operation
            .stride($crate::per_axis::<$d, _, _>(&$case.windows, |window| window.stride))
            .padding($crate::per_axis::<$d, _, _>(&$case.windows, |window| window.padding))
            .dilation($crate::per_axis::<$d, _, _>(&$case.windows, |window| window.dilation))
            .groups($case.groups)
    };
}

/// Makes the `_into` call of either convolution that [`ConvTensors`] are for, and gives its plan.
#[macro_export]
macro_rules! run_convolution {
    ($operation:expr, $d:ident, $case:expr, $tensors:expr) => {{
        use $crate::{
            cases::{ConvTensors, Direction},
            client, per_axis,
        };
        let ConvTensors { direction, input, weight, bias, residual, output } = $tensors;
        let operation = $crate::with_windows!($operation, $d, $case);
        let size = per_axis(&$case.size, |&size| size);
        let kernel = per_axis(&$case.windows, |window| window.kernel);
        match (direction, bias, residual) {
            (Direction::Input, ..) => operation
                .backward_input_into(client(), output, weight, input)
                .and_then(|()| operation.plan_backward_input(client(), output, weight, size)),
            (Direction::Weight, ..) => operation
                .backward_weight_into(client(), input, output, weight)
                .and_then(|()| operation.plan_backward_weight(client(), input, output, kernel)),
            (Direction::Bias, Some(bias), _) => operation
                .backward_bias_into(client(), output, bias)
                .and_then(|()| operation.plan_backward_bias(client(), output)),
            (_, _, Some(residual)) => operation
                .forward_with_residual_into(client(), input, weight, bias, residual, output)
                .and_then(|()| operation.plan(client(), input, weight, bias)),
            _ => operation
                .forward_into(client(), input, weight, bias, output)
                .and_then(|()| operation.plan(client(), input, weight, bias)),
        }
    }};
}
