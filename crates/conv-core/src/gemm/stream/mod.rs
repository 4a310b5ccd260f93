//! A convolution of a signal that arrives in chunks.
//!
//! Frames gather in a *window* of fixed size, and every launch convolves the whole window. The rows
//! that its frames complete are kept, and the rest are computed again later. So one plan, and one
//! compiled kernel, serves chunks of every length.

mod frames;

use std::fmt;

use cubecl::{dry_run::RealRun, prelude::Client};

use self::frames::{Copier, Frames, TIME, frame_count, some_frames, with_frames};
use super::{Convolution, PackedWeight, Weight};
use crate::{
    Direction, Error, Operand, PadMode, Plan, Result, Strategy, Variant,
    internal::{
        EitherArgs, Framing, NEW, Operands, Target, expect_filled, expect_image, expect_memory,
        expect_rank, expect_written,
    },
    tensor::{self, MemoryOrder, TensorHandle},
};

/// A convolution in the middle of a signal, which arrives in chunks along its first spatial axis.
///
/// The outputs of [`Self::push`] and [`Self::flush`], joined along that axis, are those of one
/// `forward` call on the whole signal. The overlap between chunks stays on the device. No call
/// compiles a kernel or waits for the device, and memory does not grow with the signal.
pub struct Stream<const D: usize> {
    /// The caller's arguments, and the operation that turns a window into its rows.
    whole: EitherArgs<D>,
    convolution: Convolution<D>,
    framing: Framing,
    weight: TensorHandle,
    packed: Option<PackedWeight>,
    bias: Option<TensorHandle>,
    plan: Plan,
    copier: Copier,
    window: Frames,
    /// A window's outputs, where only some are kept.
    block: TensorHandle,
    /// The signal's first and last frames, as far as its padding repeats them.
    head: Frames,
    tail: Option<Frames>,
    /// The frames of the signal so far, those that have passed into the window with the padding
    /// before them, and the rows that are done.
    received: usize,
    fed: usize,
    rows: usize,
}

impl<const D: usize> fmt::Debug for Stream<D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Stream");
        fields.field("received", &self.received).field("plan", &self.plan).finish_non_exhaustive()
    }
}

/// What a push or a flush returns, and which of the signal's outputs it starts with.
type Outputs = Option<(TensorHandle, usize)>;

impl<const D: usize> Convolution<D> {
    pub fn stream(
        &self,
        client: &Client,
        chunk: &TensorHandle,
        weight: &TensorHandle,
        bias: Option<&TensorHandle>,
    ) -> Result<Stream<D>> {
        expect_image(Operand::Input, chunk.shape(), D)?;
        expect_image(Operand::Weight, weight.shape(), D)?;
        expect_filled(Operand::Weight, weight.shape(), 0..1)?;
        expect_memory(Operand::Weight, weight)?;
        bias.map(|bias| expect_memory(Operand::Bias, bias)).transpose()?;
        let (args, framing) = self.args.streamed(frame_count(weight))?;
        let (convolution, order) = (Self { args, ..*self }, MemoryOrder::of(chunk));

        // A usual chunk fits beside the most frames that can be left over from the one before.
        let frames = frame_count(chunk).checked_next_multiple_of(framing.hop);
        let frames = frames.and_then(|frames| frames.checked_add(framing.receptive_field - 1));
        let overflow = Error::Overflow { operand: Operand::Input, axis: TIME };
        let shape = with_frames(chunk, frames.ok_or(overflow)?);
        let window = tensor::placeholder(client, &shape, chunk.dtype, order)?;
        let packs =
            self.policy.get_strategy(Direction::Forward) != Strategy::Force(Variant::Scalar);
        let packed = packs.then(|| convolution.pack_weight(client, &window, weight)).transpose()?;
        let either = packed.as_ref().map_or(Weight::Tensor(weight), Weight::Packed);
        let plan = convolution.forward(client, &window, either, [bias, None], NEW)?.plan();

        // The stream outlives a dry run, and so must the zeros in its frames.
        let _real = RealRun::new();
        let copier = Copier::new(client, &window, order)?;
        let edge = |padding: usize| {
            let mirrored = if framing.mode == PadMode::Reflect { padding } else { 0 };
            Frames::new(&copier, &with_frames(chunk, mirrored.saturating_add(1)))
        };
        let repeats_end = framing.mode != PadMode::Zeros && framing.after > 0;
        let stream = Stream {
            whole: self.args,
            convolution,
            framing,
            weight: weight.clone(),
            packed,
            bias: bias.cloned(),
            plan,
            window: Frames::new(&copier, &shape)?,
            block: copier.allocate(&args.geometry(&shape, weight.shape())?.output_shape)?,
            head: edge(framing.before)?,
            tail: repeats_end.then(|| edge(framing.after)).transpose()?,
            copier,
            received: 0,
            fed: 0,
            rows: 0,
        };
        stream.plan.compile(client).map(|()| stream)
    }
}

