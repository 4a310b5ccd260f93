//! What planning knows of a device, worked out once from CubeCL's properties.

use std::{
    cell::Cell,
    ops::Deref,
    sync::{Arc, PoisonError, RwLock},
};

use cubecl::{
    features::{Tma, TypeUsage},
    prelude::{Client, DeviceProperties, ElemType},
};
use half::bf16;

use super::{BF16_BITS, expect_within, has_explicit_layouts, stretch::Counter, unavailable};
use crate::{Policy, Result, Variant, tensor::Element};

/// The units that fill one multiprocessor or core.
const BUSY_UNITS: usize = 1024;
/// The terms of a sum beside which one more thread's partial sums cost little. The dearest, those
/// of a Winograd wgrad, cost as much as about 400 terms.
const THREAD_TERMS: usize = 4096;
const MOST_FIXED_THREADS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Gpu,
    /// A graphics driver that runs on the processor, such as Mesa's llvmpipe.
    SoftwareDriver,
    /// CubeCL's `cpu` runtime, where a unit is a thread.
    Processor,
}

/// A device's properties, which it dereferences to, and what follows from them.
#[derive(Clone, Debug)]
pub struct Device {
    properties: Arc<DeviceProperties>,
    pub kind: DeviceKind,
    /// A GPU's multiprocessors, or a processor's cores.
    pub parallelism: usize,
    /// One for each core, where kernels have the instruction that reaches them.
    pub(super) counters: &'static [Counter],
    /// How many vector registers a thread has, and the bytes of each.
    pub vector_registers: usize,
    register_bytes: usize,
    pub has_tensor_maps: bool,
    pub has_wgmma: bool,
    pub has_inline_ptx: bool,
    pub quirks: Quirks,
}

/// Faults of a driver or a runtime that plans must avoid.
#[derive(Clone, Copy, Debug)]
pub struct Quirks {
    /// CubeCL 0.11 writes invalid SPIR-V for shared memory where a driver lacks explicit workgroup
    /// layouts. Mesa 22 is such a driver, and crashes.
    pub shared_memory_crashes: bool,
    /// On Mesa 22 a unit that makes atomics in a loop loses what it does next.
    pub atomics_end_loops: bool,
    /// Mesa's software driver ends a unit's loops after this many iterations, without a word.
    pub most_iterations: usize,
    /// In a browser, one launch cannot write a buffer that it also binds as another operand.
    pub binds_buffers_once: bool,
}

thread_local! {
    /// See [`Device::stand_in`].
    static STAND_IN: Cell<Option<&'static Device>> = const { Cell::new(None) };
}

