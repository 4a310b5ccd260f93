//! A max pool's indices as the kernels see them.

use conv_core::internal::{
    Bindings, CHANNEL, Layout, Row, Strided, Strip, WIDTH, read_strip, write_strip,
};
use cubecl::prelude::*;

use super::words::{Words, WordsLaunch, byte, set_byte, set_word};

/// A tensor of its own type, or bytes in words, or neither where the call has no indices.
#[derive(CubeType, CubeLaunch)]
pub struct Indices<I: Numeric, N: Size> {
    plain: ComptimeOption<Strided<I, N>>,
    words_to_read: ComptimeOption<Words<u32>>,
    words_to_write: ComptimeOption<Words<Atomic<u32>>>,
}

/// What a kernel does with the indices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

impl<I: Numeric, N: Size> IndicesLaunch<I, N> {
    pub fn of(on: &Bindings, tensor: Option<Layout>, in_words: bool, used_to: Use) -> Self {
        let words = |wanted| tensor.filter(|_| in_words && used_to == wanted);
        Self::new(
            tensor.filter(|_| !in_words).map(|layout| on.bind(&layout)).into(),
            words(Use::Read).map(|layout| WordsLaunch::of(on, &layout)).into(),
            words(Use::Write).map(|layout| WordsLaunch::of(on, &layout)).into(),
        )
    }
}

#[cube]
impl<I: Numeric, N: Size> Indices<I, N> {
    /// A strip of indices, with 0 outside the row. It is empty if the call has none.
    pub fn read<P: Int, R: Size>(
        &self,
        row: &Row,
        #[comptime] strip: Strip,
    ) -> Sequence<Vector<P, R>> {
        let mut runs = Sequence::new();
        #[comptime]
        if let ComptimeOption::Some(plain) = &self.plain {
            let stored =
                read_strip::<I, N, R>(plain, plain.offset(&row.first), row, I::from_int(0), strip);
            #[unroll]
            for column in 0..strip.count {
                runs.push(Vector::cast_from(stored[column]));
            }
        }
        #[comptime]
        if let ComptimeOption::Some(words) = &self.words_to_read {
            #[unroll]
            for column in 0..strip.count {
                let mut run = Vector::<P, R>::zero();
                if row.has(column) {
                    #[unroll]
                    for lane in 0..R::value() {
                        run.insert(
                            lane,
                            P::cast_from(byte(words, byte_at::<u32>(words, row, column, lane))),
                        );
                    }
                }
                runs.push(run);
            }
        }
        runs
    }

    pub fn write<P: Int, R: Size>(&mut self, row: &Row, runs: &Sequence<Vector<P, R>>) {
        #[comptime]
        if let ComptimeOption::Some(plain) = &mut self.plain {
            let offset = plain.offset(&row.first);
            write_strip::<I, N, P, R>(plain, offset, row, runs);
        }
        #[comptime]
        if let ComptimeOption::Some(words) = &self.words_to_write {
            write_bytes::<P, R>(words, row, runs, N::value());
        }
    }
}

/// Writes whole words where `access` says that four bytes are neighbours and aligned.
#[cube]
fn write_bytes<P: Int, R: Size>(
    words: &Words<Atomic<u32>>,
    row: &Row,
    runs: &Sequence<Vector<P, R>>,
    #[comptime] access: usize,
) {
    let (run, count) = (R::value(), runs.len());
    let mut bytes = Sequence::<u32>::new();
    #[unroll]
    for index in 0..comptime![count * run] {
        bytes.push(u32::cast_from(runs[comptime![index / run]].extract(comptime![index % run])));
    }
    let step = comptime![if access >= 4 { 4usize } else { 1usize }];
    #[unroll]
    for store in 0..comptime![count * run / step] {
        let (column, lane) = comptime![(store * step / run, store * step % run)];
        if row.has(column) {
            let offset = byte_at::<Atomic<u32>>(words, row, column, lane);
            if comptime![step == 4] {
                set_word(words, offset, &bytes, comptime![store * step]);
            } else {
                set_byte(words, offset, bytes[store]);
            }
        }
    }
}

#[cube]
fn byte_at<W: CubePrimitive>(words: &Words<W>, row: &Row, column: usize, lane: usize) -> usize {
    words.offset(&row.first)
        + column * words.offsets.stride(WIDTH)
        + lane * words.offsets.stride(CHANNEL)
}
