//! Letting CubeCL's tuner pick among the kernels that can run a problem.

use std::sync::Arc;

use cubecl::{
    prelude::Client,
    tune::{LocalTuner, Tunable, TunableSet, TuneInputs},
};

use crate::{
    Variant,
    gemm::families::{VARIANTS, family_of},
    internal::{Device, Runner, Schedule},
};

static TUNER: LocalTuner<String, String> = LocalTuner::new("cubeconv");

/// What the tuner hands to each variant's trial.
#[derive(Clone, Copy)]
struct Trial<'a> {
    key: &'a str,
    /// Launches a variant, and says whether it could.
    launch: &'a (dyn Fn(Variant) -> bool + Sync),
}

struct Trials;

impl TuneInputs for Trials {
    type At<'a> = Trial<'a>;
}

pub struct Candidates<'a> {
    client: &'a Client,
    key: String,
    schedules: Vec<Arc<Schedule>>,
}

impl<'a> Candidates<'a> {
    /// The variants that `plan` can schedule, of those that could win, if there are any.
    pub fn new(
        client: &'a Client,
        problem: String,
        plan: impl Fn(Variant) -> Option<Schedule>,
    ) -> Option<Self> {
        let tuned = VARIANTS
            .iter()
            .copied()
            .filter(|&variant| family_of(variant).is_worth_tuning(Device::of(client)));
        let schedules: Vec<_> = tuned.filter_map(plan).map(Arc::new).collect();
        // The tuner panics if its cached winner cannot run, so the key lists those that can.
        let names: Vec<_> = schedules.iter().map(|schedule| schedule.variant.name()).collect();
        let key = format!("{problem} {}", names.join(" "));
        (!schedules.is_empty()).then_some(Self { client, key, schedules })
    }

    /// The schedule that the tuner has settled on, if it has.
    pub fn winner(&self) -> Option<Arc<Schedule>> {
        let device = self.device();
        self.schedule(TUNER.fastest_identity(&device, &tunables(&device), &self.key)?).cloned()
    }

    /// Whether each one's workspace can be had now. The tuner keeps the winner of trials that failed.
    pub fn have_room(&self) -> bool {
        let fits =
            |schedule: &Arc<Schedule>| self.client.check(&schedule.allocate(self.client)).is_ok();
        self.schedules.iter().all(fits)
    }

    /// Every trial writes the same result, which no kernel reads.
    pub fn launch_fastest(&self, run: Runner) {
        let launch = &|variant| self.schedule(variant).map(|schedule| run(schedule)).is_some();
        let device = self.device();
        TUNER.execute(&device, self.client, tunables(&device), Trial { key: &self.key, launch });
    }

    fn schedule(&self, variant: Variant) -> Option<&Arc<Schedule>> {
        self.schedules.iter().find(|schedule| schedule.variant == variant)
    }

    /// The device's name as a file of the cache can have it.
    fn device(&self) -> String {
        let name = format!("{} {}", self.client.name(), self.client.properties().identity.name);
        name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
    }
}

fn tunables(device: &String) -> Arc<TunableSet<String, Trials, (), Variant>> {
    TUNER.init(device, || {
        let set = TunableSet::new_cloning_inputs(|trial: &Trial<'_>| trial.key.to_owned());
        VARIANTS.iter().fold(set, |set, &variant| {
            set.with(Tunable::identified(variant, move |trial: Trial<'_>| {
                if (trial.launch)(variant) { Ok(()) } else { Err("it cannot run this problem") }
            }))
        })
    })
}