impl<const D: usize> Stream<D> {
    /// Takes the next frames, and returns the outputs that they complete, if there are any.
    ///
    /// The chunk may have any length and any layout. Its other axes and its type are those that the
    /// stream was made for.
    ///
    /// # Errors
    ///
    /// If the chunk is not such a tensor, if the call that was to write it failed, or if the device
    /// has no room for its outputs. The stream is then unchanged.
    pub fn push(&mut self, chunk: &TensorHandle) -> Result<Option<TensorHandle>> {
        expect_rank(Operand::Input, D + 2, chunk.shape())?;
        let (shape, dtype) = (self.shape(frame_count(chunk)), self.block.dtype);
        Operands::new(&self.copier.client).matching(Operand::Input, chunk, &shape, dtype)?;
        expect_memory(Operand::Input, chunk)?;
        // Later chunks would cover up its failure in the window, and leave old frames in its place.
        expect_written(&self.copier.client, [&chunk.handle])?;

        // Nothing is fed until the frames that the padding repeats are there.
        let received = self.received.saturating_add(frame_count(chunk));
        let has_begun = received >= self.head.capacity();
        let fed = if has_begun { received.saturating_add(self.framing.before) } else { 0 };
        let outputs = self.allocate(self.framing.kept(self.framing.rows(fed)))?;

        self.received = received;
        if let Some(tail) = &mut self.tail {
            tail.keep_last(&self.copier, chunk)?;
        }
        let rest = self.head.fill(&self.copier, chunk)?;
        if has_begun && self.fed == 0 {
            let (head, before) = (self.head.buffer.clone(), self.framing.before);
            self.pad(&head, before, |index| before - index, &outputs)?;
            self.feed(&head, &outputs)?;
        }
        self.feed(&rest, &outputs)?;
        self.convolve(&outputs)?;
        Ok(outputs.map(|(tensor, _)| tensor))
    }

    /// Ends the signal, and returns its remaining outputs, if there are any. The stream is then
    /// ready for another signal.
    ///
    /// # Errors
    ///
    /// If `forward` would refuse a signal this short, or the device has no room for the outputs. The
    /// stream is then unchanged.
    pub fn flush(&mut self) -> Result<Option<TensorHandle>> {
        if self.received == 0 {
            return Ok(None);
        }
        let geometry = self.whole.geometry(&self.shape(self.received), self.weight.shape())?;
        let total = geometry.output_shape[TIME];
        let outputs = self.allocate(total)?;

        let Framing { hop, receptive_field, after, .. } = self.framing;
        let rows = (total + self.framing.crop).div_ceil(self.framing.outputs);
        let missing = ((rows - 1) * hop + receptive_field).saturating_sub(self.fed);
        let tail = self.tail.as_ref().unwrap_or(&self.head).buffer.clone();
        self.pad(&tail, missing, |index| after - 1 - index, &outputs)?;
        self.convolve(&outputs)?;
        self.reset();
        Ok(outputs.map(|(tensor, _)| tensor))
    }

    /// Forgets the signal so far, and drops the outputs that it has not given yet.
    pub fn reset(&mut self) {
        [self.received, self.fed, self.rows, self.window.length, self.head.length] = [0; 5];
        if let Some(tail) = &mut self.tail {
            tail.length = 0;
        }
    }

    /// What the stream launches for each usual chunk's worth of frames, apart from its copies.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    fn shape(&self, frames: usize) -> Vec<usize> {
        with_frames(&self.window.buffer, frames)
    }

    /// Room for the outputs that are yet to come, up to the signal's `end`th.
    fn allocate(&self, end: usize) -> Result<Outputs> {
        let start = self.framing.kept(self.rows);
        let allocate = || self.copier.allocate(&with_frames(&self.block, end - start));
        (start < end).then(|| Ok((allocate()?, start))).transpose()
    }

    /// Feeds `count` frames of padding. Under reflection, each is the frame of `edge` that `mirror` names.
    fn pad(
        &mut self,
        edge: &TensorHandle,
        count: usize,
        mirror: impl Fn(usize) -> usize,
        outputs: &Outputs,
    ) -> Result<()> {
        match self.framing.mode {
            PadMode::Reflect => (0..count)
                .map(mirror)
                .try_for_each(|frame| self.feed(&some_frames(edge, frame..=frame)?, outputs)),
            PadMode::Replicate => self.feed(&tensor::expand(edge, self.shape(count))?, outputs),
            _ => self.feed(&self.copier.zeros(&self.shape(count))?, outputs),
        }
    }

    /// Passes frames through the window, and convolves it each time that more are left than fit.
    fn feed(&mut self, frames: &TensorHandle, outputs: &Outputs) -> Result<()> {
        let mut frames = frames.clone();
        while frame_count(&frames) > 0 {
            if self.window.length == self.window.capacity() {
                self.convolve(outputs)?;
            }
            // A stride longer than the kernel leaves frames that no row reads.
            let count = frame_count(&frames);
            let unread = (self.rows * self.framing.hop).saturating_sub(self.fed).min(count);
            frames = self.window.fill(&self.copier, &some_frames(&frames, unread..)?)?;
            self.fed += count - frame_count(&frames);
        }
        Ok(())
    }

    /// Writes the rows that the window's frames complete, and drops the frames that no later row reads.
    fn convolve(&mut self, outputs: &Outputs) -> Result<()> {
        let (framing, rows) = (self.framing, self.framing.rows(self.window.length));
        if rows == 0 {
            return Ok(());
        }
        if let Some((tensor, first)) = outputs {
            let start = framing.kept(self.rows);
            let end = framing.kept(self.rows + rows).min(first + frame_count(tensor));
            let cropped = framing.crop.saturating_sub(self.rows * framing.outputs);
            if [end.saturating_sub(start), frame_count(tensor)] == [frame_count(&self.block); 2] {
                self.launch(tensor)?;
            } else if start < end {
                self.launch(&self.block)?;
                let kept = some_frames(&self.block, cropped..cropped + end - start)?;
                self.copier.copy(&kept, &some_frames(tensor, start - first..end - first)?)?;
            }
        }
        self.rows += rows;
        self.window.drop_first(&self.copier, rows * framing.hop)
    }

    fn launch(&self, output: &TensorHandle) -> Result<()> {
        let weight = self.packed.as_ref().map_or(Weight::Tensor(&self.weight), Weight::Packed);
        let (client, window) = (&self.copier.client, &self.window.buffer);
        let (terms, output) = ([self.bias.as_ref(), None], Target::Given(output));
        self.convolution.forward(client, window, weight, terms, output)?.launch()
    }
}
