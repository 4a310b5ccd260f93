//! The checks that every tensor of a call passes before anything is launched.
//!
//! They are what makes the kernels' unchecked accesses sound.

use cubecl::prelude::{Client, ElemType};

use super::{Layout, Packed, Stored, expect_shape, expect_type, has_type};
use crate::{
    Error, Operand, Result,
    tensor::{Element, MemoryOrder, TensorHandle},
};

/// The tensors of one call. Inputs come first, so that outputs are checked against all of them.
pub struct Operands<'a> {
    client: &'a Client,
    seen: Vec<Stored<'a>>,
}

impl<'a> Operands<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, seen: Vec::with_capacity(4) }
    }

    /// Checks a tensor whose rank the caller has found to be at most five.
    pub fn input(&mut self, operand: Operand, tensor: &'a TensorHandle) -> Result<Layout> {
        self.expect_device_has(operand, tensor.dtype)?;
        let stored = Stored::check(self.client, operand, tensor)?;
        let layout = stored.layout();
        self.seen.push(stored);
        Ok(layout)
    }

    /// Checks an input whose shape and type follow from the other operands.
    pub fn matching(
        &mut self,
        operand: Operand,
        tensor: &'a TensorHandle,
        shape: &[usize],
        dtype: ElemType,
    ) -> Result<Layout> {
        expect_shape(operand, shape, tensor.shape())?;
        expect_type(operand, dtype, tensor.dtype)?;
        self.input(operand, tensor)
    }

    /// Checks the caller's output, or lays out a new one in `order` without allocating it.
    pub fn output(
        &mut self,
        operand: Operand,
        given: Option<&'a TensorHandle>,
        shape: &[usize],
        dtype: ElemType,
        order: MemoryOrder,
    ) -> Result<Output<'a>> {
        let Some(tensor) = given else {
            self.expect_device_has(operand, dtype)?;
            let packed = Packed::new(self.client.properties(), operand, shape, dtype, order)?;
            return Ok(Output::New(packed));
        };
        let layout = self.matching(operand, tensor, shape, dtype)?;
        if let Some((output, others)) = self.seen.split_last() {
            output.expect_distinct_elements()?;
            others.iter().try_for_each(|other| output.expect_apart_from(other))?;
        }
        Ok(Output::Given(tensor, layout))
    }

    fn expect_device_has(&self, operand: Operand, found: ElemType) -> Result<()> {
        // One-byte indices are packed into words where the device has no bytes.
        let packs = operand == Operand::Indices && found == u8::TYPE;
        if packs || has_type(self.client.properties(), found) {
            return Ok(());
        }
        Err(Error::DeviceLacksType { operand, found })
    }
}

/// Where a result will go.
pub enum Output<'a> {
    Given(&'a TensorHandle, Layout),
    New(Packed),
}

impl Output<'_> {
    pub fn layout(&self) -> Layout {
        match self {
            Self::Given(_, layout) => *layout,
            Self::New(packed) => packed.layout(),
        }
    }

    /// The caller's tensor, or a new allocation.
    pub fn into_tensor(self, client: &Client) -> TensorHandle {
        match self {
            Self::Given(tensor, _) => tensor.clone(),
            Self::New(packed) => packed.allocate(client),
        }
    }
}
