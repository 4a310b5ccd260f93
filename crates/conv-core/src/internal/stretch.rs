//! Sharing a launch's items among threads, in stretches of neighbours that share a cache.
//!
//! Each thread starts on an even share of the stretches, so it meets the same rows in layer after
//! layer, and then steals what the others have left. No result depends on who takes what.

use std::sync::atomic::{AtomicU64, Ordering};

use cubecl::prelude::*;

use super::{
    DeviceKind, Dispatch, Layout, Schedule,
    instructions::{compare_exchange, flush_subnormals, keep_loops_as_written},
    is_processor, pin_units,
};
use crate::Result;

/// The multiply-adds or moves of a vector that repay handing work to one more thread.
const THREAD_WORK: usize = 1 << 13;
/// The stretches in each thread's share, where there are enough items.
pub const STRETCHES_A_THREAD: usize = 16;
/// The low bits of a counter. The others hold its launch's tag.
const COUNT: u64 = 0xff;

/// The stretches of one thread's share that have been taken, in a cache line of its own.
///
/// A device keeps one for each core, which saves every launch an allocation. All launches can share
/// them, because the `cpu` runtime runs one at a time, whatever its stream.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Counter(AtomicU64);

impl Counter {
    /// The number of the last launch that took a stretch from it.
    pub fn last_launch(&self) -> u64 {
        self.0.load(Ordering::Relaxed) >> COUNT.count_ones()
    }
}

static NEXT_LAUNCH: AtomicU64 = AtomicU64::new(1);

/// The number that the next launch of stretches will get.
pub fn next_launch() -> u64 {
    NEXT_LAUNCH.load(Ordering::Relaxed)
}

#[derive(Clone, Copy, Debug)]
pub struct Stretches {
    items: usize,
    threads: usize,
    /// Empty where threads cannot steal.
    counters: &'static [Counter],
}

impl Stretches {
    /// Cuts `items`, which take `work` operations on vectors in all. Another device gets a unit for each.
    pub fn new<'a>(
        schedule: &Schedule,
        items: usize,
        work: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        index_bound: usize,
    ) -> Result<(Self, Dispatch)> {
        Self::among(schedule.device.parallelism, schedule, items, work, tensors, index_bound)
    }

    /// The same for a kernel that has scratch for only `most` of a processor's threads.
    pub fn among<'a>(
        most: usize,
        schedule: &Schedule,
        items: usize,
        work: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        index_bound: usize,
    ) -> Result<(Self, Dispatch)> {
        let device = schedule.device;
        if device.kind != DeviceKind::Processor {
            let dispatch = Dispatch::flat(device, items, tensors, index_bound)?;
            return Ok((Self { items, threads: items, counters: &[] }, dispatch));
        }
        let threads = (work / THREAD_WORK).min(items).clamp(1, most);
        let units = device.units_for(threads);
        let dispatch = Dispatch::new(device, items.min(1), units, tensors, index_bound.max(items))?;
        Ok((Self { items, threads, counters: device.counters }, dispatch))
    }

    pub fn arg(&self) -> StretchLaunch {
        let address = self.counters.as_ptr().expose_provenance() as u64;
        let counters = (!self.counters.is_empty()).then(|| CountersLaunch::new(address, new_tag()));
        let share = self.items.div_ceil(self.threads.max(1));
        let is_shared = counters.is_some() && self.threads > 1;
        let length = if is_shared { share.div_ceil(STRETCHES_A_THREAD) } else { share };
        StretchLaunch::new(self.items, self.threads, share, length, counters.into())
    }
}

/// A counter without its launch's tag stands for 0, so nothing has to clear it and no thread waits
/// for that.
fn new_tag() -> u64 {
    NEXT_LAUNCH.fetch_add(1, Ordering::Relaxed) << COUNT.count_ones()
}

#[derive(CubeType, CubeLaunch)]
pub struct Stretch {
    items: usize,
    /// The threads that work, and the items in each one's share and in each stretch.
    threads: usize,
    share: usize,
    length: usize,
    counters: ComptimeOption<Counters>,
}

#[derive(CubeType, CubeLaunch)]
struct Counters {
    address: u64,
    tag: u64,
}

/// This thread's number, which is less than the launch's items if it gets any.
#[cube]
pub fn thread() -> usize {
    CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize
}

/// A thread's place among the items.
#[derive(CubeType)]
pub struct Cursor {
    pub item: usize,
    /// Of the stretch. A flag in place of `first` would make CubeCL 0.11 write invalid SPIR-V.
    first: usize,
    end: usize,
    /// The shares that it has found empty, from its own on.
    finished: usize,
    /// What it expects the next one's counter to hold.
    word: u64,
}

#[cube]
impl Cursor {
    /// Whether the thread did not just do the item before this one.
    pub fn starts(&self) -> bool {
        self.item == self.first
    }
}

#[cube]
impl Stretch {
    /// This unit's first item. It flushes subnormal values until [`Self::has`] finds no more items.
    pub fn first(&self) -> Cursor {
        keep_loops_as_written();
        flush_subnormals(true);
        let first = min(thread(), self.threads) * self.share;
        let mut cursor = Cursor {
            item: first,
            first,
            end: min(first + self.share, self.items),
            finished: 0,
            word: 0,
        };
        if is_processor() {
            pin_units();
        }
        #[comptime]
        if let ComptimeOption::Some(counters) = &self.counters {
            cursor.end = first;
            cursor.finished = select(thread() < self.threads, 0, self.threads);
            self.take(&mut cursor, counters);
        }
        cursor
    }

    pub fn has(&self, cursor: &Cursor) -> bool {
        if cursor.item >= cursor.end {
            flush_subnormals(false);
        }
        cursor.item < cursor.end
    }

    pub fn advance(&self, cursor: &mut Cursor) {
        cursor.item += 1;
        #[comptime]
        if let ComptimeOption::Some(counters) = &self.counters {
            self.take(cursor, counters);
        }
    }

    /// Moves a cursor that is at its stretch's end to a stretch that nobody has taken, if there is one.
    fn take(&self, cursor: &mut Cursor, counters: &Counters) {
        while (cursor.item >= cursor.end) & (cursor.finished < self.threads) {
            let owner = (thread() + cursor.finished) % self.threads;
            let counter = counters.address + (owner * comptime![size_of::<Counter>()]) as u64;
            let taken = select(cursor.word & !COUNT == counters.tag, cursor.word & COUNT, 0);
            let first = owner * self.share + taken as usize * self.length;
            let end = min(min(first + self.length, (owner + 1) * self.share), self.items);
            if first >= end {
                cursor.finished += 1;
                cursor.word = 0;
            } else {
                let next = counters.tag + taken + 1;
                let found = compare_exchange(counter, cursor.word, next);
                if found != cursor.word {
                    cursor.word = found;
                } else {
                    cursor.word = next;
                    cursor.first = select(first == cursor.item, cursor.first, first);
                    cursor.item = first;
                    cursor.end = end;
                }
            }
        }
    }
}
