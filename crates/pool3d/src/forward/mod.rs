//! Checking, planning and launching the forward pass of any pool.

mod results;
mod schedule;
mod team;
mod unrolled;
mod walk;

use conv_core::{
    Operand, Result,
    internal::{Layout, Operands, Output, StridedLaunch, expect_float, launch},
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::{features::TypeUsage, prelude::*, server::Handle};

pub use self::schedule::Schedule;
use self::{
    results::ResultsLaunch,
    schedule::{Kernel, Planner},
    unrolled::pool_unrolled,
    walk::{PartialsLaunch, pool_merge, pool_walk},
};
use crate::{
    indices::{IndexAccess, expect_index_type},
    problem::Problem,
    reduction::{Reduction, RuleLaunch},
    windows::WindowsLaunch,
};

/// A result of a call: the caller's tensor, or a new one of some type.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Given(&'a TensorHandle),
    New(ElemType),
}

pub struct Forward<'a> {
    client: &'a Client,
    problem: Problem,
    input: (&'a TensorHandle, Layout),
    output: Output<'a>,
    indices: Option<Output<'a>>,
    index_access: IndexAccess,
    pub schedule: Schedule,
}

impl<'a> Forward<'a> {
    pub fn new(
        client: &'a Client,
        mut problem: Problem,
        input: &'a TensorHandle,
        output: Target<'a>,
        indices: Option<Target<'a>>,
    ) -> Result<Self> {
        expect_float(Operand::Input, input.dtype)?;
        let mut operands = Operands::new(client);
        let mut input_layout = operands.input(Operand::Input, input)?;
        let mut result = |operand, given, dtype| {
            operands.output(operand, given, &problem.output_shape, dtype, MemoryOrder::of(input))
        };
        let output = match output {
            Target::Given(tensor) => result(Operand::Output, Some(tensor), input.dtype)?,
            Target::New(dtype) => result(Operand::Output, None, dtype)?,
        };
        let indices = indices.map(|target| {
            let (given, dtype) = match target {
                Target::Given(tensor) => (Some(tensor), tensor.dtype),
                Target::New(dtype) => (None, dtype),
            };
            expect_index_type(dtype, problem.positions(), Some(problem.taps()))?;
            result(Operand::Indices, given, dtype)
        });
        let indices = indices.transpose()?;

        let device = client.properties();
        problem.flatten_if_global(&mut [&mut input_layout]);
        let index_access =
            IndexAccess::new(device, indices.as_ref().map(Output::layout), problem.positions());
        let planner = Planner {
            device,
            problem: &problem,
            input: &input_layout,
            output: &output.layout(),
            indices: index_access,
        };
        let schedule = planner.schedule()?;
        let input = (input, input_layout);
        Ok(Self { client, problem, input, output, indices, index_access, schedule })
    }

    pub fn output_layout(&self) -> Layout {
        self.output.layout()
    }

    /// The output, and the indices if the call has any.
    pub fn launch(self) -> (TensorHandle, Option<TensorHandle>) {
        let Self { client, problem, input, output, indices, index_access, schedule } = self;
        let output_layout = output.layout();
        let output = output.into_tensor(client);
        let indices = indices.map(|indices| indices.into_tensor(client));
        if !schedule.dispatch.is_empty() {
            let (output, indices) = ((&output, output_layout), indices.as_ref());
            Bound { client, problem, input, output, indices, index_access }.launch(&schedule);
        }
        (output, indices)
    }
}

/// A call whose results are allocated.
struct Bound<'a> {
    client: &'a Client,
    problem: Problem,
    input: (&'a TensorHandle, Layout),
    output: (&'a TensorHandle, Layout),
    indices: Option<&'a TensorHandle>,
    index_access: IndexAccess,
}

impl Bound<'_> {
    fn launch(&self, schedule: &Schedule) {
        let Self { client, input: (input, input_layout), index_access: indices, .. } = self;
        let Schedule { share, cells, dispatch, .. } = schedule;
        let (load, store) = (share.load_width(input_layout), share.store_width(&self.output.1));
        let index_store = indices.layout.map_or(1, |layout| share.store_width(&layout));
        let (total, output) = (self.total_type(), self.output.0.dtype);
        let types = [input.dtype, total, output, indices.held, indices.stored()];

        let (team, merge) = match &schedule.kernel {
            Kernel::Walk { team, merge } => (team, merge),
            // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
            // layouts, and the kernel masks what lies outside the input and the output.
            Kernel::Unrolled(block) => unsafe {
                return launch!(pool_unrolled, client, dispatch;
                    share.run,
                    load,
                    store,
                    index_store,
                    cells.arg(),
                    self.rule(),
                    self.windows(),
                    StridedLaunch::bind(input, input_layout),
                    self.results(),
                    *block,
                    types,
                );
            },
        };
        let partials = merge.as_ref().map(|merge| Workspace {
            length: merge.partials,
            totals: client.empty(merge.partials * total.size()),
            indices: self.indices.map(|_| client.empty(merge.partials * indices.held.size())),
        });
        // SAFETY: as above, and the kernel visits only taps inside the input. The workspace has a
        // place for each part of each cell.
        unsafe {
            launch!(pool_walk, client, dispatch;
                share.run,
                load,
                store,
                index_store,
                team.arg(cells),
                self.rule(),
                self.windows(),
                self.problem.axes[1].kernel,
                StridedLaunch::bind(input, input_layout),
                self.results(),
                partials.as_ref().map(Workspace::bind).into(),
                types,
            );
            if let Some((merge, partials)) = merge.as_ref().zip(partials) {
                launch!(pool_merge, client, merge.dispatch;
                    share.run,
                    store,
                    index_store,
                    merge.team.arg(cells),
                    self.rule(),
                    self.windows(),
                    partials.bind(),
                    team.parts,
                    self.results(),
                    [total, output, indices.held, indices.stored()],
                );
            }
        }
    }

    fn reduction(&self) -> Reduction {
        self.problem.reduction(self.indices.is_some())
    }

    /// A plain maximum is exact in its input's type, where a device takes two 16-bit ones at once.
    fn total_type(&self) -> ElemType {
        let dtype = self.input.0.dtype;
        let computes = self.client.properties().type_usage(dtype).contains(TypeUsage::Arithmetic);
        if self.reduction() == Reduction::Max && computes { dtype } else { f32::TYPE }
    }

    fn rule(&self) -> RuleLaunch {
        RuleLaunch::of(&self.problem, self.reduction())
    }

    fn windows(&self) -> WindowsLaunch {
        WindowsLaunch::of(&self.problem, self.index_access.are_offsets())
    }

    fn results<O: Numeric, I: Numeric, Store: Size, IndexStore: Size>(
        &self,
    ) -> ResultsLaunch<O, I, Store, IndexStore> {
        let (output, layout) = &self.output;
        ResultsLaunch::new(
            StridedLaunch::bind(output, layout),
            self.index_access.bind(self.indices),
        )
    }
}

/// The partial results of a window that several cubes share.
struct Workspace {
    length: usize,
    totals: Handle,
    indices: Option<Handle>,
}

impl Workspace {
    fn bind<A: Float, P: Int, R: Size>(&self) -> PartialsLaunch<A, P, R> {
        // SAFETY: each buffer was allocated for `length` elements.
        let buffer =
            |handle: &Handle| unsafe { BufferArg::from_raw_parts(handle.clone(), self.length) };
        PartialsLaunch::new(buffer(&self.totals), self.indices.as_ref().map(buffer).into())
    }
}
