//! Sharing a launch's items among threads, in stretches of neighbours that share a cache.
//!
//! Each thread starts on an even share of the stretches, so it meets the same rows in layer after
//! layer, and then steals what the others have left. No result depends on who takes what.

use std::sync::atomic::{AtomicU64, Ordering};

use cubecl::prelude::*;

use super::{
    Bindings, DeviceKind, Dispatch, Layout, Schedule,
    instructions::{flush_subnormals, keep_loops_as_written},
};
use crate::Result;

/// The multiply-adds or moves of a vector that repay handing work to one more thread.
const THREAD_WORK: usize = 1 << 13;
/// The stretches in each thread's share, where there are enough items.
pub const STRETCHES_A_THREAD: usize = 16;
/// From one thread's counter to the next, which is a cache line.
const COUNTER_PITCH: usize = 8;
/// The low bits of a counter. The others hold its launch's tag.
const COUNT: u64 = 0xff;

#[derive(Clone, Copy, Debug)]
pub struct Stretches {
    items: usize,
    threads: usize,
    /// For each thread, the stretches of its share that have been taken. Only a processor has them.
    counters: Option<Layout>,
}

impl Stretches {
    /// Cuts `items`, which take `work` operations on vectors in all. Another device gets a unit for each.
    pub fn new<'a>(
        schedule: &mut Schedule,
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
        schedule: &mut Schedule,
        items: usize,
        work: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        index_bound: usize,
    ) -> Result<(Self, Dispatch)> {
        let device = schedule.device;
        if device.kind != DeviceKind::Processor {
            let dispatch = Dispatch::flat(device, items, tensors, index_bound)?;
            return Ok((Self { items, threads: items, counters: None }, dispatch));
        }
        let threads = (work / THREAD_WORK).min(items).clamp(1, most);
        let units = device.units_for(threads);
        let dispatch = Dispatch::new(device, items.min(1), units, tensors, index_bound.max(items))?;
        let counters = Layout::row(units * COUNTER_PITCH, u64::elem_type_native());
        Ok((Self { items, threads, counters: schedule.workspace(counters).ok() }, dispatch))
    }

    pub fn arg(&self, on: &Bindings) -> StretchLaunch {
        let counters = self.counters.map(|counters| {
            CountersLaunch::new(on.buffer(&counters, counters.index_bound()), new_tag())
        });
        let share = self.items.div_ceil(self.threads.max(1));
        let is_shared = self.counters.is_some() && self.threads > 1;
        let length = if is_shared { share.div_ceil(STRETCHES_A_THREAD) } else { share };
        StretchLaunch::new(self.items, self.threads, share, length, counters.into())
    }
}

/// A counter without its launch's tag stands for 0, so nothing has to clear it and no thread waits
/// for that. Multiplying spreads tags over 56 bits, where no earlier data will match one.
fn new_tag() -> u64 {
    static LAUNCHES: AtomicU64 = AtomicU64::new(1);
    LAUNCHES.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        << COUNT.count_ones()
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
    words: Box<[Atomic<u64>]>,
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
        let mut cursor =
            Cursor { item: first, first, end: min(first + self.share, self.items), finished: 0 };
        #[comptime]
        if let ComptimeOption::Some(counters) = &self.counters {
            // A kernel with a barrier has each unit on its own pinned thread, even if none ever waits.
            if self.threads == 0 {
                sync_cube();
            }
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
            let counter = &counters.words[owner * COUNTER_PITCH];
            let word = counter.load();
            let taken = select(word & !COUNT == counters.tag, word & COUNT, 0);
            let first = owner * self.share + taken as usize * self.length;
            let end = min(min(first + self.length, (owner + 1) * self.share), self.items);
            if first >= end {
                cursor.finished += 1;
            } else if counter.compare_exchange_weak(word, counters.tag + taken + 1) == word {
                cursor.first = select(first == cursor.item, cursor.first, first);
                cursor.item = first;
                cursor.end = end;
            }
        }
    }
}
