//! Operands by their role: `input`, `weight`, `output` and so on.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use conv_core::tensor::TensorHandle;
use serde_json::Value;

pub struct Roles<T>(pub BTreeMap<String, T>);

pub type Shapes = Roles<Vec<usize>>;
pub type Tensors = Roles<TensorHandle>;

impl<T> Roles<T> {
    pub fn get(&self, role: &str) -> Result<&T> {
        self.0.get(role).with_context(|| format!("there is no `{role}`"))
    }

    pub fn optional(&self, role: &str) -> Option<&T> {
        self.0.get(role)
    }

    pub fn map<U>(&self, convert: impl Fn(&str, &T) -> U) -> Roles<U> {
        Roles(self.0.iter().map(|(role, value)| (role.clone(), convert(role, value))).collect())
    }
}

impl Shapes {
    /// The spatial axes of `input`, an image that must have from `least` to three of them.
    pub fn spatial_rank(&self, least: usize) -> Result<usize> {
        let (axes, least) = (self.get("input")?.len(), least + 2);
        ensure!((least..=5).contains(&axes), "input has {axes} axes; expected {least} to 5");
        Ok(axes - 2)
    }
}

/// The role and shape of each gradient that a backward pass over these operands writes.
pub fn gradient_roles(shapes: &Shapes) -> impl Iterator<Item = (String, &Vec<usize>)> {
    let without_gradient = ["indices", "residual", "grad_output"];
    let floats = shapes.0.iter().filter(move |(role, _)| !without_gradient.contains(&&role[..]));
    floats.map(|(role, shape)| (format!("grad_{role}"), shape))
}

/// Whether a role holds coordinates, which stay packed f32 whatever the type and layout.
pub fn holds_points(options: &Value, role: &str) -> bool {
    let role = role.strip_prefix("grad_").unwrap_or(role);
    ["grid", "flow", "theta", "offset"].contains(&role) || options["op"] == "affine_grid"
}
