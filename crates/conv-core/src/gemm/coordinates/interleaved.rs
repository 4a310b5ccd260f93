//! A matrix axis that counts through channels first, then through a small box of taps or phases.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::internal::unravel;

#[derive(CubeType)]
pub struct Place {
    pub channel: usize,
    /// The first coordinate runs past the box for an index past the last.
    pub position: Sequence<usize>,
}

#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Interleaved {
    pub count: usize,
    /// Empty where the box has one place, so that the index is the channel.
    inner_extents: Sequence<FastDivmod<usize>>,
    #[cube(comptime)]
    width_fastest: bool,
}

impl InterleavedLaunch {
    /// With `width_fastest` it counts through the box's width even before the channels.
    pub fn of(extents: [usize; 3], channels: usize, width_fastest: bool) -> Self {
        let [depth, height, width] = extents;
        if extents == [1; 3] {
            Self::new(channels, SequenceArg::new(), false)
        } else if width_fastest {
            Self::new(depth * height * width * channels, [height, channels, width].into(), true)
        } else {
            Self::always(extents, channels)
        }
    }

    /// With no shortcut, so that one compiled kernel serves every box.
    pub fn always(extents: [usize; 3], channels: usize) -> Self {
        let [depth, height, width] = extents;
        Self::new(depth * height * width * channels, [height, width, channels].into(), false)
    }
}

#[cube]
impl Interleaved {
    pub fn place(&self, index: usize) -> Place {
        let digits = unravel(index, &self.inner_extents);
        let last = comptime![digits.len() - 1];
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            let digit = comptime![axis + usize::from(self.width_fastest && axis == 2)];
            position.push(if comptime![last == 0] { 0usize.runtime() } else { digits[digit] });
        }
        Place { channel: digits[comptime![last - usize::from(self.width_fastest)]], position }
    }
}
