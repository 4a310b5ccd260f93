//! Several gathers in one call that share a weight, which is packed once for them all.

use super::{job::Job, packed::Packing};
use crate::{
    Result,
    gemm::{problem::Problem, routes::Routes},
    internal::{Layout, Schedule},
};

pub enum RepeatedGather {
    /// The first gather is to pack the weight.
    ToPack,
    /// Each gather reads the caller's tensor.
    Unpacked,
    /// By this call, so that the tensor is still there for a gather which the packed form does not suit.
    Packed(Packing, Layout),
    /// By the caller.
    Prepacked(Packing, Layout),
}

impl RepeatedGather {
    /// For so many gathers with a weight that is a tensor.
    pub fn new(count: usize) -> Self {
        if count > 1 { Self::ToPack } else { Self::Unpacked }
    }

    /// For so many with the weight of this job.
    pub fn like(job: &Job, count: usize) -> Self {
        match job {
            Job::Packed(_, packing, packed) => Self::Prepacked(packing.clone(), *packed),
            _ => Self::new(count),
        }
    }

    /// The problems must all have the same strides and padding.
    pub fn add_to(&mut self, schedule: &mut Schedule, problem: Problem) -> Result<()> {
        if let Self::ToPack = self {
            let packing = Packing::schedule(schedule, &problem, Routes::EXACT, None);
            *self =
                packing.map_or(Self::Unpacked, |(packing, packed)| Self::Packed(packing, packed));
        }
        let mut add = |job: Job| schedule.briefly(|schedule| job.add_to(schedule));
        match self {
            Self::ToPack | Self::Unpacked => add(Job::Gather(problem)),
            Self::Packed(packing, packed) => add(Job::Packed(problem, packing.clone(), *packed))
                .or_else(|_| add(Job::Gather(problem))),
            Self::Prepacked(packing, packed) => add(Job::Packed(problem, packing.clone(), *packed)),
        }
    }
}
