//! What the CubeConv tests stand on: f64 references, strategies for shapes and layouts, poisoned
//! buffers, and the choice of device.
//!
//! It depends on no other crate of the workspace, so it cannot share a fault with them.

#[cfg(not(target_family = "wasm"))]
pub mod bench;
pub mod cases;
mod compare;
pub mod coverage;
pub mod devices;
mod dtype;
mod placement;
mod poisoned;
mod process;
pub mod reference;
mod refusal;
mod runner;
mod runtime;
mod values;
mod window;

pub use compare::{Failure, compare};
pub use dtype::Dtype;
pub use ndarray;
pub use placement::{Order, Placement};
pub use poisoned::Poisoned;
pub use process::in_own_process;
pub use refusal::{blank, refusal};
pub use runner::{check_all, check_random};
pub use runtime::{
    RUNTIME_VARIABLE, Runtime, client, describe_device, is_hardware, is_old_mesa, is_processor,
};
pub use values::{Values, eighths, uniform};
pub use window::{Window, per_axis};

/// Evaluates `$body` with the constant `$d` set to `$rank`, which must be one of those listed.
#[macro_export]
macro_rules! with_rank {
    ($rank:expr, $d:ident in [$($value:literal),+] => $body:expr) => {
        match $rank {
            $($value => {
                const $d: usize = $value;
                $body
            })+
            other => panic!("no operation has {other} spatial axes"),
        }
    };
}
