//! How a max pool records where each maximum came from.

use conv_core::{Error, Operand, Result, tensor::Element};
use cubecl::prelude::ElemType;

/// The type of a max pool's indices.
///
/// As in PyTorch, an index is a row-major position within one (batch, channel) volume, whatever the
/// strides. A window that lies wholly in the padding has index -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexType {
    /// Half the traffic of `I64`, for volumes of up to 2³¹ positions.
    I32,
    /// PyTorch's type.
    I64,
}

impl IndexType {
    /// The element type of a tensor of such indices.
    pub fn dtype(self) -> ElemType {
        match self {
            Self::I32 => i32::TYPE,
            Self::I64 => i64::TYPE,
        }
    }
}

/// Checks that `found` is an index type that can name each of `positions`.
pub(crate) fn expect_index_type(found: ElemType, positions: usize) -> Result<()> {
    if found != i32::TYPE && found != i64::TYPE {
        return Err(Error::UnsupportedType {
            operand: Operand::Indices,
            expected: "i32 or i64",
            found,
        });
    }
    if positions as u64 > 1 << (8 * found.size() - 1) {
        return Err(Error::IndexTypeTooSmall { found, positions });
    }
    Ok(())
}
