//! What the op crates build their kernels from. This is no API: any release may change it.

mod call;
mod call_methods;
mod cells;
mod checks;
mod conversion;
mod copy;
mod device;
mod dispatch;
mod fill;
pub mod instructions;
mod known;
mod layout;
mod linear_map;
mod queue;
mod ratio;
mod recycling;
mod runs;
mod schedule;
pub mod special;
mod stencil;
mod storage;
pub mod stretch;
mod strided;
mod thread_memory;
mod transfer;
mod transpose;
mod vulkan;
mod window;
mod written;

pub use self::{
    call::*, cells::*, checks::*, conversion::*, copy::*, device::*, dispatch::*, fill::*,
    layout::*, linear_map::*, queue::*, ratio::adaptive_index_bound, recycling::*, runs::*,
    schedule::*, stencil::*, storage::*, strided::*, thread_memory::*, transfer::*, vulkan::*,
    window::*, written::*,
};
pub use crate::{
    args::{Axis, Border, ConvGeometry, EitherArgs, Framing, WindowGeometry},
    launch,
    plan::counted,
};
