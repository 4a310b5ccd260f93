//! From options as people write them to the one form that the operations and the peers read.
//!
//! People may use PyTorch's names, give one number for every axis, and leave out its defaults.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::{Roles, Shapes};

const SLIDE: &str = "stride padding dilation";
const SAMPLE: &str = "mode padding_mode align_corners";
const CONV: &str = "groups activation padding_mode";

/// Each operation's roles, and its options in groups.
const OPERATIONS: [(&str, &str, &[&str]); 18] = [
    ("conv", "input weight bias residual", &[SLIDE, CONV]),
    ("conv_transpose", "input weight bias residual", &[SLIDE, CONV, "output_padding"]),
    ("deform_conv", "input offset weight mask bias", &[SLIDE, "groups"]),
    ("max_pool", "input", &[SLIDE, "kernel ceil_mode"]),
    ("avg_pool", "input", &[SLIDE, "kernel ceil_mode count_include_pad divisor"]),
    ("lp_pool", "input", &[SLIDE, "kernel ceil_mode p"]),
    ("adaptive_max_pool", "input", &["output_size"]),
    ("adaptive_avg_pool", "input", &["output_size"]),
    ("max_unpool", "input indices", &["output_size"]),
    ("im2col", "input", &[SLIDE, "kernel"]),
    ("unfold", "input", &[SLIDE, "kernel"]),
    ("col2im", "input", &[SLIDE, "kernel output_size"]),
    ("fold", "input", &[SLIDE, "kernel output_size"]),
    ("grid_sample", "input grid", &[SAMPLE]),
    ("flow_sample", "input flow", &[SAMPLE]),
    ("affine_sample", "input theta", &[SAMPLE, "output_size"]),
    ("affine_grid", "theta", &["output_size align_corners"]),
    ("resize", "input", &["output_size scale mode align_corners antialias"]),
];

const ACTIVATION_OPTIONS: [(&str, &str); 4] = [
    ("leaky_relu", "negative_slope"),
    ("elu", "alpha"),
    ("hardtanh", "min_val max_val"),
    ("clamp", "min_val max_val"),
];

/// PyTorch's names for options, and ours.
const RENAMED: [(&str, &str); 5] = [
    ("kernel_size", "kernel"),
    ("divisor_override", "divisor"),
    ("norm_type", "p"),
    ("size", "output_size"),
    ("scale_factor", "scale"),
];

const PER_AXIS: [&str; 7] =
    ["kernel", "stride", "padding", "dilation", "output_padding", "output_size", "scale"];

/// An operation's options in their standard form.
pub struct Standard {
    pub options: Value,
    /// In words, such as "the option `activaton`".
    pub unused: Vec<String>,
    roles: &'static str,
}

impl Standard {
    /// The operands that the operation takes, under their roles in lower case.
    pub fn operands<T>(&mut self, given: BTreeMap<String, T>) -> Roles<T> {
        let mut operands = BTreeMap::new();
        for (name, operand) in given {
            let role = name.to_lowercase();
            let known = role == "grad_output" || self.roles.split(' ').any(|known| known == role);
            if known && !operands.contains_key(&role) {
                operands.insert(role, operand);
            } else {
                self.unused.push(format!("the tensor `{name}`"));
            }
        }
        Roles(operands)
    }
}

/// Keys and strings in lower case, so that `"Op": "Conv"` means what `"op": "conv"` does.
pub fn lowercased(value: Value) -> Value {
    match value {
        Value::String(text) => text.to_lowercase().into(),
        Value::Array(items) => items.into_iter().map(lowercased).collect(),
        Value::Object(entries) => entries
            .into_iter()
            .map(|(key, value)| (key.to_lowercase(), lowercased(value)))
            .collect(),
        other => other,
    }
}

