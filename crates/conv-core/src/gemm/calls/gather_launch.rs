//! Handing a planned gather's operands to its kernel.

use cubecl::{prelude::*, server::Handle};

use crate::{
    gemm::{
        coordinates::{GatherLaunch, ScatterLaunch},
        families::{
            depthwise::gather::depthwise_gather,
            hopper::{
                kernel::warpgroup_gather,
                producers::{ImageLoaderLaunch, PanelWeightsLaunch, TmaGatherLaunch},
            },
            registers::kernels::register_gather,
            scalar::kernel::scalar_convolution,
            tiled::{
                blueprint::{Blueprint, Multiply, Store},
                kernel::staged_gather,
            },
        },
        parts::{
            epilogue::{EpilogueLaunch, Finish},
            operands::GatherOperandsLaunch,
            weights::{Format, WeightInPlaceLaunch},
        },
        plan::{
            gather::{GatherKernel, GatherPlan},
            shapes::width_across_groups,
        },
        problem::Problem,
    },
    internal::{Layout, StridedLaunch, launch, widest_vector},
    tensor::TensorHandle,
};

pub struct GatherLauncher<'a> {
    pub client: &'a Client,
    pub plan: &'a GatherPlan,
    pub source: &'a TensorHandle,
    /// The output, or partial sums.
    pub target: &'a TensorHandle,
    pub layout: Layout,
    pub finish: Finish<'a>,
}

impl GatherLauncher<'_> {
    pub fn in_place(&self, weight: &TensorHandle) {
        let GatherPlan { problem, dispatch, kernel: GatherKernel::Scalar(cells), .. } = self.plan
        else {
            unreachable!("only the scalar baseline has no packing");
        };
        // SAFETY: `Operands` found every tensor inside its buffer, the geometry matches their
        // shapes, and the kernel skips taps outside the source.
        unsafe {
            launch!(scalar_convolution, self.client, dispatch;
                cells.arg(),
                GatherLaunch::of(problem),
                problem.outputs(),
                StridedLaunch::bind(self.source, &problem.source),
                WeightInPlaceLaunch::bind(weight, problem),
                self.epilogue(),
                [problem.source.dtype, problem.accumulator_type()],
            );
        }
    }

    pub fn with_packed(&self, format: Format, packed: Handle) {
        let (client, GatherPlan { problem, dispatch, kernel, rows, source_map, .. }) =
            (self.client, self.plan);
        let (stored, sum) = (problem.source.dtype, problem.accumulator_type());
        // SAFETY: as in `in_place`. The vector widths divide the layouts, the packed weights are
        // padded to the tile, and the kernels or their maps mask every row, column and channel past the last.
        unsafe {
            match (*kernel, source_map) {
                (GatherKernel::Depthwise(cells, strip, run), _) => {
                    let narrowed = |run, image| width_across_groups(image, problem.outputs(), run);
                    launch!(depthwise_gather, client, dispatch;
                        width_across_groups(&problem.source, problem.channels(), run),
                        run,
                        problem.residual.iter().chain([&problem.output]).fold(run, narrowed),
                        cells.arg(),
                        problem.groups / run,
                        self.operands(format, packed),
                        self.epilogue(),
                        strip,
                        [stored, sum],
                    )
                }
                (GatherKernel::Tiled(tiles, blueprint), Some(map)) => {
                    let source = ImageLoaderLaunch::of(map, self.source);
                    let weights = PanelWeightsLaunch::of(format, packed);
                    launch!(warpgroup_gather, client, dispatch;
                        self.store_width(&blueprint),
                        tiles.arg(),
                        TmaGatherLaunch::new(GatherLaunch::of(problem), rows.arg(), source, weights),
                        self.epilogue(),
                        blueprint,
                        stored,
                    )
                }
                (GatherKernel::Tiled(tiles, blueprint), None) => {
                    macro_rules! tiled {
                        ($kernel:ident, $types:expr) => {
                            launch!($kernel, client, dispatch;
                                problem.load_width(blueprint.load_run()),
                                blueprint.run,
                                self.store_width(&blueprint),
                                tiles.arg(),
                                self.operands(format, packed),
                                self.epilogue(),
                                blueprint,
                                $types,
                            )
                        };
                    }
                    match blueprint.multiply {
                        Multiply::Registers { .. } => tiled!(register_gather, [stored, sum]),
                        _ => tiled!(staged_gather, [stored, format.dtype, sum, self.target.dtype]),
                    }
                }
                (GatherKernel::Scalar(_), _) => unreachable!("the scalar baseline has no packing"),
            }
        }
    }

    fn store_width(&self, blueprint: &Blueprint) -> usize {
        let residual = self.finish.residual.map(|(_, layout)| layout);
        let written = Problem { output: self.layout, residual, ..self.plan.problem.clone() };
        let widest = blueprint.run.min(widest_vector(self.client.properties(), self.target.dtype));
        if blueprint.store == Store::RowRuns {
            written.row_store_width(widest)
        } else {
            written.store_width(widest)
        }
    }

    fn operands<E: Numeric, N: Size, S: Numeric, R: Size>(
        &self,
        format: Format,
        packed: Handle,
    ) -> GatherOperandsLaunch<E, N, S, R> {
        let GatherPlan { problem, rows, .. } = self.plan;
        GatherOperandsLaunch::new(
            GatherLaunch::of(problem),
            rows.arg(),
            StridedLaunch::bind(self.source, &problem.source),
            format.bind(packed),
            self.plan.split_length(),
        )
    }

    fn epilogue<T: Numeric, N: Size>(&self) -> EpilogueLaunch<T, N> {
        let scatter = ScatterLaunch::output(&self.plan.problem, self.plan.rows);
        let target = StridedLaunch::bind(self.target, &self.layout);
        EpilogueLaunch::new(scatter, target, self.finish.arg(self.target.dtype))
    }
}
