//! The task: drawing scans with their masks, learning from them, and scoring the result.

use anyhow::Result;
use burn::{
    module::Module,
    tensor::{
        Device,
        activation::{log_sigmoid, sigmoid},
    },
};
use fastrand::Rng;

use super::{
    common::{Schedule, Volumes, train},
    network::UNet,
};

const UNSEEN: usize = 8;

/// Volumes that the network was not trained on, and what it makes of them.
pub struct Segmented {
    pub scans: Volumes,
    pub masks: Volumes,
    pub predictions: Volumes,
}

impl Segmented {
    /// Twice the overlap of the masks with the voxels above one half, over the sum of both.
    pub fn dice(&self, guesses: &Volumes) -> f32 {
        let tally = |count: fn(f32, f32) -> f32| {
            self.masks.zip(guesses, |mask, guess| count(mask, f32::from(guess > 0.5))).mean()
        };
        tally(|mask, guess| 2.0 * mask * guess) / tally(|mask, guess| mask + guess)
    }
}

pub fn learn(device: &Device, schedule: Schedule) -> Result<Segmented> {
    let (training, mut random) = (device.clone().autodiff(), Rng::with_seed(1));
    device.seed(1);
    let network = train(UNet::new(schedule.width, &training), schedule, |network| {
        let (scans, masks) = draw(&mut random, schedule.edge, schedule.batch);
        let signs = masks.upload(&training) * 2.0 - 1.0;
        -log_sigmoid(network.forward(scans.upload(&training)) * signs).mean()
    })?;

    let (scans, masks) = draw(&mut Rng::with_seed(2), schedule.edge, UNSEEN);
    let predictions = Volumes::download(sigmoid(network.valid().forward(scans.upload(device))))?;
    Ok(Segmented { scans, masks, predictions })
}

/// Scans of a ball and a box under noise as strong as their contrast, and their masks.
fn draw(random: &mut Rng, edge: usize, count: usize) -> (Volumes, Volumes) {
    let mut masks = Volumes::new(edge);
    for _ in 0..count {
        let mut between = |low: f32, high: f32| [(); 3].map(|()| low + (high - low) * random.f32());
        let [ball, cuboid] = [(); 2].map(|()| (between(0.3, 0.7), between(0.15, 0.3)));
        masks.push(|at| {
            let offsets = |(centre, radii): ([f32; 3], [f32; 3])| {
                [0, 1, 2].map(|axis| ((at[axis] - centre[axis]) / radii[axis]).powi(2))
            };
            let in_ball = offsets(ball).iter().sum::<f32>() < 1.0;
            f32::from(in_ball || offsets(cuboid).iter().all(|&offset| offset < 1.0))
        });
    }
    let noisy = |mask: &f32| 0.3 + 0.4 * mask + 0.6 * (random.f32() - random.f32());
    (Volumes { edge, values: masks.values.iter().map(noisy).collect() }, masks)
}
