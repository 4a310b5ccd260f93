//! Upload and download.

use conv_core::{
    Error, Operand,
    tensor::{self, Element, MemoryOrder},
};
use proptest::prelude::*;
use testkit::{Dtype, Placement, Poisoned, blank, check_random, client, eighths};

#[test]
fn download_reads_any_placement_in_logical_order() {
    check_random(
        "download",
        64,
        (prop::collection::vec(0..5usize, 1..6), Placement::readable()),
        |(shape, placement)| {
            let placed = Poisoned::input(client(), &eighths(shape, 1), Dtype::F32, *placement);
            let expected: Vec<f32> = placed.values().iter().map(|&value| value as f32).collect();
            assert_eq!(tensor::download::<f32>(client(), &placed.tensor)?, expected);
            Ok(())
        },
    );
}

#[test]
fn channels_last_stores_axis_1_fastest() -> conv_core::Result<()> {
    let uploaded =
        tensor::upload_as(client(), [1, 2, 3], &[1, 2, 3, 10, 20, 30], MemoryOrder::ChannelsLast)?;
    let memory = tensor::TensorHandle::new(uploaded.handle.clone(), [6], [1], i32::TYPE);
    assert_eq!(tensor::download::<i32>(client(), &memory)?, [1, 10, 2, 20, 3, 30]);
    Ok(())
}

#[test]
fn an_odd_count_of_16_bit_values_survives() -> conv_core::Result<()> {
    let values = [1.0, 2.0, 3.0].map(conv_core::half::f16::from_f32);
    assert_eq!(
        tensor::download::<conv_core::half::f16>(
            client(),
            &tensor::upload(client(), [3], &values)?
        )?,
        values
    );
    Ok(())
}

#[test]
fn the_memory_order_of_a_new_tensor_can_be_read_back() -> conv_core::Result<()> {
    for shape in [[2, 3, 4, 5], [2, 1, 4, 5], [1, 3, 4, 1], [2, 3, 1, 1]] {
        for order in [MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast] {
            assert_eq!(
                MemoryOrder::of(&tensor::empty(client(), shape, f32::TYPE, order)?),
                order,
                "{shape:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn bad_transfers_are_refused() {
    assert_eq!(
        tensor::upload(client(), [2, 3], &[0.0f32; 5]).unwrap_err(),
        Error::ValueCount { expected: 6, found: 5 }
    );
    let expected = Error::Type { operand: Operand::Tensor, expected: i32::TYPE, found: f32::TYPE };
    assert_eq!(tensor::download::<i32>(client(), &blank(&[2], Dtype::F32)).unwrap_err(), expected);
}
