//! The operations in CubeCL's IR, and what each becomes in LLVM's.

use ::cubecl::ir::interfaces::side_effects::{MemoryEffect, MemoryEffectsOp};
use cubecl_llvm::shared::to_llvm::prelude::*;
pub use pliron_llvm::attributes::ShuffleVectorMaskAttr;
use pliron_llvm::llvm_attrs::{LlvmAttrValue, LlvmAttributesAttr};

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
        let code = "leaq -136(%rsp), %rsp; movl $0, (%rsp); ldmxcsr (%rsp); leaq 136(%rsp), %rsp";
        let (nothing, mode) = (VoidType::get(ctx).into(), vec![self.mode(ctx)]);
        let assembly = llvm::InlineAsmOp::new(ctx, nothing, mode, code, "r,~{memory}", true);
        rewriter.insert_op(ctx, &assembly);
        rewriter.erase_operation(ctx, self.get_operation());
        Ok(())
    }
}

#[cube_op(name = "cubeconv.optimise_for_size")]
#[result_ty(none)]
pub struct OptimiseForSizeOp {}

/// This is a later pass than CubeCL's own, in which the kernel has become a function of LLVM's.
#[op_interface_impl]
impl pliron_llvm::ToLLVMDialect for OptimiseForSizeOp {
    fn rewrite(
        &self,
        ctx: &mut Context,
        rewriter: &mut DialectConversionRewriter,
        _: &OperandsInfo,
    ) -> Result<()> {
        let parent = self.get_operation().deref(ctx).get_parent_op(ctx);
        let kernel = parent.and_then(|parent| Operation::get_op::<llvm::FuncOp>(parent, ctx));
        let mut attributes = LlvmAttributesAttr::new();
        attributes.set("optsize", LlvmAttrValue::Unit);
        kernel.expect("a kernel comes before its body").set_attr_llvm_func_attrs(ctx, attributes);
        rewriter.erase_operation(ctx, self.get_operation());
        Ok(())
    }
}

#[cube_op(name = "cubeconv.compare_exchange")]
#[result_ty(same_as = new_word)]
pub struct CompareExchangeOp {
    pub address: Value,
    pub expected: Value,
    pub new_word: Value,
}

#[op_interface_impl]
impl ToLLVMDialect for CompareExchangeOp {
    fn rewrite(
        &self,
        ctx: &mut Context,
        rewriter: &mut DialectConversionRewriter,
        _: &OperandsInfo,
    ) -> Result<()> {
        let (address, pointer) = (self.address(ctx), LlvmPointerType::get(ctx, 0).into());
        let pointer = llvm::IntToPtrOp::new(ctx, address, pointer);
        let pointer = insert(ctx, rewriter, &pointer);
        let (expected, new, relaxed) =
            (self.expected(ctx), self.new_word(ctx), AtomicOrderingAttr::Monotonic);
        let exchange = llvm::AtomicCmpxchgOp::new(
            ctx,
            pointer,
            expected,
            new,
            relaxed.clone(),
            relaxed,
            SyncScopeAttr::System,
        );
        let outcome = insert(ctx, rewriter, &exchange);
        let before = llvm::ExtractValueOp::new(ctx, outcome, vec![0])?;
        let before = insert(ctx, rewriter, &before);
        rewriter.replace_operation_with_values(ctx, self.get_operation(), vec![before]);
        Ok(())
    }
}

#[cube_op(name = "cubeconv.masked_load")]
#[result_ty(same_as = others)]
pub struct MaskedLoadOp {
    pub pointer: Value,
    pub shift: Value,
    pub from: Value,
    pub to: Value,
    pub others: Value,
}

#[op_interface_impl]
impl MemoryEffectsOp for MaskedLoadOp {
    fn memory_effects(&self, ctx: &Context) -> Vec<MemoryEffect> {
        vec![MemoryEffect::Read(self.pointer(ctx))]
    }
}

#[op_interface_impl]
impl ToLLVMDialect for MaskedLoadOp {
    fn rewrite(
        &self,
        ctx: &mut Context,
        rewriter: &mut DialectConversionRewriter,
        _: &OperandsInfo,
    ) -> Result<()> {
        let (others, vector) = (self.others(ctx), self.others(ctx).get_type(ctx));
        let [before, through] =
            [self.from(ctx), self.to(ctx)].map(|count| first_lanes(ctx, rewriter, others, count));
        let mask = llvm::XorOp::new(ctx, before, through);
        let mask = insert(ctx, rewriter, &mask);
        // Unlike CubeCL's own, this address may lie outside its buffer.
        let (shift, (element, _)) =
            (vec![llvm::GepIndex::Value(self.shift(ctx))], parts(ctx, others));
        let pointer = llvm::GetElementPtrOp::new(ctx, self.pointer(ctx), shift, element);
        let pointer = insert(ctx, rewriter, &pointer);
        let name = format!("llvm.masked.load.{}.p0", llvm_mangled_ty(ctx, vector));
        let call = call_op(ctx, &name, vector, vec![pointer, mask, others]);
        let values = insert(ctx, rewriter, &call);
        rewriter.replace_operation_with_values(ctx, self.get_operation(), vec![values]);
        Ok(())
    }
}

