//! The task: drawing pairs that differ by a smooth displacement, and learning to undo it.

use std::f32::consts::TAU;

use anyhow::Result;
use burn::{
    module::Module,
    tensor::{Device, Tensor},
};
use fastrand::Rng;

use super::{
    common::{Schedule, Volumes, train},
    network::VoxelMorph,
};

const UNSEEN: usize = 8;
/// What the flow's roughness counts for, beside the mismatch.
const SMOOTHING: f32 = 0.005;

/// Moving, fixed and moved volumes that the network was not trained on.
pub fn learn(device: &Device, schedule: Schedule) -> Result<[Volumes; 3]> {
    let (training, mut random) = (device.clone().autodiff(), Rng::with_seed(1));
    device.seed(1);
    let network = train(VoxelMorph::new(schedule.width, &training), schedule, |network| {
        let [moving, fixed] = draw(&mut random, schedule.edge, schedule.batch)
            .map(|volumes| volumes.upload(&training));
        let (moved, flow) = network.forward(moving, fixed.clone());
        (moved - fixed).square().mean() + roughness(&flow) * SMOOTHING
    })?;

    let [moving, fixed] = draw(&mut Rng::with_seed(2), schedule.edge, UNSEEN);
    let (moved, _) = network.valid().forward(moving.upload(device), fixed.upload(device));
    Ok([moving, fixed, Volumes::download(moved)?])
}

/// The mean squared difference between neighbours, summed over the axes.
fn roughness(flow: &Tensor<5>) -> Tensor<1> {
    let along = |axis: usize| {
        let steps = flow.dims()[axis] - 1;
        (flow.clone().narrow(axis, 1, steps) - flow.clone().narrow(axis, 0, steps)).square().mean()
    };
    along(2) + along(3) + along(4)
}

/// Moving and fixed volumes: one texture, seen straight and through a displacement of about a voxel.
fn draw(random: &mut Rng, edge: usize, count: usize) -> [Volumes; 2] {
    let [mut moving, mut fixed] = [(); 2].map(|()| Volumes::new(edge));
    for _ in 0..count {
        let texture = Waves::new(random, edge as f32 / 8.0);
        let displacement = [(); 3].map(|()| Waves::new(random, edge as f32 / 32.0));
        let brightness = |at| 0.5 + 0.5 * texture.at(at).tanh();
        moving.push(brightness);
        fixed.push(|at| {
            brightness([0, 1, 2].map(|axis| at[axis] + displacement[axis].at(at) / edge as f32))
        });
    }
    [moving, fixed]
}

/// A smooth random field with a variance of 1: a sum of plane waves, each a frequency and a phase.
struct Waves([([f32; 3], f32); 8]);

impl Waves {
    /// With up to `cycles` across the volume on each axis.
    fn new(random: &mut Rng, cycles: f32) -> Self {
        let mut signed = || 2.0 * random.f32() - 1.0;
        Self([(); 8].map(|()| ([(); 3].map(|()| cycles * signed()), signed())))
    }

    fn at(&self, [z, y, x]: [f32; 3]) -> f32 {
        let waves =
            self.0.iter().map(|([a, b, c], phase)| (TAU * (a * z + b * y + c * x + phase)).sin());
        waves.sum::<f32>() / 2.0
    }
}
