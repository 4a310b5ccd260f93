//! A tensor bound as atomic 32-bit words.

use conv_core::internal::{Bindings, Cell, Layout, Offsets, OffsetsLaunch};
use cubecl::prelude::*;

/// Offsets count the tensor's own elements, which are words or bytes.
#[derive(CubeType, CubeLaunch)]
pub struct Words {
    pub words: Box<[Atomic<u32>]>,
    pub offsets: Offsets,
}

impl WordsLaunch {
    pub fn of(on: &Bindings, layout: &Layout) -> Self {
        // A device without bytes rounds every buffer up to a whole word.
        let words = (layout.reach() * layout.dtype.size()).div_ceil(4);
        Self::new(on.buffer(layout, words), OffsetsLaunch::of(layout))
    }
}

#[cube]
impl Words {
    pub fn offset(&self, cell: &Cell) -> usize {
        self.offsets.channel(cell.batch, cell.channel) + self.offsets.spatial(&cell.position)
    }

    pub fn byte(&self, offset: usize) -> u32 {
        (self.words[offset / 4].load() >> bit_of(offset)) & 0xff
    }

    /// Other units may be setting the word's other bytes, so each step leaves those alone.
    pub fn set_byte(&self, offset: usize, value: u32) {
        let (word, bit) = (&self.words[offset / 4], bit_of(offset));
        word.fetch_and(!(0xffu32 << bit));
        word.fetch_or((value & 0xff) << bit);
    }

    /// Sets the four bytes from `offset`, a multiple of 4, with one store.
    pub fn set_word(&self, offset: usize, bytes: &Sequence<u32>, #[comptime] first: usize) {
        let mut word = 0u32;
        #[unroll]
        for byte in 0..4usize {
            word |= (bytes[comptime![first + byte]] & 0xff) << comptime![8 * byte as u32];
        }
        self.words[offset / 4].store(word);
    }
}

#[cube]
fn bit_of(offset: usize) -> u32 {
    u32::cast_from(offset % 4) * 8
}
