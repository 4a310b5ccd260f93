//! Problems for both convolutions.

use cubecl::std::tensor::TensorHandle;
use proptest::prelude::*;

use crate::{Dtype, Failure, Placement, Poisoned, Values, Window, client, eighths, reference};

/// Which convolution a case is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the operators")]
pub enum ConvKind {
    Plain,
    Transposed,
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
    pub output: Placement,
    pub seed: u64,
}

/// What an `_into` call takes.
#[allow(missing_docs, reason = "named after the parameters")]
pub struct ConvTensors<'a> {
    pub input: &'a TensorHandle,
    pub weight: &'a TensorHandle,
    pub bias: Option<&'a TensorHandle>,
    pub output: &'a TensorHandle,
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
            output: packed,
            seed: 0,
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
                    output,
                    seed,
                },
            )
            .prop_filter("the output is neither empty nor slow to check", |case| {
                (1..=600).contains(&case.positions())
            })
    }

    /// Rows, columns and channels just under, at and over each power of two that is a tile's side.
    pub fn tile_edges(kind: ConvKind) -> impl Iterator<Item = Self> {
        let sides = [(32, 16, 4), (64, 32, 8), (128, 64, 16), (256, 128, 32)];
        // Both give as many GEMM rows as they have inputs.
        let window =
            if kind == ConvKind::Plain { Window::new(3, 1, 1) } else { Window::new(4, 2, 1) };
        sides.into_iter().flat_map(move |(rows, columns, channels)| {
            (0..3).map(move |over| {
                Self::line(kind, (channels + over - 1, columns + over - 1), rows + over - 1, window)
            })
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

    /// Calls `run` on values that f32 sums exactly, and compares the output with the reference.
    pub fn check<E: Into<Failure>>(
        &self,
        dtype: Dtype,
        run: impl FnOnce(ConvTensors) -> Result<(), E>,
    ) -> Result<(), Failure> {
        self.check_on(eighths, 0.0, dtype, run)
    }

    /// As [`Self::check`], on `values`, and allowing an `absolute` error.
    pub fn check_on<E: Into<Failure>>(
        &self,
        values: fn(&[usize], u64) -> Values,
        absolute: f64,
        dtype: Dtype,
        run: impl FnOnce(ConvTensors) -> Result<(), E>,
    ) -> Result<(), Failure> {
        let (groups, (ins, outs)) = (self.groups, self.channels);
        let place = |leading: &[usize], rest: &[usize], salt: u64, placement| {
            Poisoned::input(
                client(),
                &values(&[leading, rest].concat(), self.seed ^ salt),
                dtype,
                placement,
            )
        };
        let kernel: Vec<usize> = self.windows.iter().map(|window| window.kernel).collect();
        let weight_channels =
            if self.kind == ConvKind::Plain { [groups * outs, ins] } else { [groups * ins, outs] };
        let input = place(&[self.batch, groups * ins], &self.size, 1, self.input);
        let weight = place(&weight_channels, &kernel, 2, self.weight);
        let bias = self.bias.map(|placement| place(&[groups * outs], &[], 3, placement));

        let (x, w, b) = (input.values(), weight.values(), bias.as_ref().map(Poisoned::values));
        let expected = match self.kind {
            ConvKind::Plain => reference::conv(&x, &w, b.as_ref(), &self.windows, groups),
            ConvKind::Transposed => reference::conv_transpose(
                &x,
                &w,
                b.as_ref(),
                &self.windows,
                &self.output_padding,
                groups,
            ),
        };
        let output = Poisoned::output(client(), expected.shape(), dtype, self.output);
        let bias = bias.as_ref().map(|bias| &bias.tensor);
        run(ConvTensors {
            input: &input.tensor,
            weight: &weight.tensor,
            bias,
            output: &output.tensor,
        })
        .map_err(Into::into)?;
        output.expect(&expected, absolute)
    }

    fn positions(&self) -> usize {
        let extent = |axis: usize| match self.kind {
            ConvKind::Plain => self.windows[axis].count(self.size[axis], false),
            ConvKind::Transposed => {
                self.windows[axis].spread(self.size[axis], self.output_padding[axis])
            }
        };
        (0..self.size.len()).map(extent).product()
    }
}
