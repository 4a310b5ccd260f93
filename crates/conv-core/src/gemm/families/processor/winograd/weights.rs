//! The packed weight: the direct convolution's panels, and after them their transforms.
//!
//! The plain panels serve outliers, and inputs that are too small for tiles. An item of the kernel
//! is some vectors of K in one panel. It is bound by memory.

use cubecl::prelude::*;

use super::{
    matrices::Role,
    tiling::{Tiles, Tiling},
    transform::{Points, point_of, transform_axes},
};
use crate::{
    Result,
    gemm::{
        coordinates::place_in,
        families::processor::shared::packing::{LastPanel, pack_weight, packed_weight, panel_size},
        problem::Problem,
    },
    internal::{
        Layout, Schedule, launch, saturating_product,
        stretch::{Stretch, Stretches},
    },
};

/// Where the panels lie, in vectors. A transformed one is `[point, K, column]`.
#[derive(Clone, Copy, Debug)]
pub struct WeightLayout {
    in_a_group: usize,
    count: usize,
    plain_size: usize,
    point_pitch: usize,
    tiling: Tiling,
}

impl WeightLayout {
    pub fn new(problem: &Problem, tiling: Tiling) -> Self {
        let microkernel = tiling.microkernel;
        let in_a_group = microkernel.panels(problem.outputs());
        Self {
            in_a_group,
            count: in_a_group.saturating_mul(problem.groups),
            plain_size: panel_size(problem, microkernel),
            point_pitch: tiling.pitch(tiling.k().saturating_mul(microkernel.runs)),
            tiling,
        }
    }

    pub fn transformed_vectors(&self) -> usize {
        saturating_product([self.count, self.tiling.transforms.points(), self.point_pitch])
    }

    pub fn arg(&self) -> WeightPanelsLaunch {
        let plain = self.count * self.plain_size;
        WeightPanelsLaunch::new(self.in_a_group, self.plain_size, plain, self.point_pitch)
    }

    pub fn pack(self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        let (problem, Tiling { microkernel, transforms, .. }) = (*problem, self.tiling);
        let transformed = self.transformed_vectors().saturating_mul(microkernel.lanes);
        let elements =
            packed_weight(&problem, microkernel).index_bound().saturating_add(transformed);
        let packed = schedule.workspace(Layout::row(elements, microkernel.dtype))?;
        let plain = Layout { buffer: packed.buffer, ..packed_weight(&problem, microkernel) };
        pack_weight(schedule, &problem, microkernel, LastPanel::VectorsOverlap, plain)?;

        let items = self.count * self.tiling.k_vectors();
        let work = self.transformed_vectors().saturating_mul(8);
        let (stretches, dispatch) = Stretches::new(schedule, items, work, [&packed], 0)?;
        // SAFETY: the buffer holds both kinds of panel, and an item reads only taps and channels
        // that the weight has.
        schedule.push(
            format!("transform the weight for {transforms}"),
            dispatch,
            move |on| unsafe {
                launch!(transform_weight, on;
                    microkernel.lanes,
                    stretches.arg(),
                    self.tiling.arg(&problem),
                    self.arg(),
                    on.buffer(&packed, packed.index_bound()),
                    microkernel.runs,
                );
            },
        );
        Ok(packed)
    }
}

/// A [`WeightLayout`] on the device. Panels are numbered through all groups.
#[derive(CubeType, CubeLaunch)]
pub struct WeightPanels {
    pub in_a_group: usize,
    pub plain_size: usize,
    pub first_transformed: usize,
    pub point_pitch: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn transform_weight<V: Size>(
    stretch: &Stretch,
    tiles: &Tiles,
    panels: &WeightPanels,
    weights: &mut [Vector<f32, V>],
    #[comptime] runs: usize,
) {
    let transforms = comptime![tiles.transforms];
    let size = comptime![transforms.0.map(|transform| transform.taps)];
    let (k_vectors, vectors) = (tiles.k_vectors(), V::value() * runs);
    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let (panel, k_vector) = (cursor.item / k_vectors, cursor.item % k_vectors);
        let first_taps = tiles.first_taps(k_vector / tiles.vectors);
        let first =
            panels.first_transformed + panel * comptime![transforms.points()] * panels.point_pitch;
        let points =
            Points { first: first + k_vector * vectors, pitch: panels.point_pitch, vectors };
        for index in 0..comptime![size.iter().product::<usize>()].runtime() {
            let (tap, has_tap) = tiles.weight_tap(&first_taps, &place_in(index, size));
            let to = points.first + point_of(index, size, transforms) * points.pitch;
            for lane in 0..V::value() {
                let (channel, has_channel) = tiles.channel::<V>(k_vector % tiles.vectors, lane);
                let exists = has_tap & has_channel;
                let from = panel * panels.plain_size
                    + select(exists, tap * tiles.channels + channel, 0) * runs;
                #[unroll]
                for run in 0..runs {
                    weights[to + lane * runs + run] =
                        select(exists, weights[from + run], Vector::zero());
                }
            }
        }
        transform_axes::<V>(weights, &points, transforms, Role::Weight, 3usize);
        stretch.advance(&mut cursor);
    }
}
