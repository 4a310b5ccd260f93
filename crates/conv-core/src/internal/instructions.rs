//! The processor's instructions that CubeCL lacks, as operations that its LLVM backend lowers.
//!
//! They do nothing on another device, or where this crate's `cpu` feature is off.

use cubecl::prelude::*;

use super::is_processor;

/// Starts to move an element's cache line to the core. The element need not exist.
#[cube]
pub fn prefetch<T: CubePrimitive>(buffer: &[T], index: usize) {
    if is_processor() {
        prefetch_element::<T>(&buffer[index]);
    }
}

#[cube]
#[allow(unused_variables, reason = "some builds have no such instruction")]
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
#[allow(unused_variables, reason = "some builds have no such instruction")]
pub fn flush_subnormals(#[comptime] flushes: bool) {
    intrinsic!(|scope| {
        #[cfg(all(feature = "cpu", target_arch = "x86_64"))]
        if is_processor::expand(scope) {
            // Rust's threads always have the second value of MXCSR.
            let mode = NativeExpand::<u32>::from_lit(scope, if flushes { 0x9fc0 } else { 0x1f80 });
            scope.register(&llvm::SetFloatModeOp::new(scope.ctx_mut(), mode.read_value(scope)));
        }
    })
}

#[cfg(feature = "cpu")]
mod llvm {
    use cubecl_llvm::shared::to_llvm::prelude::*;

    #[cube_op(name = "cubeconv.prefetch")]
    #[result_ty(none)]
    pub struct PrefetchOp {
        pub pointer: Value,
    }

    #[op_interface_impl]
    impl ToLLVMDialect for PrefetchOp {
        fn rewrite(
            &self,
            ctx: &mut Context,
            rewriter: &mut DialectConversionRewriter,
            _: &OperandsInfo,
        ) -> Result<()> {
            // For a read, into every level, of data.
            let hints = [0, 3, 1].map(|hint| insert_i32_const(ctx, rewriter, hint));
            let arguments = [self.pointer(ctx)].into_iter().chain(hints).collect();
            let nothing = VoidType::get(ctx).into();
            let call = call_op(ctx, "llvm.prefetch.p0", nothing, arguments);
            rewriter.insert_op(ctx, &call);
            rewriter.erase_operation(ctx, self.get_operation());
            Ok(())
        }
    }

    #[cube_op(name = "cubeconv.set_float_mode")]
    #[result_ty(none)]
    pub struct SetFloatModeOp {
        pub mode: Value,
    }

    #[op_interface_impl]
    impl ToLLVMDialect for SetFloatModeOp {
        fn rewrite(
            &self,
            ctx: &mut Context,
            rewriter: &mut DialectConversionRewriter,
            _: &OperandsInfo,
        ) -> Result<()> {
            // The mode is loaded from memory, which must lie beyond the red zone.
            let code =
                "leaq -136(%rsp), %rsp; movl $0, (%rsp); ldmxcsr (%rsp); leaq 136(%rsp), %rsp";
            let (nothing, mode) = (VoidType::get(ctx).into(), vec![self.mode(ctx)]);
            let assembly = llvm::InlineAsmOp::new(ctx, nothing, mode, code, "r,~{memory}", true);
            rewriter.insert_op(ctx, &assembly);
            rewriter.erase_operation(ctx, self.get_operation());
            Ok(())
        }
    }
}
