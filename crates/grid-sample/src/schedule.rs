//! The launches of one call. All are checked before the first runs, and a plan lists the same ones.

use conv_core::{
    Operand, Plan, Result, Variant,
    internal::{Dispatch, Packed, describe, expect_workspace},
    tensor::{MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, DeviceProperties, ElemType};

use crate::view::View;

type Launcher = Box<dyn FnOnce(&Client, &Dispatch)>;

pub struct Schedule<'a> {
    client: &'a Client,
    variant: Variant,
    jobs: Vec<(&'static str, Dispatch, Launcher)>,
    workspace: usize,
    allowance: usize,
}

impl<'a> Schedule<'a> {
    /// No launches yet, and `allowance` bytes of workspace to give out.
    pub fn new(client: &'a Client, variant: Variant, allowance: usize) -> Self {
        Self { client, variant, jobs: Vec::new(), workspace: 0, allowance }
    }

    pub fn device(&self) -> &'a DeviceProperties {
        self.client.properties()
    }

    pub fn push(
        &mut self,
        job: &'static str,
        dispatch: Dispatch,
        launch: impl FnOnce(&Client, &Dispatch) + 'static,
    ) {
        if !dispatch.is_empty() {
            self.jobs.push((job, dispatch, Box::new(launch)));
        }
    }

    /// The bytes of workspace that can still be had, in one buffer.
    pub fn room(&self) -> usize {
        let buffer = usize::try_from(self.device().memory.max_page_size).unwrap_or(usize::MAX);
        buffer.min(self.allowance - self.workspace)
    }

    /// A packed temporary tensor.
    pub fn workspace(&mut self, shape: &[usize], dtype: ElemType) -> Result<View> {
        let order = MemoryOrder::ChannelsFirst;
        let packed = Packed::new(self.device(), Operand::Tensor, shape, dtype, order)?;
        let needed = self.workspace.saturating_add(packed.layout().bytes());
        expect_workspace(self.variant, needed, self.allowance)?;
        self.workspace = needed;
        Ok(View::unallocated(self.client, packed))
    }
}

/// A schedule and the tensors that it writes.
pub struct Call<'a> {
    pub schedule: Schedule<'a>,
    pub results: Vec<View>,
}

impl Call<'_> {
    pub fn plan(&self) -> Plan {
        let Schedule { variant, jobs, workspace, .. } = &self.schedule;
        describe(
            *variant,
            *workspace,
            jobs.iter().map(|(job, dispatch, _)| (job.to_string(), dispatch)),
        )
    }

    /// Launches everything, and returns the first `COUNT` results.
    pub fn launch<const COUNT: usize>(self) -> [TensorHandle; COUNT] {
        for (_, dispatch, launch) in self.schedule.jobs {
            launch(self.schedule.client, &dispatch);
        }
        std::array::from_fn(|index| self.results[index].tensor())
    }
}
