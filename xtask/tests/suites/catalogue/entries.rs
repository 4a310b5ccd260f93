//! The calls, each with the roles of the tensors that it takes and gives.

use std::{collections::BTreeMap, sync::LazyLock};

use conv_core::{Plan, Result, internal::LinearMap, tensor::TensorHandle};
use conv_gemm_args::{Conv3d, GemmArgs};
use conv_transpose::ConvTranspose3d;
use grid_sample::{AffineGrid3d, AffineSample3d, FlowSample3d, GridSample3d, Resize3d, ResizeMode};
use im2col::{Col2im3d, Fold3d, Im2col3d, Unfold3d};
use pool3d::{
    AdaptiveAvgPool3d, AdaptiveMaxPool3d, AvgPool3d, IndexType, LpPool3d, MaxPool3d, MaxUnpool3d,
};

use super::{Args, Family, Operands};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Returns its results.
    New,
    /// Overwrites the caller's.
    Into,
    /// Launches nothing.
    Plan,
}

#[derive(Default)]
pub struct Returned {
    pub tensors: Vec<TensorHandle>,
    pub plan: Option<Plan>,
}

type Call = dyn Fn(&Args, &Operands) -> Result<Returned> + Send + Sync;

pub struct Entry {
    pub family: Family,
    pub method: &'static str,
    pub kind: Kind,
    pub results: &'static [&'static str],
    pub call: Box<Call>,
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?}::{}", self.family, self.method)
    }
}

macro_rules! returned_from {
    ($($type:ty: |$value:pat_param| $tensors:expr, $plan:expr;)+) => {$(
        impl From<$type> for Returned {
            fn from($value: $type) -> Self {
                Self { tensors: $tensors.into(), plan: $plan }
            }
        }
    )+};
}

returned_from! {
    (): |()| [], None;
    GemmArgs: |_| [], None;
    Plan: |plan| [], Some(plan);
    TensorHandle: |tensor| [tensor], None;
    (TensorHandle, TensorHandle): |(first, second)| [first, second], None;
}

macro_rules! sliding {
    ($operation:expr, $args:ident) => {
        $operation
            .stride($args.windows.map(|window| window.stride))
            .padding($args.windows.map(|window| window.padding))
            .dilation($args.windows.map(|window| window.dilation))
    };
}

/// Writes a function that builds each family's operation.
macro_rules! operations {
    ($args:ident; $($name:ident: $type:ty = $operation:expr;)+) => {$(
        fn $name($args: &Args) -> $type {
            $operation.policy($args.policy)
        }
    )+};
}

operations! { a;
    conv: Conv3d = sliding!(Conv3d::new(), a).groups(a.groups);
    transposed: ConvTranspose3d = sliding!(ConvTranspose3d::new(), a).groups(a.groups).output_padding(a.output_padding);
    max: MaxPool3d = sliding!(MaxPool3d::new(a.kernel()), a).ceil_mode(a.ceil_mode);
    norm: LpPool3d = sliding!(LpPool3d::new(a.p, a.kernel()), a).ceil_mode(a.ceil_mode);
    adaptive_max: AdaptiveMaxPool3d = AdaptiveMaxPool3d::new(a.size);
    unpool: MaxUnpool3d = MaxUnpool3d::new(a.size);
    unfold: Unfold3d = sliding!(Unfold3d::new(a.kernel()), a);
    im2col: Im2col3d = sliding!(Im2col3d::new(a.kernel()), a);
    col2im: Col2im3d = sliding!(Col2im3d::new(a.spatial(), a.kernel()), a);
    by_grid: GridSample3d = GridSample3d::new();
    by_flow: FlowSample3d = FlowSample3d::new();
    by_matrix: AffineSample3d = AffineSample3d::new(a.size);
    affine_grid: AffineGrid3d = AffineGrid3d::new(a.size);
}

type Build = fn(&Args) -> Box<dyn LinearMap>;

