//! A tensor bound as 32-bit words.

use conv_core::internal::{Bindings, Cell, Layout, Offsets, OffsetsLaunch};
use cubecl::prelude::*;

/// Offsets count the tensor's own elements, which are words or bytes.
///
/// A kernel that only reads takes plain words, because a browser refuses atomics that nothing writes.
#[derive(CubeType, CubeLaunch)]
pub struct Words<W: CubePrimitive> {
    pub words: Box<[W]>,
    pub offsets: Offsets,
}

impl<W: CubePrimitive> WordsLaunch<W> {
    pub fn of(on: &Bindings, layout: &Layout) -> Self {
        // A device without bytes rounds every buffer up to a whole word.
        let words = (layout.index_bound() * layout.dtype.size()).div_ceil(4);
        Self::new(on.buffer(layout, words), OffsetsLaunch::of(layout))
    }
}

#[cube]
impl<W: CubePrimitive> Words<W> {
    pub fn offset(&self, cell: &Cell) -> usize {
        self.offsets.channel(cell.batch, cell.channel) + self.offsets.spatial(&cell.position)
    }
}

#[cube]
pub fn byte(words: &Words<u32>, offset: usize) -> u32 {
    (words.words[offset / 4] >> bit_of(offset)) & 0xff
}

/// Other units may be setting the word's other bytes, so each step leaves those alone.
#[cube]
pub fn set_byte(words: &Words<Atomic<u32>>, offset: usize, value: u32) {
    let (word, bit) = (&words.words[offset / 4], bit_of(offset));
    word.fetch_and(!(0xffu32 << bit));
    word.fetch_or((value & 0xff) << bit);
}

/// Sets the four bytes from `offset`, a multiple of 4, with one store.
#[cube]
pub fn set_word(
    words: &Words<Atomic<u32>>,
    offset: usize,
    bytes: &Sequence<u32>,
    #[comptime] first: usize,
) {
    let mut word = 0u32;
    #[unroll]
    for byte in 0..4usize {
        word |= (bytes[comptime![first + byte]] & 0xff) << comptime![8 * byte as u32];
    }
    words.words[offset / 4].store(word);
}

#[cube]
fn bit_of(offset: usize) -> u32 {
    u32::cast_from(offset % 4) * 8
}
