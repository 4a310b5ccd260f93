//! Sharing a launch's items among threads, in stretches of neighbours that share a cache.
//!
//! A thread takes the next stretch when it has finished one. Equal shares would leave the others
//! waiting for whichever thread shares its core with the host. No result depends on who takes what.

use cubecl::prelude::*;

use crate::{
    Result,
    internal::{Bindings, DeviceKind, Dispatch, Layout, Schedule},
    tensor::Element,
};

/// Below this many multiply-adds or moves of a vector, waking the other cores costs more than it saves.
const LEAST_SHARED_WORK: usize = 1 << 16;
/// The stretches that there are for each thread, where there are enough items.
pub const STRETCHES_A_THREAD: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Stretches {
    items: usize,
    length: usize,
    /// Counts the stretches that have been taken, where a thread may take more than one. Its second
    /// word takes what is discarded.
    counter: Option<Layout>,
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
        let device = schedule.device;
        if device.kind != DeviceKind::Processor {
            let dispatch = Dispatch::flat(device, items, tensors, index_bound)?;
            return Ok((Self { items, length: 1, counter: None }, dispatch));
        }
        let threads = if work < LEAST_SHARED_WORK { 1 } else { device.parallelism };
        let dispatch =
            Dispatch::new(device, items.min(1), threads, tensors, index_bound.max(items))?;
        let counter =
            (threads > 1).then(|| schedule.workspace(Layout::row(2, u32::TYPE)).ok()).flatten();
        let length =
            items.div_ceil(threads * if counter.is_some() { STRETCHES_A_THREAD } else { 1 });
        Ok((Self { items, length, counter }, dispatch))
    }

    pub fn is_shared(&self) -> bool {
        self.counter.is_some()
    }

    pub fn arg(&self, on: &Bindings) -> StretchLaunch {
        let counter = self.counter.map(|counter| on.buffer(&counter, 2));
        StretchLaunch::new(self.items, self.length, counter.into())
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Stretch {
    items: usize,
    length: usize,
    counter: ComptimeOption<Box<[Atomic<u32>]>>,
}

/// This thread's number, which is also its first stretch's.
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
}

#[cube]
impl Cursor {
    /// Whether the item is the first of a stretch, so that the thread did not just do the one before.
    pub fn starts(&self) -> bool {
        self.item == self.first
    }
}

#[cube]
impl Stretch {
    /// This unit's first item. Every unit must call it.
    pub fn first(&self) -> Cursor {
        #[comptime]
        if let ComptimeOption::Some(counter) = &self.counter {
            if UNIT_POS == 0 {
                counter[0].store(CUBE_DIM);
            }
            sync_cube();
        }
        let mut cursor = Cursor { item: 0, first: 0, end: 0 };
        self.enter(&mut cursor, thread());
        cursor
    }

    pub fn has(&self, cursor: &Cursor) -> bool {
        cursor.item < cursor.end
    }

    #[allow(clippy::collapsible_if, reason = "the outer test is made at compile time")]
    pub fn advance(&self, cursor: &mut Cursor) {
        cursor.item += 1;
        #[comptime]
        if let ComptimeOption::Some(counter) = &self.counter {
            if cursor.item == cursor.end {
                self.enter(cursor, counter[0].fetch_add(1) as usize);
            }
        }
    }

    /// Stores a value that nothing reads, so that the compiler must still compute it.
    pub fn discard(&self, value: u32) {
        #[comptime]
        if let ComptimeOption::Some(counter) = &self.counter {
            counter[1].store(value);
        }
    }

    fn enter(&self, cursor: &mut Cursor, stretch: usize) {
        cursor.item = stretch * self.length;
        cursor.end = min(cursor.item + self.length, self.items);
        cursor.first = cursor.item;
    }
}
