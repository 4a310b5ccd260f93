//! Every op crate's tests in one binary, which `test-gpu` runs and `bundle` ships.

mod across;
mod arbitrary;
mod catalogue;
mod compilation;
mod concurrency;
#[path = "../../../crates/conv-gemm-args/tests/suite/main.rs"]
mod conv_gemm_args;
#[path = "../../../crates/conv-transpose/tests/suite/main.rs"]
mod conv_transpose;
mod cores;
mod drivers;
#[path = "../../../crates/grid-sample/tests/suite/main.rs"]
mod grid_sample;
#[path = "../../../crates/im2col/tests/suite/main.rs"]
mod im2col;
mod malformed;
mod memory;
mod options;
mod packing;
#[path = "../../../crates/pool3d/tests/suite/main.rs"]
mod pool3d;
mod sizes;
mod streaming;
mod unwritten;
