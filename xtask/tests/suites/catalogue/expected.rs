//! What the references make of a scene.

use testkit::{
    Values,
    ndarray::s,
    reference::{
        self, Between, Divisor, Interpolation, Outside, Pooling, Resized, Resizer, Sampler,
    },
};

use super::{Family::*, Scene};

/// Each lies outside any volume of these tests.
const STRAY_INDICES: [f64; 4] = [-1.0, -7.0, i32::MIN as f64, i32::MAX as f64];

impl Scene<'_> {
    /// Indices for a call that reads them: fitting ones, with a stray one at every fifth place.
    pub(super) fn indices(&self) -> Option<Values> {
        let mut indices = match self.entry.family {
            MaxPool | AdaptiveMaxPool if self.is_tame => {
                self.pooling().max(&self.values("input")).1
            }
            MaxUnpool => self.values("input").mapv(|value| (value.abs() * 30.0).floor()),
            _ => return None,
        };
        indices
            .iter_mut()
            .step_by(5)
            .zip(STRAY_INDICES.iter().cycle())
            .for_each(|(index, &stray)| *index = stray);
        Some(indices)
    }

    pub(super) fn expected(&self, role: &str) -> Values {
        let (args, family, is_output) = (self.args, self.entry.family, role == "output");
        let (x, dy, windows) = (self.values("input"), self.values("grad_output"), &args.windows);
        let divisor =
            args.divisor.filter(|_| family == AvgPool).map_or(Divisor::WithPadding, Divisor::Fixed);
        let (source, spreads) =
            (if is_output { &x } else { &dy }, is_output == matches!(family, Unfold | Im2col));
        let (resizer, resized) =
            (Resizer::new(Interpolation::Linear), Resized::To(args.size.into()));
        match family {
            Conv | ConvTranspose => self.convolved(role, &x, &dy),
            MaxPool | AdaptiveMaxPool => match role {
                "output" => self.pooling().max(&x).0,
                "winners" => self.pooling().max(&x).1,
                _ => reference::max_pool_backward(&dy, &self.values("indices"), &args.spatial()),
            },
            AvgPool | AdaptiveAvgPool if is_output => self.pooling().average(&x, divisor),
            AvgPool | AdaptiveAvgPool => self.pooling().average_backward(&dy, divisor),
            LpPool if is_output => self.pooling().norm(&x, args.p.into()),
            LpPool => self.pooling().norm_backward(&dy, &x, args.p.into()),
            MaxUnpool if is_output => {
                reference::max_unpool(&x, &self.values("indices"), &args.size)
            }
            MaxUnpool => reference::max_unpool_backward(&dy, &self.values("indices")),
            Unfold | Fold if spreads => reference::unfold(source, windows),
            Unfold | Fold => reference::fold(source, windows, &args.image),
            Im2col | Col2im if spreads => reference::im2col(source, windows),
            Im2col | Col2im => reference::col2im(source, windows, &args.image),
            Rows if is_output => reference::im2col(&x, windows)
                .slice(s![args.rows.clone(), ..])
                .to_owned()
                .into_dyn(),
            Rows => {
                let mut matrix = reference::im2col(&x, windows) * 0.0;
                matrix.slice_mut(s![args.rows.clone(), ..]).assign(&dy);
                self.values("sums") + reference::col2im(&matrix, windows, &args.image)
            }
            GridSample | FlowSample | AffineSample => self.sampled(role, &x, &dy),
            AffineGrid if is_output => {
                reference::affine_grid(&self.values("points"), &args.size, false)
            }
            AffineGrid => reference::affine_grid_backward(&dy, false),
            Resize if is_output => resizer.forward(&x, &resized),
            Resize => resizer.backward(&dy, &args.spatial(), &resized),
        }
    }

    fn pooling(&self) -> Pooling {
        let args = self.args;
        match self.entry.family {
            AdaptiveMaxPool | AdaptiveAvgPool => Pooling::adaptive(&args.spatial(), &args.size),
            _ => Pooling::sliding(&args.spatial(), &args.windows, args.ceil_mode),
        }
    }

    fn convolved(&self, role: &str, x: &Values, dy: &Values) -> Values {
        let (w, b, is_plain) =
            (self.values("weight"), self.values("bias"), self.entry.family == Conv);
        let (windows, extra, groups) =
            (&self.args.windows, &self.args.output_padding, self.args.groups);
        let backward =
            if is_plain { reference::conv_backward } else { reference::conv_transpose_backward };
        let residual = self.values("residual") * f64::from(self.entry.method.contains("residual"));
        match role {
            "output" if is_plain => reference::conv(x, &w, Some(&b), windows, groups) + residual,
            "output" => {
                reference::conv_transpose(x, &w, Some(&b), windows, extra, groups) + residual
            }
            "grad_input" => backward(x, &w, dy, windows, groups).0,
            "grad_weight" => backward(x, &w, dy, windows, groups).1,
            _ => reference::bias_backward(dy),
        }
    }

    fn sampled(&self, role: &str, x: &Values, dy: &Values) -> Values {
        let (family, points) = (self.entry.family, self.values("points"));
        let sampler =
            Sampler { flow: family == FlowSample, ..Sampler::new(Between::Linear, Outside::Zeros) };
        let field = if family == AffineSample {
            reference::affine_grid(&points, &self.args.size, false)
        } else {
            points
        };
        // An operand that the call does not take need not fit the others.
        let image = || Values::zeros([&dy.shape()[..2], &self.args.spatial()].concat());
        let dfield = || sampler.backward(dy, x, &field)[1].clone();
        match role {
            "output" => sampler.forward(x, &field),
            "grad_input" => sampler.backward(dy, &image(), &field)[0].clone(),
            _ if family == AffineSample => reference::affine_grid_backward(&dfield(), false),
            _ => dfield(),
        }
    }
}