/// The operations whose calls all follow from their construction.
const LINEAR_MAPS: &[(Family, Build)] = &[
    (Family::AvgPool, |a| {
        let pool = sliding!(AvgPool3d::new(a.kernel()), a).ceil_mode(a.ceil_mode);
        Box::new(pool.divisor(a.divisor).policy(a.policy))
    }),
    (Family::AdaptiveAvgPool, |a| Box::new(AdaptiveAvgPool3d::new(a.size).policy(a.policy))),
    (Family::Unfold, |a| Box::new(unfold(a))),
    (Family::Fold, |a| {
        Box::new(sliding!(Fold3d::new(a.spatial(), a.kernel()), a).policy(a.policy))
    }),
    (Family::Im2col, |a| Box::new(im2col(a))),
    (Family::Col2im, |a| Box::new(col2im(a))),
    (Family::Resize, |a| {
        Box::new(Resize3d::to_size(a.size).mode(ResizeMode::Linear).policy(a.policy))
    }),
];

impl Family {
    /// The shape of each role. `otherwise` has the last word on the one that `output_shape` derives.
    pub fn shapes(
        self,
        a: &Args,
        otherwise: impl FnOnce(Result<Vec<usize>>) -> Vec<usize>,
    ) -> BTreeMap<&'static str, Vec<usize>> {
        let (image, [batch, channels, ..]) = (a.image.to_vec(), a.image);
        let weight =
            |whole, split: usize| [&[whole, split / a.groups.max(1)], &a.kernel()[..]].concat();
        let weight = if self == Self::Conv { weight(6, channels) } else { weight(channels, 6) };
        let points = match self {
            Self::GridSample | Self::FlowSample => [&[batch], &a.size[..], &[3]].concat(),
            _ => vec![batch, 3, 4],
        };
        let derived = otherwise(match self {
            Self::Conv => conv(a).output_shape(&image, &weight),
            Self::ConvTranspose => transposed(a).output_shape(&image, &weight),
            Self::MaxPool => max(a).output_shape(&image),
            Self::LpPool => norm(a).output_shape(&image),
            Self::AdaptiveMaxPool => adaptive_max(a).output_shape(&image),
            Self::MaxUnpool => unpool(a).output_shape(&image),
            Self::Fold => unfold(a).output_shape(&image),
            Self::Col2im | Self::Rows => im2col(a).output_shape(&image),
            Self::GridSample => by_grid(a).output_shape(&image, &points),
            Self::FlowSample => by_flow(a).output_shape(&image, &points),
            Self::AffineSample => by_matrix(a).output_shape(&image, &points),
            Self::AffineGrid => affine_grid(a).output_shape(&points),
            _ => LINEAR_MAPS.iter().find(|(family, _)| *family == self).unwrap().1(a)
                .output_shape(&image),
        });
        let (input, output) = match self {
            Self::Fold | Self::Col2im => (derived, image),
            Self::Rows => (image, vec![a.rows.len(), derived[1]]),
            _ => (image, derived),
        };
        let (bias, indices) =
            (vec![output[1]], if self == Self::MaxUnpool { &input } else { &output });
        let groups: [(&[&'static str], &Vec<usize>); 6] = [
            (&["input", "grad_input", "sums"], &input),
            (&["weight", "grad_weight"], &weight),
            (&["bias", "grad_bias"], &bias),
            (&["points", "grad_points"], &points),
            (&["indices", "winners"], indices),
            (&["output", "grad_output", "residual"], &output),
        ];
        groups
            .into_iter()
            .flat_map(|(roles, shape)| roles.iter().map(|&role| (role, shape.clone())))
            .collect()
    }
}

/// Adds one call.
macro_rules! entry {
    ($list:ident, $family:ident, $kind:ident, $method:ident, [$($role:literal),*], |$a:ident, $t:ident| $call:expr) => {
        $list.push(Entry {
            family: Family::$family,
            method: stringify!($method),
            kind: Kind::$kind,
            results: &[$($role),*],
            call: Box::new(|$a, $t| $call.map(Returned::from)),
        })
    };
}

/// Adds a call, its `_into` twin and its plan. The twin takes its results in place of `$sized`.
macro_rules! calls {
    (
        $list:ident, $family:ident, $operation:ident, |$a:ident, $t:ident|
        $new:ident $into:ident $plan:ident ($($argument:expr),*) $($sized:expr)? => $($role:literal),+
    ) => {
        entry!($list, $family, New, $new, [$($role),+], |$a, $t| $operation($a).$new($t.client $(, $argument)* $(, $sized)?));
        entry!($list, $family, Into, $into, [$($role),+], |$a, $t| $operation($a).$into($t.client $(, $argument)* $(, &$t[$role])+));
        entry!($list, $family, Plan, $plan, [], |$a, $t| $operation($a).$plan($t.client $(, $argument)* $(, $sized)?));
    };
}

macro_rules! convolution {
    ($list:ident, $family:ident, $op:ident) => {
        calls!($list, $family, $op, |a, t| forward forward_into plan (&t["input"], &t["weight"], Some(&t["bias"])) => "output");
        calls!($list, $family, $op, |a, t| backward_input backward_input_into plan_backward_input
            (&t["grad_output"], &t["weight"]) a.spatial() => "grad_input");
        calls!($list, $family, $op, |a, t| backward_weight backward_weight_into plan_backward_weight
            (&t["input"], &t["grad_output"]) a.kernel() => "grad_weight");
        calls!($list, $family, $op, |a, t| backward_bias backward_bias_into plan_backward_bias (&t["grad_output"]) => "grad_bias");
        entry!($list, $family, New, forward_with_residual, ["output"], |a, t| {
            $op(a).forward_with_residual(t.client, &t["input"], &t["weight"], Some(&t["bias"]), &t["residual"])
        });
        entry!($list, $family, Into, forward_with_residual_into, ["output"], |a, t| {
            let (bias, residual) = (Some(&t["bias"]), &t["residual"]);
            $op(a).forward_with_residual_into(t.client, &t["input"], &t["weight"], bias, residual, &t["output"])
        });
        entry!($list, $family, New, pack_weight, ["output"], |a, t| {
            let packed = $op(a).pack_weight(t.client, &t["input"], &t["weight"])?;
            $op(a).forward(t.client, &t["input"], &packed, Some(&t["bias"]))
        });
    };
}

/// An operation of one float tensor. Its backward pass also takes `$saved`, and maybe a size.
macro_rules! unary {
    ($list:ident, $family:ident, $op:ident, |$a:ident, $t:ident| ($($saved:expr)?) $($sized:expr)?) => {
        calls!($list, $family, $op, |a, t| forward forward_into plan (&t["input"]) => "output");
        calls!($list, $family, $op, |$a, $t| backward_input backward_input_into plan_backward_input
            (&$t["grad_output"] $(, $saved)?) $($sized)? => "grad_input");
    };
}

macro_rules! max_pool {
    ($list:ident, $family:ident, $op:ident) => {
        unary!($list, $family, $op, |a, t| (&t["indices"]) a.spatial());
        calls!($list, $family, $op, |a, t| forward_with_indices forward_with_indices_into plan_with_indices
            (&t["input"]) IndexType::I32 => "output", "winners");
    };
}

macro_rules! sampler {
    ($list:ident, $family:ident, $op:ident, $new:ident $into:ident $plan:ident) => {
        calls!($list, $family, $op, |a, t| forward forward_into plan (&t["input"], &t["points"]) => "output");
        calls!($list, $family, $op, |a, t| backward_input backward_input_into plan_backward_input
            (&t["grad_output"], &t["points"]) a.spatial() => "grad_input");
        calls!($list, $family, $op, |a, t| $new $into $plan (&t["grad_output"], &t["input"], &t["points"]) => "grad_points");
        calls!($list, $family, $op, |a, t| backward backward_into plan_backward
            (&t["grad_output"], &t["input"], &t["points"]) => "grad_input", "grad_points");
    };
}

pub fn all() -> &'static [Entry] {
    static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
        let mut list = Vec::new();
        add_convolutions(&mut list);
        add_pools(&mut list);
        add_rows(&mut list);
        add_samplers(&mut list);
        LINEAR_MAPS.iter().for_each(|&(family, build)| add_linear_map(&mut list, family, build));
        list
    });
    &ALL
}

