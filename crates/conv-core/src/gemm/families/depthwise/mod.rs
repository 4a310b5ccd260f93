//! The kernels for groups of very few channels, where there is no matrix to multiply.
//!
//! A unit's vectors run across groups. It owns a strip of neighbouring rows along one axis, and
//! loads the segment of the source that their windows cover once for several taps. The kernels are
//! bound by their multiply-adds for large windows, and by memory for small ones.

pub mod gather;
pub mod reduction;
pub mod strip;
