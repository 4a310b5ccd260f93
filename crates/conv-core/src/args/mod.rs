//! The arguments of each family of operations, and the shapes that follow from them.

mod conv;
mod getters;
mod pad_mode;
mod per_axis;
mod sample;
mod setters;
mod slide;
mod stream;
mod window;

pub use conv::{ConvArgs, ConvGeometry, ConvTransposeArgs, EitherArgs};
pub use pad_mode::{Border, PadMode, PadModes};
pub use per_axis::{Padding, PerAxis};
pub use sample::{SampleArgs, SampleMode, SamplePadding};
pub use slide::Axis;
pub use stream::Framing;
pub use window::{WindowArgs, WindowGeometry};
