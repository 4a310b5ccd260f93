//! What the binding needs to know of an operation. Dispatch, fusion and autodiff see only this.

use std::{fmt::Debug, sync::Arc};

use burn::{
    backend::TensorMetadata,
    tensor::{DType, Shape},
};
use conv_core::{Plan, Result, cubecl::prelude::Client, internal::LinearMap, tensor::TensorHandle};

pub trait Operator: Debug + Send + Sync + 'static {
    fn results(&self, operands: &Specs) -> Result<Specs>;

    fn plan(&self, client: &Client, operands: &Handles) -> Result<Plan>;

    fn forward(&self, client: &Client, operands: &Handles) -> Result<Handles>;

    /// The operator to run in place of this one when a gradient will be asked for.
    fn for_training(&self, _operands: &Specs) -> Result<Option<Arc<dyn Operator>>> {
        Ok(None)
    }

    /// Whether the `wanted` gradients read the values of a float operand.
    fn saves(&self, _operand: usize, _wanted: &[bool]) -> bool {
        false
    }

    /// The wanted gradients, in the order of the operands.
    fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>>;
}

/// The operands or the results of a call.
#[derive(Clone, Debug)]
pub struct Group<F, I> {
    pub floats: Vec<F>,
    pub indices: Option<I>,
}

pub type Specs = Group<Spec, Spec>;
pub type Handles = Group<TensorHandle, TensorHandle>;

impl<F, I> Group<F, I> {
    pub fn one(float: F) -> Self {
        Self { floats: vec![float], indices: None }
    }

    pub fn map<G, J>(self, float: impl FnMut(F) -> G, indices: impl FnOnce(I) -> J) -> Group<G, J> {
        Group {
            floats: self.floats.into_iter().map(float).collect(),
            indices: self.indices.map(indices),
        }
    }
}

impl<F: TensorMetadata, I: TensorMetadata> Group<F, I> {
    pub fn specs(&self) -> Specs {
        let floats = self.floats.iter().map(Spec::of).collect();
        Group { floats, indices: self.indices.as_ref().map(Spec::of) }
    }
}

impl<T> Group<T, T> {
    /// The floats, and then the indices.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.floats.iter().chain(&self.indices)
    }

    pub fn try_map<U>(self, mut convert: impl FnMut(T) -> Result<U>) -> Result<Group<U, U>> {
        let floats = self.floats.into_iter().map(&mut convert).collect::<Result<_>>()?;
        Ok(Group { floats, indices: self.indices.map(convert).transpose()? })
    }
}

impl Specs {
    pub fn shape(&self, operand: usize) -> &[usize] {
        &self.floats[operand].shape
    }

    /// One output of the first operand's type.
    pub fn output(&self, shape: Vec<usize>) -> Self {
        Self::one(Spec { shape: shape.into(), dtype: self.floats[0].dtype })
    }
}

/// What is known of a tensor before its values are.
#[derive(Clone, Debug)]
pub struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Spec {
    fn of(tensor: &impl TensorMetadata) -> Self {
        Self { shape: tensor.shape(), dtype: tensor.dtype() }
    }
}

/// What a backward pass is handed.
pub struct Backward<'a> {
    pub grad_output: &'a TensorHandle,
    pub wanted: &'a [bool],
    pub operands: &'a Specs,
    /// For each float operand, its values if [`Operator::saves`] asked for them.
    pub saved: Vec<Option<&'a TensorHandle>>,
    /// Those that the forward pass read or wrote.
    pub indices: Option<&'a TensorHandle>,
}

impl Backward<'_> {
    pub fn saved(&self, operand: usize) -> &TensorHandle {
        self.saved[operand].expect("an operator saves what its backward pass reads")
    }

    pub fn indices(&self) -> &TensorHandle {
        self.indices.expect("an operator that reads indices was given them, or wrote them")
    }

    /// The spatial axes of an operand.
    pub fn size<const D: usize>(&self, operand: usize) -> [usize; D] {
        std::array::from_fn(|axis| self.operands.shape(operand)[axis + 2])
    }
}

/// Any operation that is linear in its one tensor, and so saves nothing.
#[derive(Debug)]
pub struct Linear<M>(pub M);

impl<M: LinearMap> Operator for Linear<M> {
    fn results(&self, operands: &Specs) -> Result<Specs> {
        Ok(operands.output(self.0.output_shape(operands.shape(0))?))
    }

    fn plan(&self, client: &Client, operands: &Handles) -> Result<Plan> {
        self.0.plan(client, &operands.floats[0])
    }

    fn forward(&self, client: &Client, operands: &Handles) -> Result<Handles> {
        self.0.forward(client, &operands.floats[0]).map(Group::one)
    }

    fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
        Ok(vec![self.0.backward_input(client, pass.grad_output, pass.operands.shape(0))?])
    }
}

/// Writes the forward pass of an [`Operator`] over the operation's methods of the same names.
macro_rules! forward_from {
    ($($operand:literal),+) => {
        fn results(&self, operands: &Specs) -> Result<Specs> {
            Ok(operands.output(self.output_shape($(operands.shape($operand)),+)?))
        }

        fn plan(&self, client: &Client, operands: &Handles) -> Result<Plan> {
            self.plan(client, $(&operands.floats[$operand]),+)
        }

        fn forward(&self, client: &Client, operands: &Handles) -> Result<Handles> {
            self.forward(client, $(&operands.floats[$operand]),+).map(Group::one)
        }
    };
}
pub(crate) use forward_from;

#[cfg(all(test, feature = "conv", feature = "pool", feature = "grid-sample"))]
mod tests {
    use super::*;
    use crate::ops::{AvgPool3d, Conv3d, GridSample3d, MaxPool3d};

    fn saved(operator: impl Operator, wanted: &[bool]) -> Vec<usize> {
        (0..wanted.len()).filter(|&operand| operator.saves(operand, wanted)).collect()
    }

    #[test]
    fn only_what_the_wanted_gradients_read_is_saved() {
        assert_eq!(saved(Conv3d::new(), &[true, false, true]), [1]);
        assert_eq!(saved(Conv3d::new(), &[false, true, true]), [0]);
        assert_eq!(saved(GridSample3d::new(), &[true, false]), [1]);
        assert!(saved(MaxPool3d::new(2), &[true]).is_empty());
        assert!(saved(Linear(AvgPool3d::new(2)), &[true]).is_empty());
    }

    #[test]
    fn a_max_pool_writes_indices_only_for_training_and_then_the_smallest() -> Result<()> {
        let input = Specs::one(Spec { shape: [1, 1, 8, 8, 8].into(), dtype: DType::F32 });
        assert!(MaxPool3d::new(2).results(&input)?.indices.is_none());
        for (kernel, dtype) in [(6, DType::U8), (7, DType::I32)] {
            let training = MaxPool3d::new(kernel).for_training(&input)?.unwrap();
            assert_eq!(training.results(&input)?.indices.unwrap().dtype, dtype);
        }
        Ok(())
    }
}
