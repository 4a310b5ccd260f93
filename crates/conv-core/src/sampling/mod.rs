//! Reading an image between its pixels, and scattering a gradient back to it. This is no API: any release may change it.

mod atomics;
mod axis;
mod fixed_point;
mod footprint;
mod sums;
mod workspace;

pub use self::{axis::*, fixed_point::*, footprint::*, sums::*, workspace::*};
