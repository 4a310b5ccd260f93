//! What CubeCL knows of a Vulkan driver and does not report.

use cubecl::prelude::Client;

/// Whether the driver behind a SPIR-V client has `VK_KHR_workgroup_memory_explicit_layout`.
///
/// There is no answer for another client, or where this crate's `vulkan` feature is off.
#[cfg(not(all(feature = "vulkan", not(any(target_family = "wasm", target_vendor = "apple")))))]
pub fn has_explicit_layouts(_: &Client) -> Option<bool> {
    None
}

/// Whether the driver behind a SPIR-V client has `VK_KHR_workgroup_memory_explicit_layout`.
///
/// A client does not lead to its adapter, so this asks every adapter of that name.
#[cfg(all(feature = "vulkan", not(any(target_family = "wasm", target_vendor = "apple"))))]
pub fn has_explicit_layouts(client: &Client) -> Option<bool> {
    use std::sync::LazyLock;

    use cubecl::{future::block_on, wgpu::wgpu};

    // Kept for good, because Vulkan's loader can crash when an instance is dropped beside other threads.
    static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
        wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: wgpu::Backends::VULKAN,
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        })
    });
    if client.name() != "wgpu<spirv>" {
        return None;
    }
    let has_them = |adapter: &wgpu::Adapter| {
        // SAFETY: the adapter is only read.
        let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
        let driver = adapter.physical_device_capabilities();
        Some(driver.supports_extension(c"VK_KHR_workgroup_memory_explicit_layout"))
    };
    block_on(INSTANCE.enumerate_adapters(wgpu::Backends::VULKAN))
        .iter()
        .filter(|adapter| adapter.get_info().name == client.properties().identity.name)
        .filter_map(has_them)
        .min()
}
