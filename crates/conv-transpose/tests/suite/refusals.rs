//! Bad arguments get a typed error, and leave the output alone.

use conv_transpose::{ConvTranspose1d, ConvTranspose2d, Error, Operand, Result, tensor};
use testkit::{Dtype, blank, client, is_processor, refusal};

/// The error for an input of `[1, 4, 3, 3]` and an output of `[1, 2, 4, 4]`.
fn error(operation: ConvTranspose2d, weight: &[usize]) -> Error {
    let (input, weight) = (blank(&[1, 4, 3, 3], Dtype::F32), blank(weight, Dtype::F32));
    refusal(&[1, 2, 4, 4], |output| operation.forward_into(client(), &input, &weight, None, output))
}

#[test]
fn paddings_that_are_too_large() {
    let (plain, weight) = (ConvTranspose2d::new(), &[4, 2, 2, 2]);
    let found = error(plain.stride(2).dilation([1, 3]).output_padding([1, 3]), weight);
    assert_eq!(found, Error::OutputPadding { spatial_axis: 1, limit: 3, found: 3 });
    assert_eq!(
        error(plain.padding([(0, 0), (3, 1)]), weight),
        Error::PaddingTooLarge { axis: 3, padding: 4, length: 4 }
    );
}

#[test]
fn a_length_that_overflows() {
    let found = error(ConvTranspose2d::new().stride([usize::MAX, 1]), &[4, 2, 2, 2]);
    assert_eq!(found, Error::Overflow { operand: Operand::Output, axis: 2 });
}

#[test]
fn a_weight_in_the_convolution_order() {
    let found = error(ConvTranspose2d::new(), &[2, 4, 2, 2]);
    assert_eq!(found, Error::Extent { operand: Operand::Weight, axis: 0, expected: 4, found: 2 });
}

#[test]
fn an_output_that_ignores_the_groups() {
    let found = error(ConvTranspose2d::new().groups(2), &[4, 2, 2, 2]);
    assert_eq!(found, Error::Extent { operand: Operand::Output, axis: 1, expected: 4, found: 2 });
}

#[test]
fn an_output_too_large_to_allocate() {
    let operand = blank(&[1, 1, 2, 2], Dtype::F32);
    let found = ConvTranspose2d::new()
        .stride(1 << 24)
        .forward(client(), &operand, &operand, None)
        .unwrap_err();
    assert!(matches!(found, Error::DeviceLimit { resource: "bytes in one buffer", .. }), "{found}");
}

#[test]
fn an_output_size_that_no_output_padding_gives() {
    let size = |size| {
        ConvTranspose1d::new()
            .stride(3)
            .padding(1)
            .output_size(size)
            .output_shape(&[1, 1, 4], &[1, 1, 2])
    };
    assert_eq!((size(9), size(11)), (Ok(vec![1, 1, 9]), Ok(vec![1, 1, 11])));
    for found in [0, 8, 12, usize::MAX] {
        assert_eq!(size(found), Err(Error::OutputSize { axis: 2, least: 9, most: 11, found }));
    }
}

#[test]
fn a_weight_packed_for_another_stride() -> Result<()> {
    let ramp = Vec::from_iter((0..256).map(|index| index as f32));
    let input = tensor::upload(client(), [1, 8, 4], &ramp[..32])?;
    let weight = tensor::upload(client(), [8, 8, 4], &ramp)?;
    let packed = ConvTranspose1d::new().stride(2).pack_weight(client(), &input, &weight)?;
    let other = ConvTranspose1d::new().stride(4);
    let output = other.forward(client(), &input, &packed, None);
    if is_processor(client()) {
        // Its panels are the same for every stride.
        let expected = other.forward(client(), &input, &weight, None)?;
        assert_eq!(
            tensor::download::<f32>(client(), &output?)?,
            tensor::download::<f32>(client(), &expected)?
        );
    } else {
        assert_eq!(output.unwrap_err(), Error::PackedForAnother);
    }
    Ok(())
}
