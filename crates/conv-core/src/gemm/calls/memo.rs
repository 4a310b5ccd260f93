//! The plans that a thread has settled on, so that a repeated call neither searches nor tunes.

use std::{any::Any, cell::RefCell, collections::HashMap, rc::Rc};

use cubecl::prelude::Client;
use cubecl_common::device::ServiceId;

use crate::{
    Policy, Variant,
    gemm::{parts::weights::Format, problem::Problem},
};

/// A network has far fewer layers. Sizes that never repeat start the memo afresh at this many.
const CAPACITY: usize = 1024;

/// With the device and the policy, all that a plan depends on.
#[derive(PartialEq, Eq, Hash)]
pub enum Subject {
    Gather(Problem, Option<(Variant, Format)>),
    Reduction(Problem),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Key(ServiceId, Policy, Subject);

thread_local! {
    static PLANS: RefCell<HashMap<Key, Rc<dyn Any>>> = RefCell::default();
}

impl Key {
    pub fn new(client: &Client, policy: Policy, subject: Subject) -> Self {
        Self(client.service_id(), policy, subject)
    }

    pub fn recall<K: 'static>(&self) -> Option<Rc<K>> {
        // A call from another thread-local's destructor may find the memo gone.
        PLANS.try_with(|plans| plans.borrow().get(self).cloned()).ok()??.downcast().ok()
    }

    pub fn remember<K: 'static>(self, plan: Rc<K>) {
        let _ = PLANS.try_with(|plans| {
            let mut plans = plans.borrow_mut();
            if plans.len() == CAPACITY {
                plans.clear();
            }
            plans.insert(self, plan);
        });
    }
}
