//! Problems for both convolutions.

use proptest::prelude::*;

use crate::{Placement, Window};

/// Which convolution a case is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the operators")]
pub enum ConvKind {
    Plain,
    Transposed,
}

/// What a test computes: the output, or the gradient of one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the calls")]
pub enum Direction {
    Forward,
    Input,
    Weight,
    Bias,
}

impl Direction {
    /// The three that are GEMMs.
    pub const GEMMS: [Self; 3] = [Self::Forward, Self::Input, Self::Weight];
}

/// The shortest kernel that the variant of this name can run.
pub fn fewest_taps(variant: &str) -> usize {
    if variant == "winograd" { 3 } else { 1 }
}

/// A problem and where its tensors lie.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "named after what they hold")]
pub struct ConvCase {
    pub kind: ConvKind,
    pub batch: usize,
    pub groups: usize,
    /// The input and output channels of each group.
    pub channels: (usize, usize),
    pub size: Vec<usize>,
    pub windows: Vec<Window>,
    /// Ignored by a plain convolution.
    pub output_padding: Vec<usize>,
    pub input: Placement,
    pub weight: Placement,
    pub bias: Option<Placement>,
    pub residual: Option<Placement>,
    pub output: Placement,
    pub seed: u64,
}

impl ConvCase {
    /// A channels-last case with one spatial axis, one group and a bias.
    pub fn line(kind: ConvKind, channels: (usize, usize), size: usize, window: Window) -> Self {
        let packed = Placement::CHANNELS_LAST;
        Self {
            kind,
            batch: 1,
            groups: 1,
            channels,
            size: vec![size],
            windows: vec![window],
            output_padding: vec![0],
            input: packed,
            weight: packed,
            bias: Some(packed),
            residual: None,
            output: packed,
            seed: 0,
        }
    }

    /// A case with the same window on each axis of `size`, and every tensor in `placement`.
    pub fn layer(
        kind: ConvKind,
        channels: (usize, usize),
        size: &[usize],
        window: Window,
        placement: Placement,
    ) -> Self {
        Self {
            batch: 2,
            size: size.into(),
            windows: vec![window; size.len()],
            output_padding: vec![0; size.len()],
            input: placement,
            weight: placement,
            output: placement,
            ..Self::line(kind, channels, 1, window)
        }
    }

    /// Draws cases with one to three spatial axes, groups and any layout.
    pub fn strategy(kind: ConvKind) -> impl Strategy<Value = Self> {
        let axes = (1..=3usize).prop_flat_map(|rank| {
            prop::collection::vec(
                (1..=[40usize, 8, 4][rank - 1], Window::strategy(), 0..5usize),
                rank,
            )
        });
        let channels = || prop::sample::select(vec![1, 2, 3, 6, 8, 16, 33, 40]);
        let placements = (
            Placement::readable(),
            Placement::readable(),
            prop::option::of(Placement::readable()),
            Placement::writable(),
        );
        (
            1..=2usize,
            prop::sample::select(vec![1, 1, 2, 3]),
            (channels(), channels()),
            axes,
            placements,
            any::<u64>(),
        )
            .prop_map(
                move |(batch, groups, channels, axes, (input, weight, bias, output), seed)| Self {
                    kind,
                    batch,
                    groups,
                    channels,
                    size: axes.iter().map(|&(size, ..)| size).collect(),
                    windows: axes.iter().map(|&(_, window, _)| window).collect(),
                    output_padding: axes
                        .iter()
                        .map(|(_, window, extra)| extra % window.stride.max(window.dilation))
                        .collect(),
                    input,
                    weight,
                    bias,
                    residual: None,
                    output,
                    seed,
                },
            )
            .prop_filter("the output is neither empty nor slow to check", |case| {
                (1..=600).contains(&case.positions())
            })
    }

    /// As [`Self::strategy`], within what the variant of this name can run on any device that has it.
    pub fn strategy_for(kind: ConvKind, variant: &str) -> BoxedStrategy<Self> {
        let small_halo = |case: &Self| {
            let spans = case.windows.iter().map(|window| (window.kernel - 1) * window.dilation + 1);
            let strides = case.windows.iter().map(|window| window.stride);
            spans.product::<usize>() <= 12 && strides.product::<usize>() <= 2
        };
        let mappable = |case: Self| {
            let channels = |channels: usize| 8 * channels.min(17);
            let (channels, packed) =
                ((channels(case.channels.0), channels(case.channels.1)), Placement::CHANNELS_LAST);
            Self { groups: 1, channels, input: packed, output: packed, ..case }
        };
        let transformable = |mut case: Self| {
            let axes = case.windows.iter_mut().zip(&mut case.size).zip(&mut case.output_padding);
            for (axis, ((window, size), extra)) in axes.rev().enumerate() {
                window.kernel = window.kernel.max(if axis == 0 { 3 } else { 1 });
                (window.stride, *extra) = (1, *extra % window.dilation);
                *size += (window.kernel - 1) * window.dilation;
            }
            case
        };
        match variant {
            "winograd" => Self::strategy(kind)
                .prop_map(transformable)
                .prop_filter("it is not slow to check", |case| {
                    (1..=600).contains(&case.positions())
                })
                .boxed(),
            "wgmma" => Self::strategy(kind).prop_map(mappable).boxed(),
            _ if variant.ends_with("halo") => {
                Self::strategy(kind).prop_filter("the halo is small", small_halo).boxed()
            }
            _ => Self::strategy(kind).boxed(),
        }
    }

