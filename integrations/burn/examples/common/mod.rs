//! What the examples share: volumes on the host, a training loop, and a picture of slices.

mod slices;
mod training;
mod volumes;

pub use self::{
    slices::write_slices,
    training::{Schedule, train},
    volumes::Volumes,
};
