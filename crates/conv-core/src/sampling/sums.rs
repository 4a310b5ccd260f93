//! The sums that the input gradient is scattered into, with whichever atomics the device has.

use cubecl::{features::AtomicUsage, ir::UIntKind, prelude::*};

use super::{
    Footprint,
    atomics::add_f32,
    fixed_point::{Exponents, Scales, add_to_pair, add_to_word},
};
use crate::{
    internal::{Bindings, Device, Layout, Strided},
    tensor::Element,
};

/// The form of one sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// An f32, whose last bits depend on the order of its terms.
    Float,
    /// Fixed point in one 64-bit word.
    Word,
    /// The same bits in two 32-bit words, which every device can add to.
    Pair,
}

impl Format {
    pub fn choose(device: &DeviceProperties, deterministic: bool) -> Self {
        let adds = |dtype| device.atomic_type_usage(Type::atomic(dtype)).contains(AtomicUsage::Add);
        if !deterministic && adds(f32::TYPE) {
            Self::Float
        } else if adds(ElemType::UInt(UIntKind::U64)) {
            Self::Word
        } else {
            Self::Pair
        }
    }

    /// The 32-bit words in a sum.
    pub fn words(self) -> usize {
        if self == Self::Float { 1 } else { 2 }
    }
}

/// A sum for each element of an input gradient.
#[derive(Clone, Copy)]
pub struct SumsLayout {
    pub format: Format,
    /// Its strides count 32-bit words.
    pub words: Layout,
    /// Present for fixed point.
    pub exponents: Option<Exponents>,
}

impl SumsLayout {
    /// A tensor of f32 as its own sums.
    pub fn of_floats(words: Layout) -> Self {
        Self { format: Format::Float, words, exponents: None }
    }

    /// For a kernel that adds to them.
    pub fn atomic_arg(&self, on: &Bindings, device: &Device) -> SumsLaunch {
        let (buffer, Layout { start, strides, .. }) =
            (on.buffer(&self.words, self.words.index_bound()), self.words);
        let words = match self.format {
            Format::Float => WordsArgs::Float(buffer),
            Format::Word => WordsArgs::Word(buffer),
            Format::Pair => WordsArgs::Pair(buffer),
        };
        let strides = strides.map(|stride| stride / self.format.words());
        SumsLaunch::new(
            words,
            start,
            strides.into(),
            self.scales(on),
            device.has_inline_ptx,
            device.quirks.atomics_end_loops,
        )
    }

    /// For a kernel that clears or reads them, with `N` the words in a sum.
    pub fn plain_arg<N: Size>(&self, on: &Bindings) -> TotalsLaunch<N> {
        TotalsLaunch::new(on.bind(&self.words), self.scales(on))
    }

    fn scales(&self, on: &Bindings) -> ComptimeOptionArgs<Scales> {
        self.exponents.map(|exponents| exponents.arg(on)).into()
    }
}

#[derive(CubeType, CubeLaunch)]
pub enum Words {
    Float(Box<[Atomic<f32>]>),
    Word(Box<[Atomic<u64>]>),
    Pair(Box<[Atomic<u32>]>),
}

#[derive(CubeType, CubeLaunch)]
pub struct Sums {
    words: Words,
    start: usize,
    strides: Sequence<usize>,
    scales: ComptimeOption<Scales>,
    #[cube(comptime)]
    inline_ptx: bool,
    /// Whether no loop may go on after an addition, which Mesa 22 would cut short.
    #[cube(comptime)]
    forbids_loops: bool,
}

#[cube]
impl Sums {
    /// Adds a channel's gradient at one point to the pixels around it.
    pub fn scatter(&self, footprint: &Footprint, batch: usize, channel: usize, gradient: f32) {
        let scaled = self.scaled(gradient, batch, channel);
        let unrolled = comptime![footprint.unrolled || self.forbids_loops];
        #[unroll(unrolled)]
        for layer in 0..footprint.layers {
            for corner in footprint.corners(layer) {
                if corner.inside {
                    self.add(batch, channel, &corner.position, corner.weight * scaled);
                }
            }
        }
    }

    /// A channel's gradient in the units of its sums.
    fn scaled(&self, gradient: f32, batch: usize, channel: usize) -> f32 {
        #[comptime]
        match &self.scales {
            ComptimeOption::Some(scales) => scales.in_steps(gradient, batch, channel),
            ComptimeOption::None => gradient,
        }
    }

    fn add(&self, batch: usize, channel: usize, position: &Sequence<usize>, term: f32) {
        let mut pixel = 0usize;
        #[unroll]
        for axis in 0..3usize {
            pixel += position[axis] * self.strides[comptime![axis + 2]];
        }
        let index = self.start + batch * self.strides[0] + channel * self.strides[1] + pixel;
        match &self.words {
            Words::Float(sums) => add_f32(&sums[index], term, self.inline_ptx),
            Words::Word(sums) => add_to_word(&sums[index], term, self.inline_ptx),
            Words::Pair(words) => add_to_pair(&words[2 * index], &words[2 * index + 1], term),
        }
    }
}

/// Adds to sums that no other unit touches.
#[cube]
pub fn add_in_place<R: Size>(
    sums: &mut Strided<f32, R>,
    offset: usize,
    weight: f32,
    gradient: Vector<f32, R>,
) {
    let sum = fma(Vector::new(weight), gradient, sums.load(offset));
    sums.write::<f32, R>(offset, 0, sum);
}

/// The sums while no unit adds to them.
#[derive(CubeType, CubeLaunch)]
pub struct Totals<N: Size> {
    pub words: Strided<u32, N>,
    scales: ComptimeOption<Scales>,
}

#[cube]
impl<N: Size> Totals<N> {
    pub fn scale(&self, batch: usize, channel: usize) -> f32 {
        #[comptime]
        match &self.scales {
            ComptimeOption::Some(scales) => scales.scale(batch, channel),
            ComptimeOption::None => 1.0f32.runtime(),
        }
    }

    /// The value of the sum at `offset`, given its channel's scale.
    pub fn value(&self, offset: usize, scale: f32) -> f32 {
        let words = self.words.load(offset);
        #[comptime]
        match &self.scales {
            ComptimeOption::Some(scales) => {
                scales.value(words.extract(0usize), words.extract(1usize), scale)
            }
            ComptimeOption::None => f32::reinterpret(words.extract(0usize)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_without_float_or_wide_atomics_sums_in_pairs() {
        let mut device = testkit::client().properties().clone();
        device.features.types.atomic.clear();
        assert_eq!(Format::choose(&device, false), Format::Pair);
        device.register_atomic_type_usage(Type::atomic(f32::TYPE), AtomicUsage::Add);
        assert_eq!(Format::choose(&device, false), Format::Float);
        assert_eq!(Format::choose(&device, true), Format::Pair);
    }
}
