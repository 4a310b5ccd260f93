//! What the op crates build their kernels from. This is no API: any release may change it.

mod cells;
mod checks;
mod choice;
mod device;
mod layout;
mod operands;
mod runs;
mod storage;
mod strided;
mod window;

pub use cells::*;
pub use checks::*;
pub use choice::*;
pub use device::*;
pub use layout::*;
pub use operands::*;
pub use runs::*;
pub use storage::*;
pub use strided::*;
pub use window::*;

pub use crate::{
    args::{Axis, ConvGeometry, EitherArgs, WindowGeometry},
    launch,
};
