//! What the op crates build their kernels from. This is no API: any release may change it.

mod call;
mod cells;
mod checks;
mod device;
mod dispatch;
mod fill;
mod layout;
mod runs;
mod schedule;
mod stencil;
mod storage;
mod strided;
mod window;

pub use self::{
    call::*, cells::*, checks::*, device::*, dispatch::*, fill::*, layout::*, runs::*, schedule::*,
    stencil::*, storage::*, strided::*, window::*,
};
pub use crate::{
    args::{Axis, ConvGeometry, EitherArgs, WindowGeometry},
    launch,
};
