//! Problems for the operators that have one image, a window and no weight.

use proptest::prelude::*;

use crate::{Order, Placement, Window};

/// The shapes and placements that a test may draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layouts {
    /// Anything.
    Any,
    /// Channels-last, with an even number of channels.
    VectorChannels,
    /// Channels-first, with an even width.
    VectorWidth,
}

impl Layouts {
    /// Those in which the streaming variant of this name finds its vectors.
    pub fn suiting(variant: &str) -> Self {
        match variant {
            "vector-channels" => Self::VectorChannels,
            "vector-width" => Self::VectorWidth,
            _ => Self::Any,
        }
    }

    /// A shape of `[N, C, *size]`.
    pub fn shape(self, rank: usize) -> impl Strategy<Value = Vec<usize>> + Clone {
        let channels = prop::sample::select(vec![1usize, 2, 3, 4, 5, 8, 12, 17]);
        let size = prop::collection::vec(1..=[20usize, 9, 6][rank - 1], rank);
        (1..=2usize, channels, size).prop_map(move |(batch, channels, size)| {
            let mut shape = [vec![batch, channels], size].concat();
            match self {
                Self::Any => {}
                Self::VectorChannels => shape[1] *= 2,
                Self::VectorWidth => {
                    shape[rank + 1] = shape[rank + 1].div_ceil(2) * if batch == 1 { 8 } else { 2 }
                }
            }
            shape
        })
    }

    /// A placement for an input.
    pub fn input(self) -> BoxedStrategy<Placement> {
        if self == Self::Any { Placement::readable().boxed() } else { self.output() }
    }

    /// A placement for an output.
    pub fn output(self) -> BoxedStrategy<Placement> {
        match self {
            Self::Any => Placement::writable().boxed(),
            Self::VectorChannels => Placement::aligned(Order::ChannelsLast).boxed(),
            Self::VectorWidth => Placement::aligned(Order::ChannelsFirst).boxed(),
        }
    }
}

/// An image, a window that fits it, and where the tensors lie.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "named after what they hold")]
pub struct ImageCase {
    pub shape: Vec<usize>,
    pub windows: Vec<Window>,
    pub input: Placement,
    pub output: Placement,
    pub seed: u64,
}

impl ImageCase {
    /// A case with both tensors in one placement.
    pub fn new(shape: &[usize], windows: &[Window], placement: Placement) -> Self {
        Self {
            shape: shape.into(),
            windows: windows.into(),
            input: placement,
            output: placement,
            seed: 0,
        }
    }

    /// Draws cases with one to three spatial axes. Some have the same window on every axis.
    pub fn strategy(layouts: Layouts) -> impl Strategy<Value = Self> {
        let of_rank = move |rank| {
            let windows = prop_oneof![
                3 => prop::collection::vec(Window::strategy(), rank),
                1 => Window::strategy().prop_map(move |window| vec![window; rank]),
            ];
            (layouts.shape(rank), windows, layouts.input(), layouts.output(), any::<u64>())
        };
        prop::sample::select(vec![1, 2, 3, 3])
            .prop_flat_map(of_rank)
            .prop_map(|(shape, windows, input, output, seed)| Self {
                shape,
                windows,
                input,
                output,
                seed,
            })
            .prop_filter("a window fits", |case| case.fits(false))
    }

    /// Whether every axis has at least one window.
    pub fn fits(&self, ceil_mode: bool) -> bool {
        self.windows
            .iter()
            .zip(&self.shape[2..])
            .all(|(window, &size)| window.count(size, ceil_mode) > 0)
    }
}
