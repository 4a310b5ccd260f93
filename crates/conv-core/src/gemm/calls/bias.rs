//! Launching a bias gradient. It has one kernel, which no strategy changes.

use cubecl::prelude::{Client, DeviceProperties};

use super::{Job, memo::Subject};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        bias::{BiasShapeLaunch, sum_rows},
        parts::epilogue::Finish,
        plan::bias::BiasPlan,
        problem::accumulator_type,
    },
    internal::{CHANNEL, Layout, StridedLaunch, launch},
    tensor::TensorHandle,
};

pub struct BiasJob<'a> {
    pub grad_output: &'a TensorHandle,
    pub layout: Layout,
    pub grad_bias: Layout,
}

impl Job for BiasJob<'_> {
    type Kernel = BiasPlan;

    fn preference(&self, _: &DeviceProperties, _: &Policy) -> Vec<Variant> {
        vec![Variant::Sum]
    }

    fn kernel(&self, device: &DeviceProperties, policy: &Policy, _: Variant) -> Result<BiasPlan> {
        BiasPlan::new(device, policy, &self.layout, self.grad_bias)
    }

    fn subject(&self) -> Option<Subject> {
        None
    }

    fn tuning_key(&self) -> Option<String> {
        None
    }

    fn describe(&self, plan: &BiasPlan) -> Plan {
        plan.describe()
    }

    fn launch(&self, client: &Client, plan: &BiasPlan, grad_bias: &TensorHandle) {
        let BiasPlan { along_channels, run, rows, cells, splits, dispatch } = plan;
        let (dtype, channels) = (self.layout.dtype, self.layout.shape[CHANNEL]);
        // SAFETY: `Operands` found the gradient inside its buffer, `SplitK` allocated the target for
        // its layout, the run divides the gradient's, and the kernel stops at the last row.
        splits.launch(client, grad_bias, Finish::default(), |target, _| unsafe {
            launch!(sum_rows, client, dispatch;
                *run,
                cells.arg(),
                BiasShapeLaunch::new(rows.arg(), splits.count, channels, *along_channels),
                StridedLaunch::bind(self.grad_output, &self.layout),
                StridedLaunch::bind(target, &splits.first()),
                [dtype, accumulator_type(dtype), target.dtype],
            );
        });
    }
}
