//! A problem's tensors as NVIDIA's tensor memory accelerator (TMA) reads them.
//!
//! CubeCL checks a map only after the driver has refused it, so every limit is checked here.

use cubecl::{prelude::*, server::Handle, zspace::Strides};

use crate::{
    Error, Result,
    gemm::problem::{GatherAxis, Problem},
    internal::{BATCH, CHANNEL, Layout},
};

/// For one to three spatial axes: the magnitude of the least corner, and the most tap offset.
const CORNER_AND_OFFSET_LIMITS: [(isize, isize); 3] = [(32_768, 65_534), (128, 254), (16, 30)];

fn expect(holds: bool, limit: &'static str, found: impl TryInto<i64>) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::TensorMapLimit { limit, found: found.try_into().unwrap_or(i64::MAX) })
    }
}

/// An image or a weight as `[axis 0, *spatial, channels]`, known to be within a map's limits.
#[derive(Clone, Debug)]
pub struct MappedTensor {
    shape: Vec<usize>,
    strides: Vec<usize>,
    size: usize,
}

impl MappedTensor {
    pub fn new(layout: &Layout, rank: usize) -> Result<Self> {
        let (size, channel) = (layout.dtype.size(), layout.strides[CHANNEL]);
        expect(channel == 1 || layout.shape[CHANNEL] == 1, "a channel stride of 1", channel)?;
        expect(
            (layout.start * size).is_multiple_of(16),
            "a start at a multiple of 16 bytes",
            layout.start * size,
        )?;
        let (mut shape, mut strides) = (vec![layout.shape[CHANNEL]], vec![1]);
        for axis in (5 - rank..5).rev().chain([BATCH]) {
            let extent = layout.shape[axis];
            // The stride of an axis with one element is free, but must be within the limits too.
            let spanned = strides[0] * shape[0];
            let stride =
                if extent > 1 { layout.strides[axis] } else { spanned.next_multiple_of(16 / size) };
            let bytes = stride.saturating_mul(size);
            expect(
                bytes > 0 && bytes.is_multiple_of(16),
                "strides that are positive multiples of 16 bytes",
                bytes,
            )?;
            expect((bytes as u64) < 1 << 40, "strides below 2^40 bytes", bytes)?;
            shape.insert(0, extent);
            strides.insert(0, stride);
        }
        // Coordinates are signed, and run a little past the tensor.
        shape.iter().try_for_each(|&extent| {
            expect((1..=1 << 30).contains(&extent), "axes of 1 to 2^30 elements", extent)
        })?;
        Ok(Self { shape, strides, size })
    }

    /// The swizzle for rows of `channels`, if they are as long as one.
    fn swizzle(&self, channels: usize, swizzled: bool) -> Result<TensorMapSwizzle> {
        let bytes = channels.saturating_mul(self.size);
        expect((1..=256).contains(&channels), "1 to 256 channels a load", channels)?;
        expect(bytes.is_multiple_of(16), "a multiple of 16 bytes of channels a load", bytes)?;
        let swizzle = match bytes {
            _ if !swizzled => TensorMapSwizzle::None,
            32 => TensorMapSwizzle::B32,
            64 => TensorMapSwizzle::B64,
            _ => TensorMapSwizzle::B128,
        };
        expect(
            !swizzled || [32, 64, 128].contains(&bytes),
            "32, 64 or 128 bytes of channels a swizzled load",
            bytes,
        )
        .map(|()| swizzle)
    }

    /// `first` starts at the tensor's first element.
    fn arg(&self, first: Handle) -> TensorArg {
        // SAFETY: `Operands` found these axes, in another order, inside the tensor's buffer.
        unsafe {
            TensorArg::from_raw_parts(
                first,
                Strides::from(&self.strides[..]),
                self.shape[..].into(),
            )
        }
    }

