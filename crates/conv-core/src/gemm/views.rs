//! A problem's matrices as CubeCL views, for a matmul that knows nothing of convolution.

use cubecl::prelude::*;
use cubecl_std::{
    FastDivmod,
    tensor::{
        launch::ViewArg,
        layout::{Coords1d, Layout, LayoutExpand},
    },
};

use super::{
    calls::{Convolution, Inputs, Target, Weight},
    coordinates::{Gather, GatherLaunch, Phase, RowGrid, Scatter, ScatterLaunch},
    problem::Problem,
};
use crate::{
    Result,
    internal::{self, Dispatch, Offsets, OffsetsLaunch, saturating_product, unravel},
    tensor::TensorHandle,
};

/// A batch of the GEMM, a row and a column.
pub type Coordinates = (usize, usize, usize);

/// One of a problem's three tensors, as a matrix for each group and phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    /// Rows by taps and channels.
    Source,
    /// The same, transposed.
    SourceTransposed,
    /// Taps and channels by output channels.
    Weight,
    /// Rows by output channels.
    Output,
}

#[derive(Clone, Debug)]
struct Matrix {
    role: Role,
    tensor: TensorHandle,
    layout: internal::Layout,
}

/// The operands of `output = left · right + bias`.
#[derive(Clone, Debug)]
pub struct Matrices {
    problem: Problem,
    left: Matrix,
    right: Matrix,
    bias: Option<Matrix>,
    output: Matrix,
    address: AddressType,
}

impl Matrices {
    pub fn forward<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        [input, weight, output]: [&TensorHandle; 3],
        bias: Option<&TensorHandle>,
    ) -> Result<Self> {
        convolution.nonlinearity.expect_identity()?;
        let inputs = Inputs { input, weight: Weight::Tensor(weight), bias, residual: None };
        let (job, _) = convolution.check_forward(client, inputs, Some(output))?;
        Self::gather(client, job.problem, [input, weight, output], bias)
    }

    pub fn backward_input<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        tensors @ [grad_output, weight, grad_input]: [&TensorHandle; 3],
    ) -> Result<Self> {
        let (job, _) = convolution.check_backward_input(
            client,
            grad_output,
            weight,
            Target::Given(grad_input),
        )?;
        Self::gather(client, job.problem, tensors, None)
    }

    pub fn backward_weight<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        [input, grad_output, grad_weight]: [&TensorHandle; 3],
    ) -> Result<Self> {
        let (job, _) = convolution.check_backward_weight(
            client,
            input,
            grad_output,
            Target::Given(grad_weight),
        )?;
        let Self { problem, left, right, output, address, .. } =
            Self::gather(client, job.problem, [job.source, grad_weight, job.output], None)?;
        let left = Matrix { role: Role::SourceTransposed, ..left };
        Ok(Self { problem, left, right: output, bias: None, output: right, address })
    }

    fn gather(
        client: &Client,
        problem: Problem,
        [source, weight, output]: [&TensorHandle; 3],
        bias: Option<&TensorHandle>,
    ) -> Result<Self> {
        let matrix =
            |role, tensor: &TensorHandle, layout| Matrix { role, tensor: tensor.clone(), layout };
        let bias = bias.zip(problem.bias).map(|(bias, mut layout)| {
            // An image with the same channels everywhere.
            layout.shape.swap(0, 1);
            layout.strides.swap(0, 1);
            matrix(Role::Output, bias, layout)
        });
        let reach = problem.reach().max(saturating_product([problem.groups, problem.phases()]));
        Ok(Self {
            left: matrix(Role::Source, source, problem.source),
            right: matrix(Role::Weight, weight, problem.weight),
            bias,
            output: matrix(Role::Output, output, problem.output),
            address: Dispatch::flat(client.properties(), 0, problem.tensors(), reach)?.address,
            problem,
        })
    }

    /// The batches, M, N and K.
    pub fn size(&self) -> [usize; 4] {
        let ((batches, m, k), (_, _, n)) =
            (self.shape(self.left.role), self.shape(self.right.role));
        [batches, m, n, k]
    }

    pub fn address_type(&self) -> AddressType {
        self.address
    }

    pub fn left(&self) -> ViewArg<Coordinates> {
        self.view(&self.left)
    }

    pub fn right(&self) -> ViewArg<Coordinates> {
        self.view(&self.right)
    }

    pub fn bias(&self) -> Option<ViewArg<Coordinates>> {
        self.bias.as_ref().map(|bias| self.view(bias))
    }

    pub fn output(&self) -> ViewArg<Coordinates> {
        self.view(&self.output)
    }

    fn shape(&self, role: Role) -> Coordinates {
        let problem = &self.problem;
        let (rows, columns) = match role {
            Role::Source => (problem.rows(), problem.depth()),
            Role::SourceTransposed => (problem.depth(), problem.rows()),
            Role::Weight => (problem.depth(), problem.columns()),
            Role::Output => (problem.rows(), problem.columns()),
        };
        (problem.groups * problem.phases(), rows, columns)
    }

    fn view(&self, Matrix { role, tensor, layout }: &Matrix) -> ViewArg<Coordinates> {
        let problem = &self.problem;
        let (batches, rows, columns) = self.shape(*role);
        let map = MatrixMapLaunch::new(
            GatherLaunch::of(problem),
            ScatterLaunch::output(
                problem,
                RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]),
            ),
            problem.axes.map(|axis| axis.phases).into(),
            OffsetsLaunch::of(layout),
            problem.weight_group_stride,
            [batches, rows, columns].into(),
            *role,
        );
        let reach = if *role == Role::Weight { problem.weight_reach() } else { layout.reach() };
        ViewArg::new_array::<MatrixMap>(internal::buffer(tensor, layout.start, reach), map)
    }
}