impl Device {
    /// The description of a client's device. A program has few, so each is kept for good.
    pub fn of(client: &Client) -> &'static Self {
        static KNOWN: RwLock<Vec<&Device>> = RwLock::new(Vec::new());
        let describes = |known: &&Self| std::ptr::eq(&*known.properties, client.properties());
        let known = STAND_IN.get().or_else(|| {
            KNOWN.read().unwrap_or_else(PoisonError::into_inner).iter().copied().find(describes)
        });
        known.unwrap_or_else(|| {
            let device = Self::describe(client.properties_shared(), has_explicit_layouts(client));
            KNOWN.write().unwrap_or_else(PoisonError::into_inner).push(device);
            device
        })
    }

    /// Describes a device that need not be present.
    pub fn new(properties: Arc<DeviceProperties>) -> &'static Self {
        Self::describe(properties, None)
    }

    fn describe(
        properties: Arc<DeviceProperties>,
        shared_memory_works: Option<bool>,
    ) -> &'static Self {
        let DeviceProperties { hardware, features, identity, .. } = &*properties;
        let (kind, parallelism) = match hardware.num_cpu_cores {
            Some(cores) => (DeviceKind::Processor, cores),
            // wgpu reports no count, so these two are guesses. A GPU's is a large card's, because
            // splitting work too finely costs a few percent, and too coarsely half the card.
            None if identity.physical.is_none() => (DeviceKind::SoftwareDriver, 8),
            None => (DeviceKind::Gpu, hardware.num_streaming_multiprocessors.unwrap_or(128)),
        };
        let is_driver = kind == DeviceKind::SoftwareDriver;
        // No property gives Mesa's version. Through SPIR-V it has bytes, and before 26 no matrices.
        let is_mesa_22 =
            is_driver && properties.supports_type(u8::TYPE) && features.matmul.cmma.is_empty();
        let has_tensor_maps = features.tma.contains(Tma::Base);
        let cores = hardware.num_cpu_cores.filter(|_| cfg!(feature = "cpu")).unwrap_or(0);
        Box::leak(Box::new(Self {
            kind,
            parallelism: parallelism as usize,
            counters: Vec::from_iter((0..cores).map(|_| Counter::default())).leak(),
            vector_registers: hardware.vector_register_count.unwrap_or(16) as usize,
            register_bytes: hardware.load_width as usize / 8,
            has_tensor_maps,
            // No property says so, and cards after Hopper have TMA without it.
            has_wgmma: has_tensor_maps && identity.fingerprint == "ptx_sm90",
            // Of the CUDA compilers only NVRTC takes it, and only NVRTC reports asynchronous copies.
            has_inline_ptx: identity.fingerprint.starts_with("ptx_") && features.copy_async,
            quirks: Quirks {
                shared_memory_crashes: shared_memory_works.map_or(is_mesa_22, |works| !works),
                atomics_end_loops: is_mesa_22,
                most_iterations: if is_driver { 65_535 } else { usize::MAX },
                binds_buffers_once: cfg!(target_family = "wasm"),
            },
            properties,
        }))
    }

    /// This device as a GPU with the same driver, so that tests run a GPU's plans on a software one.
    pub fn as_gpu(&self, has_shared_memory: bool) -> &'static Self {
        let shared_memory_crashes = self.quirks.shared_memory_crashes || !has_shared_memory;
        let quirks = Quirks { shared_memory_crashes, ..self.quirks };
        Box::leak(Box::new(Self { kind: DeviceKind::Gpu, quirks, ..self.clone() }))
    }

    /// Plans the calls that `work` makes for this device, so that tests reach other processors' tiles.
    pub fn stand_in<T>(&'static self, work: impl FnOnce() -> T) -> T {
        let before = STAND_IN.replace(Some(self));
        let result = work();
        STAND_IN.set(before);
        result
    }

    pub fn is_gpu(&self) -> bool {
        self.kind == DeviceKind::Gpu
    }

    /// The units that fill the device. Work is split further until it has this many.
    pub fn busy_units(&self) -> usize {
        self.parallelism * BUSY_UNITS
    }

    /// The threads to cut a sum of so many terms for, where its order must not follow from the cores.
    pub fn fixed_threads(&self, policy: &Policy, terms: usize) -> Option<usize> {
        let is_fixed = policy.deterministic && self.kind == DeviceKind::Processor;
        is_fixed.then(|| 1 << (terms / THREAD_TERMS).clamp(2, MOST_FIXED_THREADS).ilog2())
    }

    /// What stands for [`Self::parallelism`] in every choice that changes how such a sum rounds.
    pub fn summing_threads(&self, policy: &Policy, terms: usize) -> usize {
        self.fixed_threads(policy, terms).unwrap_or(self.parallelism)
    }

    /// The same for [`Self::busy_units`].
    pub fn summing_units(&self, policy: &Policy, terms: usize) -> usize {
        self.summing_threads(policy, terms) * BUSY_UNITS
    }

    /// The units that a processor launches for so many threads of work. Each count compiles a
    /// kernel afresh, so there are few of them: 4, 16, 64 and so on, or all cores.
    pub fn units_for(&self, threads: usize) -> usize {
        4usize.pow(threads.max(2).next_power_of_two().ilog2().div_ceil(2)).min(self.parallelism)
    }

    /// The most elements that one access should move: 16 bytes, where the device has such vectors.
    pub fn widest_vector(&self, dtype: ElemType) -> usize {
        let widest = self.io_optimized_vector_sizes(dtype.size()).next().unwrap_or(1);
        widest.min(16 / dtype.size())
    }

    /// The most neighbours that a unit of a streaming kernel should take.
    ///
    /// A processor's thread finds each cell's place alone, so its cells are two registers of f32 long.
    pub fn widest_run(&self, dtype: ElemType) -> usize {
        match self.kind {
            DeviceKind::Processor => 2 * self.register_lanes(f32::TYPE),
            _ => self.widest_vector(dtype),
        }
    }

    /// The elements in one vector register.
    pub fn register_lanes(&self, dtype: ElemType) -> usize {
        (self.register_bytes / dtype.size()).clamp(1, self.hardware.max_vector_size)
    }

    /// Whether kernels can load, convert and store the type.
    pub fn has_type(&self, dtype: ElemType) -> bool {
        let usage = self.type_usage(self.kernel_type(dtype));
        usage.is_superset(TypeUsage::Buffer | TypeUsage::Conversion)
    }

    /// The type in which kernels see the elements of a tensor.
    pub fn kernel_type(&self, dtype: ElemType) -> ElemType {
        if dtype == bf16::TYPE && self.kind == DeviceKind::Processor { BF16_BITS } else { dtype }
    }

    pub fn expect_shared_memory_works(&self, variant: Variant) -> Result<()> {
        if self.quirks.shared_memory_crashes {
            return unavailable(
                variant,
                "its shared memory needs a driver with VK_KHR_workgroup_memory_explicit_layout",
            );
        }
        Ok(())
    }

    pub fn expect_shared_bytes(&self, bytes: usize) -> Result<()> {
        expect_within("bytes of shared memory", bytes, self.hardware.max_shared_memory_size as u64)
    }

    pub fn expect_loops_finish(&self, iterations: usize) -> Result<()> {
        expect_within("loop iterations in a unit", iterations, self.quirks.most_iterations as u64)
    }
}

impl Deref for Device {
    type Target = DeviceProperties;

    fn deref(&self) -> &DeviceProperties {
        &self.properties
    }
}
