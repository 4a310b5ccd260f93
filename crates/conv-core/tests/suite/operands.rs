//! The checks that make unchecked launches sound, and the widths and addresses that follow.

use conv_core::{
    Error, Operand,
    cubecl::prelude::{AddressType, DeviceProperties},
    internal::{CHANNEL, Device, Dispatch, Layout, Operands, Target, WIDTH},
    tensor::{Element, MemoryOrder, TensorHandle},
};
use testkit::{Runtime, client};

const INPUT: Operand = Operand::Input;

/// A view of f32 into `buffer` from a byte offset.
fn view(buffer: &TensorHandle, offset: u64, shape: &[usize], strides: &[usize]) -> TensorHandle {
    TensorHandle::new(buffer.handle.clone().offset_start(offset), shape, strides, f32::TYPE)
}

fn buffer(elements: usize) -> TensorHandle {
    conv_core::tensor::upload(client(), [elements], &vec![0.0f32; elements]).unwrap()
}

fn input_error(tensor: &TensorHandle) -> Error {
    Operands::new(client()).input(INPUT, tensor).unwrap_err()
}

#[test]
fn malformed_handles_are_refused() {
    let buffer = buffer(256);
    let error = |offset, shape: &[usize], strides: &[usize]| {
        input_error(&view(&buffer, offset, shape, strides))
    };
    assert_eq!(
        error(4, &[16, 16], &[16, 1]),
        Error::BufferTooShort { operand: INPUT, expected: 1024, found: 1020 }
    );
    assert_eq!(
        error(4096, &[1], &[1]),
        Error::BufferTooShort { operand: INPUT, expected: 4, found: 0 }
    );
    assert_eq!(
        error(2, &[4], &[1]),
        Error::Misaligned { operand: INPUT, offset: 2, element_size: 4 }
    );
    assert_eq!(error(0, &[2, 3], &[1, usize::MAX]), Error::Overflow { operand: INPUT, axis: 1 });

    let mut unstrided = view(&buffer, 0, &[2, 3], &[3, 1]);
    *unstrided.metadata.strides_mut() = [1].into();
    assert_eq!(
        input_error(&unstrided),
        Error::StrideCount { operand: INPUT, expected: 2, found: 1 }
    );

    let mut tiled = view(&buffer, 0, &[2, 2, 4, 4], &[32, 16, 4, 1]);
    tiled.metadata.tiling = conv_core::cubecl::zspace::Tiling::new(&[2, 2]).unwrap();
    assert_eq!(input_error(&tiled), Error::Tiled { operand: INPUT });
}

#[test]
fn a_tensor_of_another_client_is_refused() {
    let mut others =
        [Runtime::Wgpu, Runtime::Vulkan].into_iter().filter_map(|runtime| runtime.open().ok());
    let other = others.find(|other| other.service_id() != client().service_id());
    let obstacle = other.is_none().then(|| "there is no second client".into());
    testkit::coverage::unless(obstacle, "operands", "foreign device", testkit::Dtype::F32, || {
        let foreign = conv_core::tensor::upload(&other.unwrap(), [1], &[0.0f32]).unwrap();
        assert_eq!(input_error(&foreign), Error::ForeignDevice { operand: INPUT });
    });
}

#[test]
fn an_output_may_share_a_buffer_but_no_bytes() {
    let buffer = buffer(8);
    let input = view(&buffer, 0, &[4], &[1]);
    let check = |output: TensorHandle| {
        let mut operands = Operands::new(client());
        operands.input(INPUT, &input)?;
        operands
            .output(
                Operand::Output,
                Target::<()>::Given(&output),
                &[4],
                f32::TYPE,
                MemoryOrder::ChannelsFirst,
            )
            .map(drop)
    };
    assert_eq!(check(view(&buffer, 16, &[4], &[1])), Ok(()));
    assert_eq!(
        check(view(&buffer, 12, &[4], &[1])),
        Err(Error::Aliased { operand: Operand::Output, other: INPUT })
    );
    assert_eq!(
        check(view(&buffer, 16, &[4], &[0])),
        Err(Error::SelfOverlap { operand: Operand::Output, axis: 0, expected: 1, found: 0 })
    );
}

#[test]
fn a_vector_divides_the_extent_the_start_and_every_other_stride() {
    let width = |shape: [usize; 3], strides: [usize; 3], start, axis| {
        Layout::new(&shape, &strides, start, f32::TYPE).vector_width(axis, 8)
    };
    assert_eq!(width([2, 16, 5], [80, 1, 16], 0, CHANNEL), 8);
    assert_eq!(width([2, 16, 5], [80, 1, 16], 0, WIDTH), 1);
    assert_eq!(width([2, 12, 5], [80, 1, 16], 0, CHANNEL), 4);
    assert_eq!(width([2, 16, 5], [80, 1, 16], 2, CHANNEL), 2);
    assert_eq!(width([2, 16, 5], [81, 1, 16], 0, CHANNEL), 1);
    assert_eq!(width([1, 16, 5], [81, 1, 16], 0, CHANNEL), 8);
}

#[test]
fn addresses_widen_past_2_to_the_31() {
    let mut device = client().properties().clone();
    device.register_address_type(AddressType::U64);
    let address = |device: &DeviceProperties, index_bound| {
        Dispatch::new(Device::new(device.clone().into()), 1, 1, [], index_bound)
            .map(|dispatch| dispatch.address)
    };
    assert_eq!(address(&device, (1 << 31) - 1), Ok(AddressType::U32));
    assert_eq!(address(&device, 1 << 31), Ok(AddressType::U64));

    device.features.types.address.remove(&AddressType::U64);
    assert_eq!(
        address(&device, 1 << 31),
        Err(Error::DeviceLimit { resource: "addresses", needed: 1 << 31, allowed: (1 << 31) - 1 })
    );
}

#[test]
fn the_cubes_that_round_a_grid_up_count_towards_its_addresses() {
    let mut device = client().properties().clone();
    device.register_address_type(AddressType::U64);
    device.hardware.max_cube_count = (65_535, 65_535, 65_535);
    // The units with work stay below 2^31, and the idle ones after them do not.
    let dispatch = Dispatch::new(Device::new(device.into()), (1 << 30) - 1, 2, [], 0).unwrap();
    assert_eq!(dispatch.address, AddressType::U64);
}
