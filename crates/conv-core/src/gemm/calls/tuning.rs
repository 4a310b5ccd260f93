//! Letting CubeCL's tuner pick among the kernels that can run a problem.

use std::sync::Arc;

use cubecl::{
    prelude::Client,
    tune::{LocalTuner, Tunable, TunableSet, TuneInputs},
};

use crate::{
    Variant,
    gemm::{plan::VARIANTS, problem::Problem},
    internal::Layout,
};

static TUNER: LocalTuner<String, String> = LocalTuner::new("cubeconv");

/// Everything about a problem that a kernel's speed can depend on.
pub fn problem_key(job: &str, problem: &Problem) -> String {
    let layout = |layout: &Layout| (layout.shape, layout.strides);
    let axes = problem.axes.map(|axis| (axis.phases, axis.row_step, axis.tap_step, axis.lead));
    let tensors: Vec<_> = problem.tensors().map(layout).collect();
    format!("{job} {} {axes:?} {tensors:?}", problem.source.dtype)
}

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

pub struct Candidates<'a, K> {
    client: &'a Client,
    key: String,
    kernels: Vec<(Variant, K)>,
}

impl<'a, K: Sync> Candidates<'a, K> {
    /// The variants that `kernel` can plan, if there are any but the baseline.
    pub fn new(
        client: &'a Client,
        problem: String,
        kernel: impl Fn(Variant) -> Option<K>,
    ) -> Option<Self> {
        let tuned = VARIANTS.iter().filter(|&&variant| variant != Variant::Scalar);
        let kernels: Vec<_> =
            tuned.filter_map(|&variant| Some((variant, kernel(variant)?))).collect();
        // The tuner panics if its cached winner cannot run, so the key lists those that can.
        let names: Vec<_> = kernels.iter().map(|(variant, _)| variant.name()).collect();
        let key = format!("{problem} {}", names.join(" "));
        (!kernels.is_empty()).then_some(Self { client, key, kernels })
    }

    /// The kernel that the tuner has settled on, if it has.
    pub fn winner(&self) -> Option<&K> {
        let device = self.device();
        self.kernel(TUNER.fastest_identity(&device, &tunables(&device), &self.key)?)
    }

    /// Every trial writes the same result, which no kernel reads.
    pub fn launch_fastest(&self, launch: impl Fn(&K) + Sync) {
        let trial = Trial {
            key: &self.key,
            launch: &|variant| self.kernel(variant).map(&launch).is_some(),
        };
        let device = self.device();
        TUNER.execute(&device, self.client, tunables(&device), trial);
    }

    fn kernel(&self, variant: Variant) -> Option<&K> {
        self.kernels.iter().find(|(candidate, _)| *candidate == variant).map(|(_, kernel)| kernel)
    }

    /// It names a file of the cache.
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
