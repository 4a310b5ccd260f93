//! Where the coordinates of an output position come from: a grid, a flow or a matrix.
//!
//! Coordinates are x first and always f32. Positions are depth, height, width, as in a tensor.

use conv_core::{
    Operand,
    internal::{Layout, Strided, WIDTH},
    sampling::pixel_span,
};
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Grid,
    Flow,
    Theta,
}

impl Source {
    /// The roles of the tensor and of its gradient.
    pub fn operands(self) -> (Operand, Operand) {
        match self {
            Self::Grid => (Operand::Grid, Operand::GradGrid),
            Self::Flow => (Operand::Flow, Operand::GradFlow),
            Self::Theta => (Operand::Theta, Operand::GradTheta),
        }
    }

    /// The tensor or its gradient as kernels read it, with a coordinate's index on the channel axis.
    pub fn view(self, tensor: Layout, rank: usize) -> Layout {
        if self == Self::Theta { tensor } else { coordinates_as_channels(tensor, rank) }
    }
}

/// A field of `[N, *points, rank]` as an image of `[N, rank, *points]`.
pub fn coordinates_as_channels(field: Layout, rank: usize) -> Layout {
    let order = if rank == 3 { [0, 4, 1, 2, 3] } else { [0, 4, 2, 1, 3] };
    let [shape, strides] = [field.shape, field.strides].map(|axes| order.map(|axis| axes[axis]));
    Layout { shape, strides, ..field }
}

/// `D`, which fails the build unless it is 2 or 3.
pub fn spatial_rank<const D: usize>() -> usize {
    const { assert!(D == 2 || D == 3, "sampling has two or three spatial axes") };
    D
}

/// The normalised coordinates of the output's own positions, which a matrix transforms.
#[derive(CubeType, CubeLaunch)]
pub struct Lattice {
    centres: Sequence<f32>,
    steps: Sequence<f32>,
}

impl LatticeLaunch {
    pub fn of(size: [usize; 3], rank: usize, align_corners: bool) -> Self {
        let x_first = || size.into_iter().rev().take(rank);
        let step = |size| (2.0 / pixel_span(size, align_corners).max(1.0)) as f32;
        Self::new(
            x_first().map(|size| (size - 1) as f32 / 2.0).collect(),
            x_first().map(step).collect(),
        )
    }
}

#[cube]
impl Lattice {
    /// A position's coordinates, and a 1 for the matrix's last column.
    pub fn homogeneous(&self, position: &Sequence<usize>) -> Sequence<f32> {
        let mut point = Sequence::new();
        #[unroll]
        for axis in 0..self.steps.len() {
            point.push((along(position, axis) - self.centres[axis]) * self.steps[axis]);
        }
        point.push(1.0f32);
        point
    }
}

/// A position's index on the axis that coordinate `axis` belongs to.
#[cube]
pub fn along(position: &Sequence<usize>, #[comptime] axis: usize) -> f32 {
    f32::cast_from(position[comptime![2 - axis]])
}

/// A field of coordinates, or a matrix and the lattice that it transforms.
#[derive(CubeType, CubeLaunch)]
pub struct Points<G: Numeric> {
    values: Strided<G, Const<1>>,
    pub lattice: ComptimeOption<Lattice>,
    #[cube(comptime)]
    pub rank: usize,
}

#[cube]
impl<G: Numeric> Points<G> {
    pub fn at(&self, batch: usize, position: &Sequence<usize>) -> Sequence<f32> {
        let mut point = Sequence::new();
        #[unroll]
        for axis in 0..self.rank {
            point.push(self.coordinate(self.values.channel_offset(batch, axis), position));
        }
        point
    }

    fn coordinate(&self, start: usize, position: &Sequence<usize>) -> f32 {
        #[comptime]
        match &self.lattice {
            ComptimeOption::Some(lattice) => {
                let factors = lattice.homogeneous(position);
                let mut sum = 0.0f32;
                #[unroll]
                for column in 0..factors.len() {
                    let entry = start + column * self.values.stride(WIDTH);
                    sum = fma(self.values.element::<f32>(entry), factors[column], sum);
                }
                sum
            }
            ComptimeOption::None => {
                self.values.element::<f32>(start + self.values.spatial_offset(position))
            }
        }
    }
}

/// Writes the coordinates of one position of a field.
#[cube]
pub fn write_point<G: Numeric>(
    field: &mut Strided<G, Const<1>>,
    batch: usize,
    position: &Sequence<usize>,
    point: &Sequence<f32>,
) {
    #[unroll]
    for axis in 0..point.len() {
        let offset = field.channel_offset(batch, axis) + field.spatial_offset(position);
        field.write::<f32, Const<1>>(offset, 0usize, Vector::new(point[axis]));
    }
}