    /// A map whose loads take `rows` of axis 0 by `channels`, at one place of the other axes.
    pub fn tiled(&self, first: Handle, load: Load) -> Result<TensorMapArg<Tiled>> {
        expect((1..=256).contains(&load.rows), "1 to 256 rows a tiled load", load.rows)?;
        let swizzle = self.swizzle(load.channels, load.swizzled)?;
        let tile: Vec<_> = [load.rows]
            .into_iter()
            .chain(vec![1; self.shape.len() - 2])
            .chain([load.channels])
            .collect();
        Ok(TensorMapArg::new(TiledArgs { tile_size: tile[..].into() }, self.arg(first), load.dtype)
            .with_swizzle(swizzle))
    }
}

/// What one load through a map brings to shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub rows: usize,
    pub channels: usize,
    pub swizzled: bool,
    pub dtype: ElemType,
}

/// An image whose loads walk a box of positions, each moved by one tap's offsets.
#[derive(Clone, Debug)]
pub struct Im2colMap {
    image: MappedTensor,
    /// Where the box starts, and how far past the image's end it stops.
    lower: Vec<i32>,
    upper: Vec<i32>,
    steps: Vec<usize>,
    swizzle: TensorMapSwizzle,
    load: Load,
}

impl Im2colMap {
    /// The source of a problem whose last `rank` axes are all that it has. One box serves all phases.
    pub fn source(problem: &Problem, rank: usize, load: Load) -> Result<Self> {
        let mut map = Self::whole(&problem.source, rank, load)?;
        let (corner_limit, offset_limit) = CORNER_AND_OFFSET_LIMITS[rank - 1];
        for (index, axis) in problem.axes[3 - rank..].iter().enumerate() {
            expect(axis.row_step <= 8, "a convolution stride of at most 8", axis.row_step)?;
            let (lower, offsets) = (axis.least_source(), axis.source_spread());
            expect(
                offsets <= offset_limit as usize,
                "taps at most 65,534, 254 or 30 apart in 1D, 2D or 3D",
                offsets,
            )?;
            // From the rows, because a padding after the image need not be the one before it.
            let upper = lower
                .saturating_add_unsigned((axis.rows() - 1) * axis.row_step + 1)
                .saturating_sub_unsigned(axis.source);
            for corner in [lower, upper] {
                let limit =
                    "corners from -32,768 to 32,767, -128 to 127 or -16 to 15 in 1D, 2D or 3D";
                expect((-corner_limit..corner_limit).contains(&corner), limit, corner)?;
            }
            (map.lower[index], map.upper[index], map.steps[index + 1]) =
                (lower as i32, upper as i32, axis.row_step);
        }
        Ok(map)
    }

    /// Every position of an image in turn.
    pub fn whole(layout: &Layout, rank: usize, load: Load) -> Result<Self> {
        let image = MappedTensor::new(layout, rank)?;
        expect((1..=1024).contains(&load.rows), "1 to 1,024 pixels a load", load.rows)?;
        let swizzle = image.swizzle(load.channels, load.swizzled)?;
        Ok(Self {
            image,
            lower: vec![0; rank],
            upper: vec![0; rank],
            steps: vec![1; rank + 2],
            swizzle,
            load,
        })
    }

    pub fn corners(&self) -> [&[i32]; 2] {
        [&self.lower, &self.upper]
    }

    /// From one row to the next, on each spatial axis.
    pub fn steps(&self) -> &[usize] {
        &self.steps[1..=self.lower.len()]
    }

    pub fn arg(&self, first: Handle) -> TensorMapArg<Im2col> {
        let args = Im2colArgs {
            pixel_box_lower_corner: self.lower.clone(),
            pixel_box_upper_corner: self.upper.clone(),
            channels_per_pixel: self.load.channels as u32,
            pixels_per_column: self.load.rows as u32,
        };
        let map = TensorMapArg::new(args, self.image.arg(first), self.load.dtype);
        map.with_elem_stride(Strides::from(&self.steps[..])).with_swizzle(self.swizzle)
    }
}

/// The fewest spatial axes that describe a problem, since a map with fewer has wider limits.
pub fn least_rank(problem: &Problem) -> usize {
    let trivial = |axis: &&GatherAxis| {
        axis.source == 1 && axis.output == 1 && !axis.leaves_source && axis.kernel == 1
    };
    3 - problem.axes[..2].iter().take_while(trivial).count()
}