fn add_linear_map(list: &mut Vec<Entry>, family: Family, build: Build) {
    macro_rules! add {
        ($kind:ident, $results:expr, |$a:pat_param, $t:ident| $method:ident($($argument:expr),+)) => {
            list.push(Entry {
                family,
                method: stringify!($method),
                kind: Kind::$kind,
                results: $results,
                call: Box::new(move |args, $t| {
                    let $a = args;
                    build(args).$method($t.client, $($argument),+).map(Returned::from)
                }),
            })
        };
    }
    add!(New, &["output"], |_, t| forward(&t["input"]));
    add!(Into, &["output"], |_, t| forward_into(&t["input"], &t["output"]));
    add!(Plan, &[], |_, t| plan(&t["input"]));
    add!(New, &["grad_input"], |a, t| backward_input(&t["grad_output"], &a.image));
    add!(Into, &["grad_input"], |_, t| backward_input_into(&t["grad_output"], &t["grad_input"]));
    add!(Plan, &[], |a, t| plan_backward_input(&t["grad_output"], &a.image));
}

fn add_convolutions(list: &mut Vec<Entry>) {
    convolution!(list, Conv, conv);
    convolution!(list, ConvTranspose, transposed);
    entry!(list, Conv, Plan, gemm_forward, ["output"], |a, t| {
        GemmArgs::forward(
            &conv(a),
            t.client,
            &t["input"],
            &t["weight"],
            Some(&t["bias"]),
            &t["output"],
        )
    });
    entry!(list, Conv, Plan, gemm_backward_input, ["grad_input"], |a, t| {
        GemmArgs::backward_input(
            &conv(a),
            t.client,
            &t["grad_output"],
            &t["weight"],
            &t["grad_input"],
        )
    });
    entry!(list, Conv, Plan, gemm_backward_weight, ["grad_weight"], |a, t| {
        GemmArgs::backward_weight(
            &conv(a),
            t.client,
            &t["input"],
            &t["grad_output"],
            &t["grad_weight"],
        )
    });
}

