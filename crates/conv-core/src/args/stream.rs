//! A convolution restated for a signal that arrives in chunks along its first spatial axis.

use super::{
    ConvArgs, ConvTransposeArgs, EitherArgs, PadMode,
    slide::{End, Slide},
};
use crate::{Error, Operand, Result};

/// How the frames of a padded signal become outputs, in *rows*.
///
/// Row `r` reads `receptive_field` frames from frame `r·hop` on, and gives `outputs` outputs.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Framing {
    pub hop: usize,
    pub receptive_field: usize,
    pub outputs: usize,
    /// The frames of padding before the signal, and the most after it that are not zeros.
    pub mode: PadMode,
    pub before: usize,
    pub after: usize,
    /// The first outputs, which are dropped.
    pub crop: usize,
}

impl Framing {
    /// The rows that this many frames complete.
    pub fn rows(&self, frames: usize) -> usize {
        frames.checked_sub(self.receptive_field).map_or(0, |more| more / self.hop + 1)
    }

    /// The outputs that are kept of that many rows.
    pub fn kept(&self, rows: usize) -> usize {
        rows.saturating_mul(self.outputs).saturating_sub(self.crop)
    }
}

const OVERFLOW: Error = Error::Overflow { operand: Operand::Input, axis: 2 };

impl<const D: usize> EitherArgs<D> {
    /// The framing for a kernel of this length, and the arguments that give exactly the outputs of
    /// the rows that their input completes.
    pub fn streamed(&self, kernel: usize) -> Result<(Self, Framing)> {
        match *self {
            Self::Plain(args) => sliding(args, kernel),
            Self::Transposed(args) => spreading(args, kernel),
        }
    }
}

fn sliding<const D: usize>(
    mut args: ConvArgs<D>,
    kernel: usize,
) -> Result<(EitherArgs<D>, Framing)> {
    args.validate()?;
    let (hop, mode, receptive_field) =
        (args.slide.stride[0], args.modes[0], span(&args.slide, kernel)?);
    if mode == PadMode::Circular {
        return Err(needs_whole_signal("circular padding"));
    }
    if hop > 1 && args.slide.padding[0].is_none() {
        return Err(needs_whole_signal("`Same` padding with a stride"));
    }
    let (before, after) = args.slide.sliding_padding(0, 1, receptive_field);
    (args.slide.padding[0], args.modes[0]) = (Some((0, 0)), PadMode::Zeros);
    Ok((
        EitherArgs::Plain(args),
        Framing { hop, receptive_field, outputs: 1, mode, before, after, crop: 0 },
    ))
}

/// A row is one frame's stride of outputs, to which the frames of its history also add.
fn spreading<const D: usize>(
    mut args: ConvTransposeArgs<D>,
    kernel: usize,
) -> Result<(EitherArgs<D>, Framing)> {
    args.validate()?;
    let End::Padding(extra) = args.ends[0] else {
        return Err(needs_whole_signal("an output size"));
    };
    let slide = &mut args.conv.slide;
    let (stride, span) = (slide.stride[0], span(slide, kernel)?);
    let (last_span, (crop, after)) = slide.spreading_padding(0, span);
    // Where the padding could crop a row's outputs, the row waits for the frames that show it does not.
    let endangered = stride.saturating_add(after).saturating_sub(last_span.saturating_add(extra));
    let (history, lookahead) = ((span - 1) / stride, endangered.div_ceil(stride));
    let end = lookahead.checked_mul(stride).and_then(|start| start.checked_add(span));
    let end = end.ok_or(OVERFLOW)?;
    slide.padding[0] = Some((history * stride, end.saturating_sub(stride)));
    args.ends[0] = End::Padding(stride.saturating_sub(end));
    let framing = Framing {
        hop: 1,
        receptive_field: history + 1 + lookahead,
        outputs: stride,
        mode: PadMode::Zeros,
        before: history,
        after: 0,
        crop,
    };
    Ok((EitherArgs::Transposed(args), framing))
}

fn span<const D: usize>(slide: &Slide<D>, kernel: usize) -> Result<usize> {
    slide.span(0, kernel).ok_or(OVERFLOW)
}

fn needs_whole_signal(option: &'static str) -> Error {
    Error::Incompatible {
        option,
        with: "a stream's first spatial axis, whose end is not yet known",
    }
}
