//! The public operations. Each resolves its options to a `Problem`, and shares its methods.

mod adaptive;
mod methods;
mod sliding;
mod unpool;

pub use self::{adaptive::*, sliding::*, unpool::*};