fn add_pools(list: &mut Vec<Entry>) {
    max_pool!(list, MaxPool, max);
    max_pool!(list, AdaptiveMaxPool, adaptive_max);
    unary!(list, LpPool, norm, |a, t| (&t["input"]));
    calls!(list, MaxUnpool, unpool, |a, t| forward forward_into plan (&t["input"], &t["indices"]) => "output");
    calls!(list, MaxUnpool, unpool, |a, t| backward_input backward_input_into plan_backward_input
        (&t["grad_output"], &t["indices"]) => "grad_input");
}

fn add_rows(list: &mut Vec<Entry>) {
    entry!(list, Rows, New, forward_rows, ["output"], |a, t| im2col(a).forward_rows(
        t.client,
        &t["input"],
        a.rows.clone()
    ));
    entry!(list, Rows, Into, forward_rows_into, ["output"], |a, t| {
        im2col(a).forward_rows_into(t.client, &t["input"], a.rows.clone(), &t["output"])
    });
    entry!(list, Rows, Into, add_rows_into, ["sums"], |a, t| {
        col2im(a).add_rows_into(t.client, &t["grad_output"], a.rows.clone(), &t["sums"])
    });
}

fn add_samplers(list: &mut Vec<Entry>) {
    sampler!(list, GridSample, by_grid, backward_grid backward_grid_into plan_backward_grid);
    sampler!(list, FlowSample, by_flow, backward_flow backward_flow_into plan_backward_flow);
    sampler!(list, AffineSample, by_matrix, backward_theta backward_theta_into plan_backward_theta);
    calls!(list, AffineGrid, affine_grid, |a, t| forward forward_into plan (&t["points"]) => "output");
    calls!(list, AffineGrid, affine_grid, |a, t| backward_theta backward_theta_into plan_backward_theta
        (&t["grad_output"]) => "grad_points");
}
