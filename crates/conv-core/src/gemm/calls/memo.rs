//! The schedules that a thread has settled on, so that a repeated call neither searches nor tunes.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;

use super::job::Job;
use crate::{
    Policy,
    internal::{Device, Schedule},
};

/// A network has far fewer layers. Sizes that never repeat start the memo afresh at this many.
const CAPACITY: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    device: *const Device,
    policy: Policy,
    pub job: Job,
}

thread_local! {
    static SCHEDULES: RefCell<HashMap<Key, Arc<Schedule>, RandomState>> = RefCell::default();
}

impl Key {
    pub fn new(device: &'static Device, policy: Policy, job: Job) -> Self {
        Self { device, policy, job }
    }

    pub fn recall(&self) -> Option<Arc<Schedule>> {
        // A call from another thread-local's destructor may find the memo gone.
        SCHEDULES.try_with(|schedules| schedules.borrow().get(self).cloned()).ok()?
    }

    pub fn remember(self, schedule: Arc<Schedule>) {
        let _ = SCHEDULES.try_with(|schedules| {
            let mut schedules = schedules.borrow_mut();
            if schedules.len() == CAPACITY {
                schedules.clear();
            }
            schedules.insert(self, schedule);
        });
    }
}
