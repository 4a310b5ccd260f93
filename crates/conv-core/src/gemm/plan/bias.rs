//! Fitting the bias gradient's kernel to a gradient's layout.

use cubecl::prelude::DeviceProperties;

use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        coordinates::RowGrid,
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest, busy_units},
    },
    internal::{
        BATCH, CHANNEL, CellGrid, Dispatch, Layout, describe, widest_vector, workspace_allowance,
    },
};

#[derive(Clone, Debug)]
pub struct BiasPlan {
    pub along_channels: bool,
    pub run: usize,
    pub rows: RowGrid,
    pub cells: CellGrid,
    pub splits: SplitK,
    pub dispatch: Dispatch,
}

impl BiasPlan {
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        grad_output: &Layout,
        grad_bias: Layout,
    ) -> Result<Self> {
        let along_channels = grad_output.lane_axis() == CHANNEL;
        let run = grad_output
            .vector_width(grad_output.lane_axis(), widest_vector(device, grad_output.dtype));
        let (channel_run, width_run, lane_axis) =
            if along_channels { (run, 1, CHANNEL) } else { (1, run, BATCH) };
        let [batch, channels, ..] = grad_output.shape;
        let rows = RowGrid::new(batch, grad_output.spatial(), [1, 1, width_run]);

        let request = SplitRequest {
            variant: Variant::Sum,
            splits: busy_units(device) / (channels / channel_run),
            iterations: rows.spatial_tiles(),
            least_iterations: 8,
            order: FILTERS_FASTEST,
        };
        let splits = SplitK::new(
            device,
            &request,
            grad_bias,
            workspace_allowance(policy, grad_output.bytes()),
        )?;
        let cells = CellGrid::new([splits.count, channels, 1, 1, 1], lane_axis)
            .with_runs(CHANNEL, channel_run);
        let dispatch =
            Dispatch::flat(device, cells.count(), [grad_output, &splits.first()], rows.count())?;
        Ok(Self { along_channels, run, rows, cells, splits, dispatch })
    }

    pub fn describe(&self) -> Plan {
        let jobs = [(format!("sum runs of {}", self.run), &self.dispatch)];
        describe(Variant::Sum, self.splits.workspace(), jobs.into_iter().chain(self.splits.jobs()))
    }
}