    /// Depthwise layers just under, at and over a strip of 8 rows, 8 taps and 4 groups.
    pub fn strip_edges(kind: ConvKind) -> [Self; 3] {
        [7, 8, 9].map(|side| {
            let window = Window { padding: (3, side - 4), ..Window::new(side, 1, 0) };
            Self { groups: side - 4, ..Self::line(kind, (1, 1), side, window) }
        })
    }

    /// GEMMs whose rows, columns and depth are just under, at and over multiples of `tile`'s.
    ///
    /// Gaps keep each position's channels aligned to 16 bytes, as TMA needs.
    pub fn tile_edges(kind: ConvKind, direction: Direction, tile: [usize; 3]) -> [Self; 3] {
        [0, 1, 2].map(|over| {
            let [rows, columns, depth] =
                [tile[0], tile[1], 4 * tile[2]].map(|side| (side + over - 1).max(1));
            // These give as many GEMM rows as they have positions, and phases that cannot be merged.
            let (plain, phased) =
                (Window::new(3, 1, 1), Window { padding: (1, 0), ..Window::new(3, 2, 0) });
            let point = Window::new(1, 1, 0);
            let case = match (kind, direction) {
                (ConvKind::Plain, Direction::Forward) => {
                    Self::line(kind, (depth, columns), rows, plain)
                }
                (ConvKind::Plain, Direction::Input) => {
                    Self::line(kind, (columns, depth), 2 * rows, phased)
                }
                (ConvKind::Plain, _) => Self::line(kind, (columns, rows), depth, point),
                (ConvKind::Transposed, Direction::Forward) => {
                    Self::line(kind, (depth, columns), rows, phased)
                }
                (ConvKind::Transposed, Direction::Input) => {
                    Self::line(kind, (columns, depth), rows, plain)
                }
                (ConvKind::Transposed, _) => Self::line(kind, (rows, columns), depth, point),
            };
            let aligned = |channels: usize| Placement {
                gap: channels.next_multiple_of(8) - channels,
                ..Placement::CHANNELS_LAST
            };
            Self { input: aligned(case.channels.0), output: aligned(case.channels.1), ..case }
        })
    }

    /// Layers of stride 1 whose outputs, columns and channels are just under, at and over `tile`'s.
    pub fn unstrided_edges(kind: ConvKind, tile: [usize; 3]) -> [Self; 3] {
        [0, 1, 2].map(|over| {
            let [rows, columns, channels] = tile.map(|side| side + over - 1);
            Self::line(kind, (channels, columns), rows, Window::new(3, 1, 1))
        })
    }

    /// Every small geometry of one axis that has an output.
    pub fn sweep(kind: ConvKind) -> impl Iterator<Item = Self> {
        let sized = Window::all(4, 4, 2, 3).flat_map(|window| [1, 2, 5].map(|size| (window, size)));
        let cases = sized.flat_map(move |(window, size)| {
            let extras =
                if kind == ConvKind::Plain { 1 } else { window.stride.max(window.dilation) };
            (0..extras).map(move |extra| Self {
                output_padding: vec![extra],
                ..Self::line(kind, (2, 2), size, window)
            })
        });
        cases.filter(|case| case.positions() > 0)
    }

    /// Strides and paddings past 2³², which need 64-bit coordinates but little memory.
    #[cfg(target_pointer_width = "64")]
    pub fn wide_coordinates(kind: ConvKind) -> Self {
        let far = 1 << 32;
        let window = match kind {
            ConvKind::Plain => {
                Window { kernel: 2, stride: far + 1, padding: (far, far), dilation: 1 }
            }
            ConvKind::Transposed => {
                Window { kernel: 2, stride: 2, padding: (far, 0), dilation: far + 1 }
            }
        };
        Self::line(kind, (8, 8), 5, window)
    }

    /// `[N, in, *size]`
    pub fn input_shape(&self) -> Vec<usize> {
        [&[self.batch, self.groups * self.channels.0], &self.size[..]].concat()
    }

    /// In PyTorch's order for the case's kind.
    pub fn weight_shape(&self) -> Vec<usize> {
        let (groups, (ins, outs)) = (self.groups, self.channels);
        let channels =
            if self.kind == ConvKind::Plain { [groups * outs, ins] } else { [groups * ins, outs] };
        channels.into_iter().chain(self.windows.iter().map(|window| window.kernel)).collect()
    }

    /// `[N, out, *length]`
    pub fn output_shape(&self) -> Vec<usize> {
        let extent = |axis: usize| match self.kind {
            ConvKind::Plain => self.windows[axis].count(self.size[axis], false),
            ConvKind::Transposed => {
                self.windows[axis].spread(self.size[axis], self.output_padding[axis])
            }
        };
        [self.batch, self.groups * self.channels.1]
            .into_iter()
            .chain((0..self.size.len()).map(extent))
            .collect()
    }

    fn positions(&self) -> usize {
        self.output_shape()[2..].iter().product()
    }
}
