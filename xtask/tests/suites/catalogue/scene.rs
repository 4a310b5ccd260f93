//! The tensors of one call, by role.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ops::Index,
};

use conv_core::tensor::{self, TensorHandle};
use cubecl::prelude::Client;
use testkit::{Dtype, Failure, Placement, Poisoned, Values, client, compare, uniform};

use super::{Args, Entry, Kind};

/// What a call is handed. It notes the roles that the call takes.
#[derive(Clone)]
pub struct Operands<'a> {
    pub client: &'a Client,
    pub tensors: BTreeMap<&'static str, TensorHandle>,
    pub taken: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Operands<'a> {
    pub fn new(client: &'a Client, tensors: BTreeMap<&'static str, TensorHandle>) -> Self {
        Self { client, tensors, taken: RefCell::default() }
    }
}

impl Index<&'static str> for Operands<'_> {
    type Output = TensorHandle;

    fn index(&self, role: &'static str) -> &TensorHandle {
        self.taken.borrow_mut().insert(role);
        &self.tensors[role]
    }
}

/// A tensor with drawn values for every role of a call, results included.
pub struct Scene<'a> {
    pub entry: &'a Entry,
    pub args: &'a Args,
    /// Whether the arguments are valid and their results small, so that the references can follow.
    pub is_tame: bool,
    pub buffers: BTreeMap<&'static str, Poisoned>,
}

pub fn dtype_of(role: &str) -> Dtype {
    if ["indices", "winners"].contains(&role) { Dtype::I32 } else { Dtype::F32 }
}

impl<'a> Scene<'a> {
    /// A shape that the arguments cannot give is that of the default ones.
    pub fn new(entry: &'a Entry, args: &'a Args, placement: Placement) -> Self {
        let is_small = |shape: &Vec<usize>| {
            shape.iter().fold(1usize, |count, &extent| count.saturating_mul(extent.max(1)))
                < 1 << 20
        };
        let mut usual_derived = Vec::new();
        let usual = entry.family.shapes(&Args::default(), |derived| {
            usual_derived = derived.unwrap();
            usual_derived.clone()
        });
        let mut is_tame = true;
        let shapes = entry.family.shapes(args, |derived| {
            let derived = derived.ok().filter(is_small);
            is_tame = derived.is_some();
            derived.unwrap_or(usual_derived)
        });
        let buffer = |(seed, (role, shape)): (usize, (&'static str, Vec<usize>))| {
            let values = uniform(if is_small(&shape) { &shape } else { &usual[role] }, seed as u64);
            (role, Poisoned::input(client(), &values, dtype_of(role), placement))
        };
        let mut scene = Self {
            entry,
            args,
            is_tame,
            buffers: shapes.into_iter().enumerate().map(buffer).collect(),
        };
        if let Some(indices) = scene.indices() {
            scene
                .buffers
                .insert("indices", Poisoned::input(client(), &indices, Dtype::I32, placement));
        }
        scene
    }

    pub fn operands(&self) -> Operands<'static> {
        let tensors = self.buffers.iter().map(|(&role, buffer)| (role, buffer.tensor.clone()));
        Operands::new(client(), tensors.collect())
    }

    pub fn values(&self, role: &str) -> Values {
        self.buffers[role].values()
    }

    pub fn expect_untouched(&self) -> Result<(), Failure> {
        self.entry.results.iter().try_for_each(|role| self.buffers[role].expect_untouched())
    }

    /// The values of each result, from the caller's tensors or from those that the call `returned`.
    pub fn results(&self, returned: &[TensorHandle]) -> Result<Vec<Values>, Failure> {
        let download = |(role, tensor): (&&str, &TensorHandle)| {
            let values: Vec<f64> = match dtype_of(role) {
                Dtype::I32 => {
                    tensor::download::<i32>(client(), tensor)?.into_iter().map(f64::from).collect()
                }
                _ => {
                    tensor::download::<f32>(client(), tensor)?.into_iter().map(f64::from).collect()
                }
            };
            Ok(Values::from_shape_vec(&tensor.shape()[..], values)?)
        };
        match self.entry.kind {
            Kind::New => self.entry.results.iter().zip(returned).map(download).collect(),
            Kind::Into => self.entry.results.iter().map(|role| self.buffers[role].read()).collect(),
            Kind::Plan => self.expect_untouched().map(|()| Vec::new()),
        }
    }

    /// Holds the results of a call that was accepted against the references.
    pub fn expect_right(&self, returned: &[TensorHandle]) -> Result<(), Failure> {
        self.entry.results.iter().zip(self.results(returned)?).try_for_each(|(role, found)| {
            let expected = self.expected(role);
            let largest = expected
                .iter()
                .filter(|value| value.is_finite())
                .fold(1.0, |most, value| value.abs().max(most));
            compare(&expected, &found, dtype_of(role), 2e-5 * largest)
                .map_err(|failure| format!("{role}: {failure}").into())
        })
    }
}
