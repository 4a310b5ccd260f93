//! The processor's instructions that CubeCL lacks, as operations that its LLVM backend lowers.
//!
//! Another device has none of them, and nor has a build in which this crate's `cpu` feature is off.
#![allow(unused_variables, reason = "some builds lack some of the instructions")]

#[cfg(feature = "cpu")]
mod llvm;

use cubecl::prelude::*;

use super::{
    is_processor,
    known::{has_lane, known},
};

#[cube]
fn has_instructions() -> comptime_type!(bool) {
    let is_processor = is_processor();
    comptime![cfg!(feature = "cpu") && is_processor]
}

/// Starts to move an element's cache line to the core. The element need not exist.
#[cube]
pub fn prefetch<T: CubePrimitive>(buffer: &[T], index: usize) {
    if has_instructions() {
        prefetch_element::<T>(&buffer[index]);
    }
}

#[cube]
fn prefetch_element<T: CubePrimitive>(element: &T) {
    intrinsic!(|scope| {
        #[cfg(feature = "cpu")]
        scope.register(&llvm::PrefetchOp::new(scope.ctx_mut(), element.value(scope)));
    })
}

/// Makes this thread read and write subnormal values as zero, or treat them as usual again.
///
/// An x86 core can take a hundred times as long over them.
#[cube]
pub fn flush_subnormals(#[comptime] flushes: bool) {
    intrinsic!(|scope| {
        #[cfg(all(feature = "cpu", target_arch = "x86_64"))]
        if has_instructions::expand(scope) {
            // Rust's threads always have the second value of MXCSR.
            let mode = NativeExpand::<u32>::from_lit(scope, if flushes { 0x9fc0 } else { 0x1f80 });
            scope.register(&llvm::SetFloatModeOp::new(scope.ctx_mut(), mode.read_value(scope)));
        }
    })
}

/// For a kernel that has its own vectors and unrolling. LLVM would add more to each loop that only
/// finds offsets, and take much of its time over that.
#[cube]
pub fn keep_loops_as_written() {
    intrinsic!(|scope| {
        #[cfg(feature = "cpu")]
        if has_instructions::expand(scope) {
            scope.register(&llvm::OptimiseForSizeOp::new(scope.ctx_mut()));
        }
    })
}

/// Keeps instructions from moving across this point, on x86-64.
///
/// LLVM would load the operands of several unrolled steps first, and spill accumulators to hold them.
/// It also makes no vectors of a loop that has this point in it.
#[cube]
pub fn keep_order() {
    intrinsic!(|scope| {
        #[cfg(all(feature = "cpu", target_arch = "x86_64"))]
        if has_instructions::expand(scope) {
            scope.register(&llvm::KeepOrderOp::new(scope.ctx_mut()));
        }
    })
}

/// Replaces the word at an address of the host's if it holds `expected`, and returns what it held.
#[cube]
pub fn compare_exchange(address: u64, expected: u64, new: u64) -> u64 {
    intrinsic!(|scope| {
        #[cfg(feature = "cpu")]
        {
            let [address, expected, new] =
                [address, expected, new].map(|word| word.read_value(scope));
            let exchange = llvm::CompareExchangeOp::new(scope.ctx_mut(), address, expected, new);
            scope.register_with_result(&exchange).into()
        }
        #[cfg(not(feature = "cpu"))]
        unreachable!("there is no such instruction")
    })
}

/// Whether `load` and `store` can move `R` elements that are `step` apart.
///
/// LLVM would join single accesses too, but slowly, and on some hosts only into half a register.
#[cube]
pub fn moves_at_once<R: Size>(step: usize) -> comptime_type!(bool) {
    let (step, lanes, is_native) = (known(step), R::value(), has_instructions());
    comptime![step == Some(1) && lanes > 1 && is_native]
}

/// `count` neighbours at any alignment, and then zeros.
#[cube]
pub fn load<T: CubePrimitive, E: Numeric, R: Size>(first: &T, count: usize) -> Vector<E, R> {
    let (lanes, zeros) = (R::value(), Vector::<E, R>::zero());
    // Without masks in the hardware, a mask costs a branch for each lane.
    if has_lane(comptime![lanes - 1], count) {
        masked_load::<T, E, R>(first, 0, 0, lanes.runtime(), zeros)
    } else {
        masked_load::<T, E, R>(first, 0, 0, count, zeros)
    }
}