#[cube_op(name = "cubeconv.masked_store")]
#[result_ty(none)]
pub struct MaskedStoreOp {
    pub pointer: Value,
    pub count: Value,
    pub values: Value,
}

#[op_interface_impl]
impl MemoryEffectsOp for MaskedStoreOp {
    fn memory_effects(&self, ctx: &Context) -> Vec<MemoryEffect> {
        vec![MemoryEffect::Write(self.pointer(ctx))]
    }
}

#[op_interface_impl]
impl ToLLVMDialect for MaskedStoreOp {
    fn rewrite(
        &self,
        ctx: &mut Context,
        rewriter: &mut DialectConversionRewriter,
        _: &OperandsInfo,
    ) -> Result<()> {
        let (values, count) = (self.values(ctx), self.count(ctx));
        let (nothing, mask) =
            (VoidType::get(ctx).into(), first_lanes(ctx, rewriter, values, count));
        let name = format!("llvm.masked.store.{}.p0", llvm_mangled_ty(ctx, values.get_type(ctx)));
        let call = call_op(ctx, &name, nothing, vec![values, self.pointer(ctx), mask]);
        rewriter.insert_op(ctx, &call);
        rewriter.erase_operation(ctx, self.get_operation());
        Ok(())
    }
}

/// The type of a vector's lanes, and their number.
fn parts(ctx: &Context, vector: Value) -> (TypeHandle, u32) {
    let vector = TypedHandle::<LlvmVectorType>::from_handle(vector.get_type(ctx), ctx);
    let vector = vector.expect("single elements need no mask").deref(ctx);
    (vector.elem_type(), vector.num_elements())
}

/// A mask for the first `count` lanes of a vector.
fn first_lanes(
    ctx: &mut Context,
    rewriter: &mut DialectConversionRewriter,
    vector: Value,
    count: Value,
) -> Value {
    let (_, lanes) = parts(ctx, vector);
    let bit = IntegerType::get(ctx, 1, Signedness::Signless).into();
    let mask = LlvmVectorType::get(ctx, bit, lanes, VectorTypeKind::Fixed).into();
    let width = index_width(ctx);
    let zero = insert_int_const(ctx, rewriter, width, 0);
    let name = format!("llvm.get.active.lane.mask.v{lanes}i1.i{width}");
    let call = call_op(ctx, &name, mask, vec![zero, count]);
    insert(ctx, rewriter, &call)
}

#[cube_op(name = "cubeconv.shuffle")]
#[result_ty(same_as = first)]
pub struct ShuffleOp {
    pub first: Value,
    pub second: Value,
    pub lanes: ShuffleVectorMaskAttr,
}

#[op_interface_impl]
impl ToLLVMDialect for ShuffleOp {
    fn rewrite(
        &self,
        ctx: &mut Context,
        rewriter: &mut DialectConversionRewriter,
        _: &OperandsInfo,
    ) -> Result<()> {
        let lanes = self.lanes(ctx).0.clone();
        let shuffle = llvm::ShuffleVectorOp::new(ctx, self.first(ctx), self.second(ctx), lanes);
        let values = insert(ctx, rewriter, &shuffle);
        rewriter.replace_operation_with_values(ctx, self.get_operation(), vec![values]);
        Ok(())
    }
}

#[cube_op(name = "cubeconv.keep_order")]
#[result_ty(none)]
pub struct KeepOrderOp {}

#[op_interface_impl]
impl ToLLVMDialect for KeepOrderOp {
    fn rewrite(
        &self,
        ctx: &mut Context,
        rewriter: &mut DialectConversionRewriter,
        _: &OperandsInfo,
    ) -> Result<()> {
        let nothing = VoidType::get(ctx).into();
        // The scheduler moves nothing across a change of the stack pointer, and arithmetic across all else.
        let assembly = llvm::InlineAsmOp::new(ctx, nothing, vec![], "", "~{rsp}", true);
        rewriter.insert_op(ctx, &assembly);
        rewriter.erase_operation(ctx, self.get_operation());
        Ok(())
    }
}
