//! Tensors that are computed only when something needs them in memory.
//!
//! Elementwise operations and views build an expression. A convolution or a reduction that reads it
//! then computes all of it in one kernel, which reads each operand in whatever layout that has.

mod function;
mod kernel;
mod loops;
mod nest;
mod reduce;
mod value;
mod view;

pub use self::{
    function::{Function, Reduction},
    value::{Holder, Memory, Token, Value},
};
