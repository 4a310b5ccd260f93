//! A thread's large arrays.

use cubecl::{
    frontend::slice::from_raw_parts,
    ir::{attributes::ZeroAttr, types::ArrayType},
    prelude::*,
};

use crate::internal::{
    instructions::{moves_at_once, store},
    is_processor,
};

/// An array whose elements are written before they are read.
///
/// `Array::new` fills its array with zeros. LLVM makes that a store for each element, and then takes
/// longer over those than over the rest of a kernel.
#[cube]
pub fn uninitialised<T: CubePrimitive>(#[comptime] length: usize) -> Array<T> {
    intrinsic!(|scope| {
        let array = ArrayType::get(scope.ctx(), T::__expand_as_type(scope), length);
        let zeros = (!is_processor::expand(scope)).then(|| ZeroAttr::new(array).into());
        let (start, length) = (0usize.into_expand(scope), length.into_expand(scope));
        from_raw_parts::<T>(scope, scope.create_local_mut(array, zeros), start, length)
            .expand
            .into()
    })
}

/// Writes a vector's lanes as the elements from `first` on.
#[cube]
pub fn write_lanes<E: Numeric, V: Size>(
    array: &mut Array<E>,
    #[comptime] first: usize,
    values: Vector<E, V>,
) {
    if moves_at_once::<V>(1) {
        store::<E, E, V>(&mut array[first], V::value().runtime(), values);
    } else {
        #[unroll]
        for lane in 0..V::value() {
            array[comptime![first + lane]] = values.extract(lane);
        }
    }
}
