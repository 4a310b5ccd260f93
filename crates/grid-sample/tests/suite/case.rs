//! One sampling problem, run on the device and on the reference.

use grid_sample::{AffineSample, FlowSample, GridSample, Plan, Policy, SampleMode, SamplePadding};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Values, client, eighths, per_axis,
    reference::{self, Between, Outside, Sampler},
    with_rank,
};

#[derive(Clone, Debug)]
pub struct Case {
    pub sampler: Sampler,
    pub input: Values,
    /// A grid, a flow, or with three axes a matrix.
    pub points: Values,
    pub grad_output: Values,
    pub dtype: Dtype,
    /// The points have the input's type, and not f32.
    pub narrow_points: bool,
    pub policy: Policy,
    /// Of the images that are read, the points, the images that are written, and the points' gradient.
    pub placements: [Placement; 4],
}

/// What a forward and a backward pass wrote.
pub struct Outcome {
    pub output: Poisoned,
    pub grad_input: Poisoned,
    pub grad_points: Poisoned,
    pub backward_plan: Plan,
}

/// Evaluates `$body` with `$operation` set to the sampler of a case.
macro_rules! with_operation {
    ($case:expr, $operation:ident => $body:expr) => {
        with_rank!($case.input.ndim() - 2, D in [2, 3] => if $case.is_affine() {
            let size = per_axis::<D, _, _>(&$case.grad_output.shape()[2..], |&extent| extent);
            with_operation!(@set $case, AffineSample::<D>::new(size), $operation => $body)
        } else if $case.sampler.flow {
            with_operation!(@set $case, FlowSample::<D>::new(), $operation => $body)
        } else {
            with_operation!(@set $case, GridSample::<D>::new(), $operation => $body)
        })
    };
    (@set $case:expr, $new:expr, $operation:ident => $body:expr) => {{
        let (mode, padding_mode) = modes($case.sampler);
        let $operation = $new.mode(mode).padding_mode(padding_mode);
        let $operation = $operation.align_corners($case.sampler.align_corners).policy($case.policy);
        $body
    }};
}

fn modes(sampler: Sampler) -> (SampleMode, SamplePadding) {
    let mode = match sampler.between {
        Between::Nearest => SampleMode::Nearest,
        Between::Linear => SampleMode::Linear,
        Between::Cubic => SampleMode::Cubic,
    };
    let padding_mode = match sampler.outside {
        Outside::Zeros => SamplePadding::Zeros,
        Outside::Border => SamplePadding::Border,
        Outside::Reflection => SamplePadding::Reflection,
    };
    (mode, padding_mode)
}

impl Case {
    /// In f32 and packed, with an output whose spatial axes are `size`.
    pub fn new(sampler: Sampler, input: Values, points: Values, size: &[usize]) -> Self {
        Self {
            sampler,
            grad_output: eighths(&[&input.shape()[..2], size].concat(), 7),
            input,
            points,
            dtype: Dtype::F32,
            narrow_points: false,
            policy: Policy::new(),
            placements: [Placement::CHANNELS_FIRST; 4],
        }
    }

    /// Points along the one row of an image.
    pub fn row(sampler: Sampler, pixels: &[f64], xs: &[f64]) -> Self {
        let input = Values::from_shape_vec(vec![1, 1, 1, pixels.len()], pixels.into()).unwrap();
        let points = Values::from_shape_fn(vec![1, 1, xs.len(), 2], |at| [xs[at[2]], 0.0][at[3]]);
        Self::new(sampler, input, points, &[1, xs.len()])
    }

    pub fn run(&self) -> Result<Outcome, Failure> {
        let [grad_output, input, points] = self.operands().map(|operand| operand.tensor);
        let [_, _, images, field] = self.placements;
        let [output, grad_input] = [&self.grad_output, &self.input]
            .map(|like| Poisoned::output(client(), like.shape(), self.dtype, images));
        let grad_points =
            Poisoned::output(client(), self.points.shape(), self.points_type(), field);
        let backward_plan = with_operation!(self, operation => {
            operation.forward_into(client(), &input, &points, &output.tensor)?;
            let (dx, dpoints) = (&grad_input.tensor, &grad_points.tensor);
            operation.backward_into(client(), &grad_output, &input, &points, dx, dpoints)?;
            // A plan is for new gradients, whose layout a forced variant may not suit.
            let unforced = operation.policy(self.policy.strategy(Default::default()));
            unforced.plan_backward(client(), &grad_output, &input, &points)?
        });
        Ok(Outcome { output, grad_input, grad_points, backward_plan })
    }

    /// The output, the input's gradient and the points', by the reference.
    pub fn expected(&self) -> [Values; 3] {
        let [grad_output, input, points] = self.operands().map(|operand| operand.values());
        let Sampler { align_corners, .. } = self.sampler;
        let field = match self.is_affine() {
            true => reference::affine_grid(&points, &grad_output.shape()[2..], align_corners),
            false => points,
        };
        let [grad_input, grad_field] = self.sampler.backward(&grad_output, &input, &field);
        let grad_points = match self.is_affine() {
            true => reference::affine_grid_backward(&grad_field, align_corners),
            false => grad_field,
        };
        [self.sampler.forward(&input, &field), grad_input, grad_points]
    }

    /// Runs both passes and compares all that they wrote.
    pub fn check(&self) -> Result<Plan, Failure> {
        let Outcome { output, grad_input, grad_points, backward_plan } = self.run()?;
        let found = [("output", output), ("grad_input", grad_input), ("grad_points", grad_points)];
        for ((role, found), expected) in found.into_iter().zip(self.expected()) {
            // An f32 coordinate is off by up to 5e-6 of a pixel here, on slopes of up to 4 a pixel.
            let tolerance = 2e-5 * largest(&expected).max(1.0);
            found.expect(&expected, tolerance).map_err(|failure| format!("{role}: {failure}"))?;
        }
        Ok(backward_plan)
    }

    fn operands(&self) -> [Poisoned; 3] {
        let [images, field, ..] = self.placements;
        [
            Poisoned::input(client(), &self.grad_output, self.dtype, images),
            Poisoned::input(client(), &self.input, self.dtype, images),
            Poisoned::input(client(), &self.points, self.points_type(), field),
        ]
    }

    fn points_type(&self) -> Dtype {
        if self.narrow_points { self.dtype } else { Dtype::F32 }
    }

    fn is_affine(&self) -> bool {
        self.points.ndim() == 3
    }
}

/// The largest finite magnitude.
pub fn largest(values: &Values) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most))
}

/// Multiples of 1/64 up to `reach`. They land on pixels, edges and ties in f32 as they do in f64.
pub fn binary_fractions(shape: &[usize], reach: f64, seed: u64) -> Values {
    testkit::uniform(shape, seed).mapv(|value| (value * reach * 64.0).round() / 64.0)
}
