//! Converting a tensor's elements, where a kernel may hold bf16 as its bits.
//!
//! On most processors LLVM rounds to bf16 by a function that libgcc lacks before GCC 13, and the
//! launch then does nothing. So there a bf16 tensor's [`Layout`](super::Layout) says u16, and every
//! conversion between that and a float is a shift. No tensor of integers is ever converted to a float.

use cubecl::{ir::UIntKind, prelude::*};

/// The type of a bf16 tensor in the kernels of a processor.
pub const BF16_BITS: ElemType = ElemType::UInt(UIntKind::U16);

/// What every kernel must use in place of a cast, to or from the type of a tensor's elements.
#[cube]
pub fn convert<From: Numeric, To: Numeric, N: Size>(values: Vector<From, N>) -> Vector<To, N> {
    let (from, to) = (elem_type_of::<From>(), elem_type_of::<To>());
    if comptime![from == BF16_BITS && to.is_float()] {
        let bits = Vector::<u32, N>::cast_from(values) << Vector::new(16u32);
        Vector::cast_from(Vector::<f32, N>::reinterpret(bits))
    } else if comptime![to == BF16_BITS && from.is_float()] {
        let singles = Vector::<f32, N>::cast_from(values);
        let bits = Vector::<u32, N>::reinterpret(singles);
        // To nearest, and of two to the even one. A NaN could carry into an infinity or a zero.
        let odd = (bits >> Vector::new(16u32)) & Vector::new(1u32);
        let rounded = (bits + Vector::new(0x7fffu32) + odd) >> Vector::new(16u32);
        Vector::cast_from(select_many(singles.is_nan(), Vector::new(0x7fc0u32), rounded))
    } else {
        Vector::cast_from(values)
    }
}

/// The same for one value.
#[cube]
pub fn convert_one<From: Numeric, To: Numeric>(value: From) -> To {
    convert::<From, To, Const<1>>(Vector::new(value)).extract(0usize)
}
