//! Checking and launching the forward pass of any pool.

mod lines;
mod plan;
mod results;
mod running;
mod team;
mod unrolled;
mod walk;

use conv_core::{
    Operand, Result,
    internal::{Bindings, Call, Device, Layout, Operands, Target, expect_float},
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::{features::TypeUsage, prelude::*};

use self::results::ResultsLaunch;
use crate::{
    indices::{IndexAccess, Use, expect_index_type},
    problem::Problem,
    reduction::{Kind, RuleLaunch},
    windows::WindowsLaunch,
};

pub fn call<'a>(
    client: &'a Client,
    problem: Problem,
    input: &'a TensorHandle,
    output: Target<'a>,
    indices: Option<Target<'a, ElemType>>,
) -> Result<Call<'a>> {
    let (shape, dtype, order) = (&problem.output_shape, input.dtype, MemoryOrder::of(input));
    expect_float(Operand::Input, dtype)?;
    let mut operands = Operands::new(client);
    let input = operands.input(Operand::Input, input)?;
    let output = operands.output(Operand::Output, output, shape, dtype, order)?;
    let indices = indices.map(|target| {
        let dtype = match target {
            Target::Given(tensor) => tensor.dtype,
            Target::New(dtype) => dtype,
        };
        expect_index_type(dtype, problem.positions(), Some(problem.taps()))?;
        operands.output(Operand::Indices, target, shape, dtype, order)
    });
    let (policy, indices) = (problem.policy, indices.transpose()?);
    let forward = Forward::new(operands.device, problem, input, output, indices);
    operands.schedule(policy, |schedule| {
        schedule.choose(&forward.preferred(), |schedule| forward.schedule(schedule))
    })
}

/// The checked tensors of a forward pass.
#[derive(Clone)]
pub struct Forward {
    device: &'static Device,
    problem: Problem,
    input: Layout,
    output: Layout,
    indices: IndexAccess,
}

impl Forward {
    pub fn new(
        device: &'static Device,
        mut problem: Problem,
        mut input: Layout,
        output: Layout,
        indices: Option<Layout>,
    ) -> Self {
        problem.flatten_if_global(&mut [&mut input]);
        let indices = IndexAccess::new(device, indices, problem.positions());
        Self { device, problem, input, output, indices }
    }

    /// What is read, reduced and written, and what an index is held and written as.
    fn types(&self) -> [ElemType; 5] {
        let dtype = self.input.dtype;
        // A plain maximum is exact in its input's type, where a device takes two 16-bit ones at once.
        let is_exact = self.problem.kind == Kind::Max && self.indices.layout.is_none();
        let computes =
            dtype.is_float() && self.device.type_usage(dtype).contains(TypeUsage::Arithmetic);
        let total = if is_exact && computes { dtype } else { f32::TYPE };
        [dtype, total, self.output.dtype, self.indices.held, self.indices.stored()]
    }

    fn rule(&self) -> RuleLaunch {
        RuleLaunch::of(self.problem.kind, self.indices.layout.is_some())
    }

    fn windows(&self) -> WindowsLaunch {
        WindowsLaunch::of(&self.problem, self.indices.are_offsets())
    }

    fn results<O: Numeric, I: Numeric, Store: Size, IndexStore: Size>(
        &self,
        on: &Bindings,
    ) -> ResultsLaunch<O, I, Store, IndexStore> {
        ResultsLaunch::new(on.bind(&self.output), self.indices.bind(on, Use::Write))
    }
}