/// A value of the wrong kind is left as it is, for the operation to refuse.
pub fn standardise(options: Value, shapes: &BTreeMap<String, Vec<usize>>) -> Result<Standard> {
    let Value::Object(mut options) = lowercased(options) else {
        bail!("its options name no `op`");
    };
    let shapes = shapes.iter().map(|(role, shape)| (role.to_lowercase(), shape.clone()));
    let shapes = Roles(shapes.collect());
    let name = options.get("op").and_then(Value::as_str).context("its options name no `op`")?;
    let (op, roles, groups) = find(name)?;
    options.retain(|_, value| !value.is_null());
    rename(&mut options, op);

    let activation = options.get("activation").and_then(Value::as_str);
    let of_activation = ACTIVATION_OPTIONS.iter().filter(|(name, _)| activation == Some(name));
    let groups = groups.iter().chain(of_activation.map(|(_, options)| options));
    let known: Vec<_> = groups.flat_map(|group| group.split(' ')).collect();

    let rank = spatial_rank(op, &options, &shapes);
    spread_over_axes(&mut options, rank);
    if op == "max_unpool" && !options.contains_key("output_size") {
        let size = unpooled_size(&mut options, &shapes);
        options.extend(size.map(|size| ("output_size".into(), size)));
    }
    for (option, value) in defaults(op, &options, rank) {
        if known.contains(&option) {
            options.entry(option).or_insert(value);
        }
    }
    let padding = padding_pairs(&options, &shapes, rank);
    options.extend(padding.map(|padding| ("padding".into(), padding)));

    let (mut used, unused): (Map<_, _>, Map<_, _>) =
        options.into_iter().partition(|(option, _)| known.contains(&&option[..]));
    used.insert("op".into(), op.into());
    let unused = unused.keys().filter(|&option| option != "op");
    let unused = unused.map(|option| format!("the option `{option}`")).collect();
    Ok(Standard { options: used.into(), unused, roles })
}

/// By our name, or that of PyTorch's function or module: `max_pool`, `max_pool2d` or `MaxPool2d`.
fn find(name: &str) -> Result<(&'static str, &'static str, &'static [&'static str])> {
    let stem = ["1d", "2d", "3d"].iter().find_map(|rank| name.strip_suffix(rank)).unwrap_or(name);
    let stem = if ["interpolate", "upsample"].contains(&stem) { "resize" } else { stem };
    let found =
        OPERATIONS.into_iter().find(|(op, ..)| op.replace('_', "") == stem.replace('_', ""));
    found.with_context(|| format!("no operation is called `{name}`"))
}

fn rename(options: &mut Map<String, Value>, op: &str) {
    // PyTorch's `size` of an affine grid begins with the batch and the channels.
    if let (Some(Value::Array(size)), "affine_grid") = (options.get_mut("size"), op) {
        size.drain(..size.len().min(2));
    }
    for (theirs, ours) in RENAMED {
        if !options.contains_key(ours) {
            let value = options.remove(theirs);
            options.extend(value.map(|value| (ours.into(), value)));
        }
    }
    let mode = match options.get("mode").and_then(Value::as_str) {
        Some("bilinear" | "trilinear") => "linear",
        Some("bicubic") => "cubic",
        Some("lanczos3") => "lanczos",
        Some("nearest-exact") => "nearest_exact",
        _ => return,
    };
    options.insert("mode".into(), mode.into());
}

fn spatial_rank(op: &str, options: &Map<String, Value>, shapes: &Shapes) -> usize {
    let listed =
        ["output_size", "kernel"].iter().find_map(|&option| options.get(option)?.as_array());
    let rank = match op {
        // PyTorch folds only to two axes.
        "col2im" | "fold" => Some(listed.map_or(2, Vec::len)),
        "affine_grid" => shapes.optional("theta").and_then(|theta| theta.get(1).copied()),
        _ => shapes.optional("input").map(|input| input.len().saturating_sub(2)),
    };
    rank.unwrap_or(1).min(3)
}

fn spread_over_axes(options: &mut Map<String, Value>, rank: usize) {
    for option in PER_AXIS {
        if let Some(value) = options.get_mut(option).filter(|value| value.is_number()) {
            *value = vec![value.clone(); rank].into();
        }
    }
}

