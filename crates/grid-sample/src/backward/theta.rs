//! `grad_theta[n] = Σ gradient(p) ⊗ (p, 1)`, summed in one fixed order.
//!
//! Each unit of a walk writes the sum over its own share. A cube for each entry then adds those up.

use conv_core::{
    Operand, Result,
    internal::{
        DeviceKind, Dispatch, Layout, Packed, Schedule, Strided, WIDTH, launch, saturating_product,
    },
    tensor::{Element, MemoryOrder},
};
use cubecl::prelude::*;

use super::walk::{Share, WalkShape};

/// The most units that [`Dispatch::flat`] gives a cube.
pub const CUBE_UNITS: usize = 256;
/// The shares that a unit adds up before it adds them to its total, so that a long sum does not drift.
const BLOCK: usize = 256;

/// Every unit's sums, as `[N, entries, units]`.
pub struct Partials {
    pub layout: Layout,
    rank: usize,
}

impl Partials {
    pub fn new(schedule: &mut Schedule, walk: &WalkShape, rank: usize) -> Result<Self> {
        let shape = [walk.batch(), rank * (rank + 1), walk.units_of_an_image()];
        let packed = Packed::new(
            schedule.device,
            Operand::Tensor,
            &shape,
            f32::TYPE,
            MemoryOrder::default(),
        )?;
        Ok(Self { layout: schedule.workspace(packed.layout())?, rank })
    }

    pub fn sum_into(self, schedule: &mut Schedule, grad_theta: Layout) -> Result<()> {
        let device = schedule.device;
        let [batch, entries, .., count] = self.layout.shape;
        // A processor's cubes are as large as it has cores, which must not decide the order.
        let is_alone = device.quirks.shared_memory_crashes || device.kind == DeviceKind::Processor;
        let most = if is_alone { 1 } else { device.hardware.max_units_per_cube };
        let units = CUBE_UNITS.min(most as usize);
        device
            .expect_loops_finish(count / units + 2 * count.div_ceil(BLOCK * units) + units + 2)?;
        let (cubes, tensors) = (saturating_product([batch, entries]), [&self.layout, &grad_theta]);
        let dispatch = Dispatch::new(device, cubes, units, tensors, count + BLOCK * units)?;
        // SAFETY: a cube's index is clamped to the entries that both tensors have.
        schedule.push("add up the shares", dispatch, move |on| unsafe {
            launch!(sum_partials, on;
                on.bind(&self.layout),
                on.bind(&grad_theta),
                cubes,
                count,
                self.rank,
                units > 1,
                grad_theta.dtype,
            );
        });
        Ok(())
    }
}

/// One unit's sum, row by row.
#[derive(CubeType)]
pub struct Moments {
    entries: Array<f32>,
    #[cube(comptime)]
    count: usize,
}

#[cube]
impl Moments {
    pub fn zero(#[comptime] rank: usize) -> Moments {
        let count = comptime![rank * (rank + 1)];
        let mut entries = Array::new(count);
        #[unroll]
        for entry in 0..count {
            entries[entry] = 0.0f32;
        }
        Moments { entries, count }
    }

    pub fn add(&mut self, gradient: &Sequence<f32>, point: &Sequence<f32>) {
        let columns = point.len();
        #[unroll]
        for entry in 0..self.count {
            self.entries[entry] +=
                gradient[comptime![entry / columns]] * point[comptime![entry % columns]];
        }
    }

    pub fn write(&self, partials: &mut Strided<f32, Const<1>>, share: &Share) {
        if share.exists {
            #[unroll]
            for entry in 0..self.count {
                let offset = partials.channel_offset(share.batch, entry) + share.unit;
                partials.write::<f32, Const<1>>(offset, 0usize, Vector::new(self.entries[entry]));
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_partials<G: Numeric>(
    partials: &Strided<f32, Const<1>>,
    grad_theta: &mut Strided<G, Const<1>>,
    cubes: usize,
    count: usize,
    #[comptime] rank: usize,
    #[comptime] shares: bool,
    #[define(G)] _type: ElemType,
) {
    let (columns, entries) = comptime![(rank + 1, rank * (rank + 1))];
    let index = min(CUBE_POS, cubes - 1);
    let (batch, entry) = (index / entries, index % entries);
    let (unit, units) = (UNIT_POS as usize, CUBE_DIM as usize);

    let mut sum = 0.0f32;
    for first in range_stepped(unit, count, BLOCK * units) {
        let mut block = 0.0f32;
        for share in range_stepped(first, min(first + BLOCK * units, count), units) {
            block += partials.element::<f32>(partials.channel_offset(batch, entry) + share);
        }
        sum += block;
    }
    if shares {
        let mut sums = Shared::<[f32]>::new_slice(CUBE_UNITS);
        sums[unit] = sum;
        sync_cube();
        for other in 1..select(unit == 0, min(units, count), 1) {
            sum += sums[other];
        }
    }
    if (unit == 0) & (CUBE_POS < cubes) {
        let row = grad_theta.channel_offset(batch, entry / columns);
        let offset = row + entry % columns * grad_theta.stride(WIDTH);
        grad_theta.write::<f32, Const<1>>(offset, 0usize, Vector::new(sum));
    }
}
