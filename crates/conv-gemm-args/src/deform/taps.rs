//! From one tap of one output position to the input pixels that it reads. Every kernel starts here.

use conv_core::{
    Result,
    internal::{
        Axis, BATCH, Bindings, CHANNEL, CellGrid, Cells, Device, Dispatch, Layout, Strided,
        dividing_width, unravel,
    },
    sampling::{Footprint, Place},
};
use cubecl::{prelude::*, std::FastDivmod};

use super::blocks::Block;

/// All that decides where the taps lie.
#[derive(Clone, Copy)]
pub struct Deformation {
    pub axes: [Axis; 3],
    pub rank: usize,
    /// The input's channels, and the offset groups that share them out.
    pub channels: usize,
    pub groups: usize,
    pub offset: Layout,
    pub mask: Option<Layout>,
}

impl Deformation {
    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    pub fn group_channels(&self) -> usize {
        self.channels / self.groups
    }

    /// The longest run of channels that stays within an offset group.
    pub fn run(&self, device: &Device, dtype: ElemType) -> usize {
        dividing_width(self.group_channels(), device.widest_run(dtype))
    }

    /// A block's taps, with a site for each of so many `shares` of the channels.
    pub fn sites(&self, block: &Block, shares: usize) -> SiteGrid {
        let (offset, mask) = (block.of(self.offset), self.mask.map(|mask| block.of(mask)));
        let mut shape = offset.shape;
        shape[CHANNEL] = self.taps().saturating_mul(shares);
        SiteGrid {
            deformation: Self { offset, mask, ..*self },
            first: block.positions.clone().map(|range| range.start),
            cells: CellGrid::new(shape, CHANNEL),
            shares,
        }
    }
}

#[derive(Clone, Copy)]
pub struct SiteGrid {
    deformation: Deformation,
    /// The block's first position in the output.
    first: [usize; 3],
    cells: CellGrid,
    shares: usize,
}

impl SiteGrid {
    pub fn count(&self) -> usize {
        self.cells.count()
    }

    pub fn images(&self) -> usize {
        self.deformation.offset.shape[BATCH]
    }

    /// A launch of so many units, which also read or write these tensors.
    pub fn dispatch<'a>(
        &'a self,
        device: &Device,
        units: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
    ) -> Result<Dispatch> {
        let Deformation { axes, offset, mask, .. } = &self.deformation;
        let index_bound = axes.iter().map(Axis::index_bound).fold(self.count(), usize::max);
        Dispatch::flat(device, units, tensors.into_iter().chain([offset]).chain(mask), index_bound)
    }

    /// The types of the images, the offset and the mask.
    pub fn types(&self, images: ElemType) -> [ElemType; 3] {
        let Deformation { offset, mask, .. } = self.deformation;
        [images, offset.dtype, mask.unwrap_or(offset).dtype]
    }

    pub fn arg<O: Numeric, M: Numeric>(&self, on: &Bindings) -> SitesLaunch<O, M> {
        let deformation = &self.deformation;
        let window = |(axis, first): (Axis, usize)| {
            let Axis { input, kernel, stride, dilation, before, .. } = axis;
            WindowLaunch::new(input, kernel, stride, dilation, before, first)
        };
        let [_, height, width] = deformation.axes.map(|axis| axis.kernel);
        SitesLaunch::new(
            self.cells.arg(),
            [height, width, self.shares].into(),
            deformation.axes.into_iter().zip(self.first).map(window).collect(),
            deformation.taps(),
            deformation.group_channels(),
            on.bind(&deformation.offset),
            deformation.mask.map(|mask| on.bind(&mask)).into(),
            deformation.rank,
        )
    }
}

/// How the kernel slides along one axis.
#[derive(CubeType, CubeLaunch)]
struct Window {
    input: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    first: usize,
}

/// A [`SiteGrid`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Sites<O: Numeric, M: Numeric> {
    pub cells: Cells,
    /// A cell's channel counts the taps of each axis, and then the shares.
    inner_extents: Sequence<FastDivmod<usize>>,
    windows: Sequence<Window>,
    taps: usize,
    pub group_channels: usize,
    offset: Strided<O, Const<1>>,
    mask: ComptimeOption<Strided<M, Const<1>>>,
    #[cube(comptime)]
    pub rank: usize,
}

/// One tap of one of a block's positions, and one share of the channels.
#[derive(CubeType)]
pub struct Site {
    pub batch: usize,
    pub position: Sequence<usize>,
    pub share: usize,
    /// Where it lies among the patches.
    pub pixel: Sequence<usize>,
    tap: usize,
    /// Where it lies in the input before its offset moves it.
    origin: Sequence<isize>,
}

#[cube]
impl<O: Numeric, M: Numeric> Sites<O, M> {
    /// This unit's site. A unit past the last one ends here.
    pub fn claim(&self) -> Site {
        let cell = self.cells.claim();
        self.site(cell.batch, cell.channel, cell.position)
    }

    pub fn site(&self, batch: usize, channel: usize, position: Sequence<usize>) -> Site {
        let digits = unravel(channel, &self.inner_extents);
        let (mut pixel, mut origin) = (Sequence::<usize>::new(), Sequence::<isize>::new());
        let mut tap = 0usize;
        #[unroll]
        for axis in 0..3usize {
            let window = self.windows.index(axis);
            let start = (window.first + position[axis]) * window.stride;
            let padded = isize::cast_from(start + digits[axis] * window.dilation);
            origin.push(padded - isize::cast_from(window.before));
            pixel.push(position[axis] * window.kernel + digits[axis]);
            tap = tap * window.kernel + digits[axis];
        }
        Site { batch, position, share: digits[3usize], pixel, tap, origin }
    }

    /// The mask's channel for a site's tap in an offset group.
    pub fn mask_channel(&self, site: &Site, group: usize) -> usize {
        group * self.taps + site.tap
    }

    /// The offset's channel for a footprint's axis, which counts from the last.
    pub fn offset_channel(&self, site: &Site, group: usize, #[comptime] axis: usize) -> usize {
        self.mask_channel(site, group) * self.rank + comptime![self.rank - 1 - axis]
    }

    pub fn footprint(&self, site: &Site, group: usize) -> Footprint {
        let mut places = Sequence::new();
        #[unroll]
        for axis in 0..self.rank {
            let channel = self.offset_channel(site, group, axis);
            let shift = self.offset.element::<f32>(site.within(&self.offset, channel));
            let spatial = comptime![2 - axis];
            let size = self.windows.index(spatial).input;
            places.push(Place::displaced(site.origin[spatial], shift, size));
        }
        Footprint::around(places)
    }

    pub fn mask(&self, site: &Site, group: usize) -> f32 {
        #[comptime]
        match &self.mask {
            ComptimeOption::Some(mask) => {
                mask.element::<f32>(site.within(mask, self.mask_channel(site, group)))
            }
            ComptimeOption::None => 1.0f32.runtime(),
        }
    }
}

#[cube]
impl Site {
    /// Its offset in a tensor that has the block's positions.
    pub fn within<E: Numeric>(&self, tensor: &Strided<E, Const<1>>, channel: usize) -> usize {
        tensor.channel_offset(self.batch, channel) + tensor.spatial_offset(&self.position)
    }

    /// The offset of its first channel among the patches, which are channels-last.
    pub fn among<E: Numeric, N: Size>(&self, patches: &Strided<E, N>) -> usize {
        patches.channel_offset(self.batch, 0) + patches.spatial_offset(&self.pixel)
    }
}