/// The neighbours from `first` elements after `start` on, where that may have wrapped below zero.
/// Those that are not among the `length` from `start` on are taken from `others`.
#[cube]
pub fn load_within<T: CubePrimitive, E: Numeric, R: Size>(
    start: &T,
    first: usize,
    length: usize,
    others: Vector<E, R>,
) -> Vector<E, R> {
    if (first < length) & (length - first >= R::value()) {
        masked_load::<T, E, R>(start, first, 0, R::value().runtime(), others)
    } else {
        let before = isize::cast_from(0 - first);
        let (none, end) = (isize::cast_from(0usize), before + isize::cast_from(length));
        let (from, to) = (usize::cast_from(max(before, none)), usize::cast_from(max(end, none)));
        masked_load::<T, E, R>(start, first, from, to, others)
    }
}

/// The lanes `from..to` of the vector that lies `shift` elements after `start`.
#[cube]
fn masked_load<T: CubePrimitive, E: Numeric, R: Size>(
    start: &T,
    shift: usize,
    from: usize,
    to: usize,
    others: Vector<E, R>,
) -> Vector<E, R> {
    intrinsic!(|scope| {
        #[cfg(feature = "cpu")]
        {
            let [shift, from, to] = [shift, from, to].map(|number| number.read_value(scope));
            let (start, others) = (start.value(scope), others.read_value(scope));
            let load = llvm::MaskedLoadOp::new(scope.ctx_mut(), start, shift, from, to, others);
            scope.register_with_result(&load).into()
        }
        #[cfg(not(feature = "cpu"))]
        unreachable!("no vector moves at once")
    })
}

/// Stores the first `count` lanes as neighbours, at any alignment.
#[cube]
pub fn store<T: CubePrimitive, E: Numeric, R: Size>(
    first: &mut T,
    count: usize,
    values: Vector<E, R>,
) {
    let lanes = R::value();
    if has_lane(comptime![lanes - 1], count) {
        masked_store::<T, E, R>(first, lanes.runtime(), values);
    } else {
        masked_store::<T, E, R>(first, count, values);
    }
}

#[cube]
fn masked_store<T: CubePrimitive, E: Numeric, R: Size>(
    first: &mut T,
    count: usize,
    values: Vector<E, R>,
) {
    intrinsic!(|scope| {
        #[cfg(feature = "cpu")]
        {
            let (count, values) = (count.read_value(scope), values.read_value(scope));
            let first = first.value(scope);
            scope.register(&llvm::MaskedStoreOp::new(scope.ctx_mut(), first, count, values));
        }
    })
}

/// The lanes with these numbers, where those of `second` are counted after those of `first`.
#[cube]
#[allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]
pub fn shuffle<E: Numeric, R: Size>(
    first: Vector<E, R>,
    second: Vector<E, R>,
    #[comptime] lanes: Vec<usize>,
) -> Vector<E, R> {
    let (width, is_native) = (R::value(), has_instructions());
    if comptime![is_native && width > 1] {
        native_shuffle::<E, R>(first, second, lanes)
    } else {
        let mut values = Vector::<E, R>::empty();
        #[unroll]
        for lane in 0..width {
            let from = if comptime![lanes[lane] < width] { first } else { second };
            values.insert(lane, from.extract(comptime![lanes[lane] % width]));
        }
        values
    }
}

#[cube]
fn native_shuffle<E: Numeric, R: Size>(
    first: Vector<E, R>,
    second: Vector<E, R>,
    #[comptime] lanes: Vec<usize>,
) -> Vector<E, R> {
    intrinsic!(|scope| {
        #[cfg(feature = "cpu")]
        {
            let (first, second) = (first.read_value(scope), second.read_value(scope));
            let lanes =
                llvm::ShuffleVectorMaskAttr(lanes.iter().map(|&lane| lane as i32).collect());
            let shuffle = llvm::ShuffleOp::new(scope.ctx_mut(), first, second, lanes);
            scope.register_with_result(&shuffle).into()
        }
        #[cfg(not(feature = "cpu"))]
        unreachable!("there is no such instruction")
    })
}