fn defaults(op: &str, options: &Map<String, Value>, rank: usize) -> [(&'static str, Value); 11] {
    let window = options.get("kernel").filter(|_| op.ends_with("_pool"));
    [
        ("stride", window.cloned().unwrap_or(json!(vec![1; rank]))),
        ("padding", json!(vec![0; rank])),
        ("dilation", json!(vec![1; rank])),
        ("output_padding", json!(vec![0; rank])),
        ("groups", json!(1)),
        ("ceil_mode", json!(false)),
        ("count_include_pad", json!(true)),
        ("divisor", Value::Null),
        ("mode", json!(if op == "resize" { "nearest" } else { "linear" })),
        ("padding_mode", json!("zeros")),
        ("align_corners", json!(false)),
    ]
}

fn numbers(value: &Value) -> Option<Vec<usize>> {
    serde_json::from_value(value.clone()).ok()
}

/// From `same`, `valid`, or a list in which a number stands for both sides.
fn padding_pairs(options: &Map<String, Value>, shapes: &Shapes, rank: usize) -> Option<Value> {
    let both_sides =
        |side: &Value| if side.is_number() { json!([side, side]) } else { side.clone() };
    match options.get("padding")? {
        Value::Array(sides) => Some(sides.iter().map(both_sides).collect()),
        name if name == "valid" => Some(json!(vec![[0, 0]; rank])),
        // As in PyTorch, it is for a stride of 1, and the odd element goes after.
        name if name == "same" && numbers(options.get("stride")?)? == vec![1; rank] => {
            let axes = shapes.optional("weight")?.iter().skip(2);
            let axes = axes.zip(numbers(options.get("dilation")?)?);
            let totals = axes.map(|(kernel, step)| kernel.saturating_sub(1).saturating_mul(step));
            Some(totals.map(|total| json!([total / 2, total.div_ceil(2)])).collect())
        }
        _ => None,
    }
}

/// The least size that a pool with these options shrinks to the input's. It uses them up.
fn unpooled_size(options: &mut Map<String, Value>, shapes: &Shapes) -> Option<Value> {
    let kernel = numbers(&options.remove("kernel")?)?;
    let mut take = |option, default| options.remove(option).as_ref().map_or(Some(default), numbers);
    let (stride, padding) =
        (take("stride", kernel.clone())?, take("padding", vec![0; kernel.len()])?);
    let size = |(axis, extent): (usize, &usize)| {
        let span = extent.checked_sub(1)?.checked_mul(*stride.get(axis)?)?;
        span.checked_add(*kernel.get(axis)?)?.checked_sub(padding.get(axis)?.checked_mul(2)?)
    };
    shapes
        .optional("input")?
        .iter()
        .skip(2)
        .enumerate()
        .map(size)
        .map(|size| Some(json!(size?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standard(options: Value) -> Standard {
        let shapes = [("Input", vec![1, 1, 5, 6]), ("weight", vec![1, 1, 2, 3])];
        standardise(options, &shapes.map(|(role, shape)| (role.into(), shape)).into()).unwrap()
    }

    #[test]
    fn pytorch_names_scalars_and_defaults_mean_the_full_form() {
        let full = json!({
            "op": "avg_pool", "kernel": [2, 2], "stride": [2, 2], "padding": [[1, 1], [0, 2]],
            "dilation": [1, 1], "ceil_mode": false, "count_include_pad": true, "divisor": 3,
        });
        let short = json!({
            "OP": "AvgPool2d", "kernel_size": 2, "stride": null, "padding": [1, [0, 2]],
            "Divisor_Override": 3,
        });
        for options in [short, full.clone()] {
            let Standard { options, unused, .. } = standard(options);
            assert_eq!((options, unused), (full.clone(), vec![]));
        }
    }

    #[test]
    fn sizes_that_pytorch_works_out_are_worked_out() {
        for (options, option, expected) in [
            (json!({"op": "conv2d", "padding": "Same"}), "padding", json!([[0, 1], [1, 1]])),
            (json!({"op": "conv2d", "padding": "valid"}), "padding", json!([[0, 0], [0, 0]])),
            (json!({"op": "unfold", "kernel_size": 3}), "stride", json!([1, 1])),
            (json!({"op": "max_unpool2d", "kernel_size": [2, 3]}), "output_size", json!([10, 18])),
            (json!({"op": "affine_grid", "size": [1, 3, 4, 5]}), "output_size", json!([4, 5])),
            (json!({"op": "interpolate", "scale_factor": 1.5}), "scale", json!([1.5, 1.5])),
            (json!({"op": "grid_sample", "mode": "bicubic"}), "mode", json!("cubic")),
            (json!({"op": "interpolate", "mode": "lanczos3"}), "mode", json!("lanczos")),
        ] {
            let Standard { options, unused, .. } = standard(options);
            assert_eq!((&options[option], unused), (&expected, vec![]), "{options}");
        }
    }

    #[test]
    fn whatever_is_not_used_is_named() {
        let mut conv = standard(json!({"op": "conv", "activaton": "relu", "negative_slope": 0.1}));
        let tensors = ["Bias", "bias", "grid", "input"].map(|role| (role.to_owned(), ()));
        let roles: Vec<_> = conv.operands(tensors.into()).0.into_keys().collect();
        assert_eq!(roles, ["bias", "input"]);
        assert_eq!(
            conv.unused.join(", "),
            "the option `activaton`, the option `negative_slope`, the tensor `bias`, the tensor `grid`"
        );
    }
}
