//! A problem's matrices as CubeCL views, for a matmul that knows nothing of convolution.

use cubecl::prelude::*;
use cubecl_std::tensor::launch::ViewArg;

use crate::{
    Error, Operand, PadMode, Result,
    gemm::{
        calls::convolution::Convolution,
        coordinates::{
            Coordinates, GatherLaunch, MatrixMap, MatrixMapLaunch, Role, RowGrid, ScatterLaunch,
        },
        problem::Problem,
        tensor_maps::{Im2colMap, Load, MappedTensor},
    },
    internal::{
        Device, Dispatch, Layout, OffsetsLaunch, Operands, Target, expect_float, expect_memory,
        rewound, saturating_product,
    },
    tensor::TensorHandle,
};

#[derive(Clone, Debug)]
struct Matrix {
    role: Role,
    tensor: TensorHandle,
    layout: Layout,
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
    /// The spatial axes, and the type that tensor maps load.
    rank: usize,
    loaded: ElemType,
    has_tensor_maps: bool,
}

impl Matrices {
    pub fn forward<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        [input, weight, output]: [&TensorHandle; 3],
        bias: Option<&TensorHandle>,
    ) -> Result<Self> {
        convolution.nonlinearity.expect_identity()?;
        let (_, problem) = convolution.check_forward(
            Operands::new(client),
            input,
            weight.into(),
            [bias, None],
            Target::Given(output),
        )?;
        Self::gather(convolution, client, problem, [input, weight, output], bias)
    }

    pub fn backward_input<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        tensors @ [grad_output, weight, grad_input]: [&TensorHandle; 3],
    ) -> Result<Self> {
        let (_, problem) = convolution.check_backward_input(
            client,
            [grad_output, weight],
            Target::Given(grad_input),
        )?;
        Self::gather(convolution, client, problem, tensors, None)
    }

    /// Of a plain convolution.
    pub fn backward_weight<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        [input, grad_output, grad_weight]: [&TensorHandle; 3],
    ) -> Result<Self> {
        let (_, problem) = convolution.check_backward_weight(
            client,
            [input, grad_output],
            Target::Given(grad_weight),
        )?;
        let tensors = [input, grad_weight, grad_output];
        let mut matrices = Self::gather(convolution, client, problem, tensors, None)?;
        matrices.left.role = Role::SourceTransposed;
        std::mem::swap(&mut matrices.right, &mut matrices.output);
        Ok(matrices)
    }

    fn gather<const D: usize>(
        convolution: &Convolution<D>,
        client: &Client,
        problem: Problem,
        [source, weight, output]: [&TensorHandle; 3],
        bias: Option<&TensorHandle>,
    ) -> Result<Self> {
        let mut borders = problem.padded.iter().flat_map(|padded| &padded.borders[3 - D..]);
        if borders.any(|border| border.mode != PadMode::Zeros) {
            return Err(Error::Incompatible {
                option: "a padding mode other than zeros",
                with: "GEMM arguments",
            });
        }
        let mut tensors = [source, weight, output].into_iter().chain(bias);
        tensors.try_for_each(|tensor| expect_memory(Operand::Tensor, tensor))?;
        let matrix =
            |role, tensor: &TensorHandle, layout| Matrix { role, tensor: tensor.clone(), layout };
        let bias = bias.zip(problem.finish.bias).map(|(bias, mut layout)| {
            // An image with the same channels everywhere.
            layout.shape.swap(0, 1);
            layout.strides.swap(0, 1);
            matrix(Role::Output, bias, layout)
        });
        let index_bound =
            problem.index_bound().max(saturating_product([problem.groups, problem.phases()]));
        Ok(Self {
            left: matrix(Role::Source, source, problem.source),
            right: matrix(Role::Weight, weight, problem.weight),
            bias,
            output: matrix(Role::Output, output, problem.output),
            address: Dispatch::flat(Device::of(client), 0, problem.tensors(), index_bound)?.address,
            rank: D,
            loaded: convolution.policy.multiplied_type(source.dtype),
            has_tensor_maps: Device::of(client).has_tensor_maps,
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

    /// The im2col map of the left operand's image.
    pub fn source_map(
        &self,
        rows: usize,
        channels: usize,
        swizzled: bool,
    ) -> Result<TensorMapArg<Im2col>> {
        let load = self.load(rows, channels, swizzled)?;
        if let phases @ 2.. = self.problem.phases() {
            let found = phases.try_into().unwrap_or(i64::MAX);
            return Err(Error::TensorMapLimit {
                limit: "an input gradient with one stride phase",
                found,
            });
        }
        Ok(Im2colMap::source(&self.problem, self.rank, load)?.arg(self.left.tensor.handle.clone()))
    }

    /// The tiled map of the weight, or of its gradient, as the caller has it.
    pub fn weight_map(
        &self,
        rows: usize,
        channels: usize,
        swizzled: bool,
    ) -> Result<TensorMapArg<Tiled>> {
        let load = self.load(rows, channels, swizzled)?;
        let weight = if self.right.role == Role::Weight { &self.right } else { &self.output };
        let Matrix { tensor, layout, .. } = weight;
        let layout = Layout::new(tensor.shape(), tensor.strides(), layout.start, layout.dtype);
        MappedTensor::new(&layout, self.rank)?.tiled(tensor.handle.clone(), load)
    }

    fn load(&self, rows: usize, channels: usize, swizzled: bool) -> Result<Load> {
        expect_float(Operand::Input, self.left.tensor.dtype)?;
        if !self.has_tensor_maps {
            return Err(Error::DeviceLacks { feature: "tensor maps" });
        }
        Ok(Load { rows, channels, swizzled, dtype: self.loaded })
    }

    fn shape(&self, role: Role) -> Coordinates {
        let problem = &self.problem;
        let (rows, columns) = match role {
            Role::Source => (problem.rows(), problem.k()),
            Role::SourceTransposed => (problem.k(), problem.rows()),
            Role::Weight => (problem.k(), problem.columns()),
            Role::Output => (problem.rows(), problem.columns()),
        };
        (problem.groups * problem.phases(), rows, columns)
    }

    fn view(&self, Matrix { role, tensor, layout }: &Matrix) -> ViewArg<Coordinates> {
        let problem = &self.problem;
        let (batches, rows, columns) = self.shape(*role);
        let map = MatrixMapLaunch::new(
            GatherLaunch::of(problem),
            ScatterLaunch::output(problem, RowGrid::of(problem, [1; 3])),
            problem.axes.map(|axis| axis.phases).into(),
            OffsetsLaunch::of(layout),
            problem.weight_group_stride,
            [batches, rows, columns].into(),
            *role,
        );
        let index_bound =
            if *role == Role::Weight { problem.weight_index_bound() } else { layout.index_bound() };
        // SAFETY: `Operands` found the tensor inside its buffer.
        let buffer =
            unsafe { BufferArg::from_raw_parts(rewound(tensor, layout.start), index_bound) };
        ViewArg::new_array::<MatrixMap>(buffer, map)
    }
}