#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
struct MatrixMap {
    gather: Gather,
    scatter: Scatter,
    phase_counts: Sequence<FastDivmod<usize>>,
    offsets: Offsets,
    weight_group_stride: usize,
    shape: Sequence<usize>,
    #[cube(comptime)]
    role: Role,
}

#[cube]
impl MatrixMap {
    fn in_source(&self, group: usize, phase: &Phase, row: usize, column: usize) -> (usize, bool) {
        let patch = self.gather.patch(&self.offsets, group, phase, &self.scatter.rows.row(row));
        let column = self.gather.column(&self.offsets, phase, column);
        (
            patch.offset + column.tap.source_offset,
            column.exists & self.gather.inside(&patch, &column.tap),
        )
    }

    fn in_weight(&self, group: usize, phase: &Phase, row: usize, column: usize) -> (usize, bool) {
        let row = self.gather.column(&self.offsets, phase, row);
        let filter = group * self.weight_group_stride + self.offsets.channel(column, row.channel);
        (filter + self.offsets.spatial(&row.tap.position), row.exists)
    }

    fn in_output(&self, group: usize, phase: &Phase, row: usize, column: usize) -> (usize, bool) {
        let row = self.scatter.row(group, phase, &self.scatter.rows.row(row));
        let column = self.scatter.column(group, column);
        let offset =
            self.offsets.channel(row.batch, column.channel) + self.offsets.spatial(&row.position);
        (offset, self.scatter.contains(&row.position, &column.position))
    }
}

#[cube]
impl Layout for MatrixMap {
    type Coordinates = Coordinates;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, position: Self::Coordinates) -> usize {
        let (offset, _) = self.to_source_pos_checked(position);
        offset
    }

    fn to_source_pos_checked(&self, position: Self::Coordinates) -> (usize, bool) {
        let (batch, row, column) = position;
        let digits = unravel(batch, &self.phase_counts);
        let mut numbers = Sequence::new();
        #[unroll]
        for place in 1..4usize {
            numbers.push(digits[place]);
        }
        let (group, phase) = (digits[0], self.gather.phase(&numbers));
        let (offset, exists) = match comptime![self.role] {
            Role::Source => self.in_source(group, &phase, row, column),
            Role::SourceTransposed => self.in_source(group, &phase, column, row),
            Role::Weight => self.in_weight(group, &phase, row, column),
            Role::Output => self.in_output(group, &phase, row, column),
        };
        let exists =
            exists & (batch < self.shape[0]) & (row < self.shape[1]) & (column < self.shape[2]);
        // A checked read loads before it masks.
        (select(exists, offset, 0), exists)
    }

    fn shape(&self) -> Self::Coordinates {
        (self.shape[0], self.shape[1], self.shape[2])
    }

    fn is_in_bounds(&self, position: Self::Coordinates) -> bool {
        let (_, exists) = self.to_source_pos_checked(position);
        exists
    }
}
