//! Every public call of every operation, in 3D, for the tests that must hold for all of them.

mod entries;
mod expected;
mod scene;

use std::ops::Range;

use conv_core::Policy;
use testkit::Window;

pub use self::{
    entries::{Entry, Kind, all},
    scene::{Operands, Scene},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Conv,
    ConvTranspose,
    MaxPool,
    AvgPool,
    LpPool,
    AdaptiveMaxPool,
    AdaptiveAvgPool,
    MaxUnpool,
    Unfold,
    Fold,
    Im2col,
    Col2im,
    /// Ranges of im2col's rows.
    Rows,
    GridSample,
    FlowSample,
    AffineSample,
    AffineGrid,
    Resize,
}

/// The arguments of any operation. Each takes those that it has.
#[derive(Clone, Debug)]
pub struct Args {
    /// The shape of the input, or of the image that columns belong to.
    pub image: [usize; 5],
    pub windows: [Window; 3],
    pub output_padding: [usize; 3],
    pub groups: usize,
    pub ceil_mode: bool,
    pub divisor: Option<usize>,
    pub p: f32,
    /// The spatial axes of an output that is asked for by its size.
    pub size: [usize; 3],
    pub rows: Range<usize>,
    pub policy: Policy,
}

impl Default for Args {
    /// Arguments that every operation accepts.
    fn default() -> Self {
        Self {
            image: [2, 4, 3, 4, 6],
            windows: [Window::new(1, 1, 0), Window::new(2, 2, 0), Window::new(3, 2, 1)],
            output_padding: [0, 0, 1],
            groups: 2,
            ceil_mode: false,
            divisor: None,
            p: 2.0,
            size: [2, 3, 4],
            rows: 2..5,
            policy: Policy::new(),
        }
    }
}

impl Args {
    pub fn spatial(&self) -> [usize; 3] {
        let [_, _, spatial @ ..] = self.image;
        spatial
    }

    pub fn kernel(&self) -> [usize; 3] {
        self.windows.map(|window| window.kernel)
    }
}
