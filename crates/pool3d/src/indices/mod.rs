//! How a max pool records where each maximum came from.

mod tensor;
mod words;

use conv_core::{
    Error, Operand, Result,
    internal::{Bindings, Device, Layout},
    tensor::Element,
};
use cubecl::prelude::{ElemType, Numeric, Size};

pub(crate) use self::{
    tensor::{Indices, IndicesLaunch, Use},
    words::{Words, WordsLaunch},
};

/// The type of a max pool's indices. They have the shape of its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexType {
    /// A `u8`: the row-major number of the winning tap in its window, or 255 if the window lies
    /// wholly in the padding. It is the cheapest for training, and serves up to 255 taps.
    ///
    /// Only the pool that wrote such indices can read them. It works on devices without bytes too.
    Offset,
    /// As [`Self::I64`] with half the traffic, for volumes of up to 2³¹ positions.
    I32,
    /// PyTorch's: the row-major position in one (batch, channel) volume, whatever the strides, or
    /// -1 if the window lies wholly in the padding.
    I64,
}

impl IndexType {
    /// The element type of a tensor of such indices.
    pub fn dtype(self) -> ElemType {
        match self {
            Self::Offset => u8::TYPE,
            Self::I32 => i32::TYPE,
            Self::I64 => i64::TYPE,
        }
    }

    pub(crate) fn smallest(positions: usize, taps: usize) -> Self {
        let serves = |kind: &Self| expect_index_type(kind.dtype(), positions, Some(taps)).is_ok();
        [Self::Offset, Self::I32].into_iter().find(serves).unwrap_or(Self::I64)
    }
}

/// Checks that `found` can name each of `positions`, or each of `taps` if there is a window.
pub(crate) fn expect_index_type(
    found: ElemType,
    positions: usize,
    taps: Option<usize>,
) -> Result<()> {
    let (positions, most) = match taps {
        Some(taps) if found == u8::TYPE => (taps, u8::MAX.into()),
        _ if found == i32::TYPE || found == i64::TYPE => {
            (positions, 1u64 << (8 * found.size() - 1))
        }
        _ => {
            let expected = if taps.is_some() { "u8, i32 or i64" } else { "i32 or i64" };
            return Err(Error::UnsupportedType { operand: Operand::Indices, expected, found });
        }
    };
    if positions as u64 > most {
        return Err(Error::IndexTypeTooSmall { found, positions });
    }
    Ok(())
}

/// A checked tensor of indices, if the call has one, and how kernels reach it.
#[derive(Clone, Copy)]
pub(crate) struct IndexAccess {
    pub layout: Option<Layout>,
    /// Whether they are bytes that the device can only reach as parts of words.
    in_words: bool,
    /// The type in which a kernel holds an index.
    pub held: ElemType,
}

impl IndexAccess {
    pub fn new(device: &Device, layout: Option<Layout>, positions: usize) -> Self {
        let holds = |dtype| layout.is_some_and(|layout| layout.dtype == dtype);
        let in_words = holds(u8::TYPE) && !device.has_type(u8::TYPE);
        let wide = holds(i64::TYPE) && positions > i32::MAX as usize;
        Self { layout, in_words, held: if wide { i64::TYPE } else { i32::TYPE } }
    }

    pub fn are_offsets(&self) -> bool {
        self.layout.is_some_and(|layout| layout.dtype == u8::TYPE)
    }

    /// The element type of the buffer that a kernel binds.
    pub fn stored(&self) -> ElemType {
        self.layout.filter(|_| !self.in_words).map_or(i32::TYPE, |layout| layout.dtype)
    }

    pub fn bind<I: Numeric, N: Size>(&self, on: &Bindings, used_to: Use) -> IndicesLaunch<I, N> {
        IndicesLaunch::of(on, self.layout, self.in_words, used_to)
    }
}
