//! Running any pool both ways, and comparing it with the f64 reference.

use pool3d::{
    AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, LpPool, MaxPool, Policy, Strategy, Variant,
    WindowArgs,
};
use testkit::{
    Dtype, Failure, Poisoned, Values, Window,
    cases::ImageCase,
    client, eighths, per_axis,
    reference::{self, Divisor, Pooling},
    with_rank,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    /// With indices of this type and a backward pass, or with neither.
    Max(Option<Dtype>),
    Average(Divisor),
    Lp(f32),
}

#[derive(Clone, Debug)]
pub enum Windows {
    /// The image's own windows.
    Floor,
    Ceil,
    Adaptive(Vec<usize>),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub image: ImageCase,
    pub windows: Windows,
    pub pool: Pool,
}

/// Many ties, and some NaN and infinities.
fn awkward(value: f64) -> f64 {
    match value {
        1.0 => f64::NAN,
        2.0 => f64::INFINITY,
        ..-0.75 => f64::NEG_INFINITY,
        _ => value,
    }
}

/// What the arithmetic of f32 may add to the rounding of the result.
fn tolerance(expected: &Values) -> f64 {
    4e-6 * expected.iter().fold(1.0, |largest, value| value.abs().max(largest))
}

impl Case {
    pub fn check(&self, strategy: Strategy, dtype: Dtype) -> Result<(), Failure> {
        let values = eighths(&self.image.shape, self.image.seed);
        let spoils = matches!(self.pool, Pool::Max(_)) && self.image.seed.is_multiple_of(2);
        self.check_values(&if spoils { values.mapv(awkward) } else { values }, strategy, dtype)
    }

    pub fn check_values(
        &self,
        values: &Values,
        strategy: Strategy,
        dtype: Dtype,
    ) -> Result<(), Failure> {
        with_rank!(values.ndim() - 2, D in [1, 2, 3] => self.check_rank::<D>(values, strategy, dtype))
    }

    fn check_rank<const D: usize>(
        &self,
        values: &Values,
        strategy: Strategy,
        dtype: Dtype,
    ) -> Result<(), Failure> {
        let Self { image, windows, .. } = self;
        let (size, ceil_mode) = (&image.shape[2..], matches!(windows, Windows::Ceil));
        let (pooling, adaptive) = match windows {
            Windows::Adaptive(counts) => {
                (Pooling::adaptive(size, counts), Some(per_axis::<D, _, _>(counts, |&count| count)))
            }
            _ => (Pooling::sliding(size, &image.windows, ceil_mode), None),
        };
        let field = |field: fn(&Window) -> usize| per_axis::<D, _, _>(&image.windows, field);
        let args = WindowArgs::<D>::new(field(|window| window.kernel))
            .stride(field(|window| window.stride))
            .padding(per_axis::<D, _, _>(&image.windows, |window| window.padding))
            .dilation(field(|window| window.dilation))
            .ceil_mode(ceil_mode);
        let forward = Policy::new().strategy(strategy);
        let cooperative = strategy == Strategy::Force(Variant::Cooperative);
        let backward = if cooperative { Policy::new() } else { forward };

        let input = Poisoned::input(client(), values, dtype, image.input);
        let (x, (maxima, positions)) = (input.values(), pooling.max(&input.values()));
        let result = |shape, dtype| Poisoned::output(client(), shape, dtype, image.output);
        let (output, grad_input) = (result(maxima.shape(), dtype), result(&image.shape, dtype));
        let gradients = eighths(maxima.shape(), !image.seed);
        let grad_output = Poisoned::input(client(), &gradients, dtype, image.input);
        let (gradients, client) = (grad_output.values(), client());
        let (input, y, dy, dx) =
            (&input.tensor, &output.tensor, &grad_output.tensor, &grad_input.tensor);

        /// Evaluates `$body` for the adaptive form of a pool if the case is one, or else `$sliding`.
        macro_rules! either {
            ($adaptive:ident, $sliding:expr, |$pool:ident| $body:expr) => {
                match adaptive.map($adaptive::new) {
                    Some($pool) => $body,
                    None => {
                        let $pool = $sliding;
                        $body
                    }
                }
            };
        }
        let (expected, expected_gradient) = match self.pool {
            Pool::Max(None) => {
                either!(AdaptiveMaxPool, MaxPool::from(args), |pool| {
                    pool.policy(forward).forward_into(client, input, y)?
                });
                return output.expect(&maxima, 0.0);
            }
            Pool::Max(Some(index_type)) => {
                let indices = result(maxima.shape(), index_type);
                either!(AdaptiveMaxPool, MaxPool::from(args), |pool| {
                    pool.policy(forward).forward_with_indices_into(
                        client,
                        input,
                        y,
                        &indices.tensor,
                    )?;
                    pool.policy(backward).backward_input_into(client, dy, &indices.tensor, dx)?
                });
                output.expect(&maxima, 0.0)?;
                let offsets = (index_type == Dtype::U8).then(|| pooling.offsets(&positions));
                indices.expect(offsets.as_ref().unwrap_or(&positions), 0.0)?;
                return grad_input
                    .expect(&reference::max_pool_backward(&gradients, &positions, size), 0.0);
            }
            Pool::Average(divisor) => {
                let sliding = match divisor {
                    Divisor::Fixed(divisor) => AvgPool::from(args).divisor(divisor),
                    _ => AvgPool::from(args).count_include_pad(divisor == Divisor::WithPadding),
                };
                either!(AdaptiveAvgPool, sliding, |pool| {
                    pool.policy(forward).forward_into(client, input, y)?;
                    pool.policy(backward).backward_input_into(client, dy, dx)?
                });
                let divisor = if adaptive.is_some() { Divisor::Inside } else { divisor };
                (pooling.average(&x, divisor), pooling.average_backward(&gradients, divisor))
            }
            Pool::Lp(p) => {
                let pool = LpPool::from_window(p, args);
                pool.policy(forward).forward_into(client, input, y)?;
                pool.policy(backward).backward_input_into(client, dy, input, dx)?;
                (pooling.norm(&x, p.into()), pooling.norm_backward(&gradients, &x, p.into()))
            }
        };
        output.expect(&expected, tolerance(&expected))?;
        grad_input.expect(&expected_gradient, tolerance(&expected_gradient))
    }
}
