//! Views of tensors against ndarray's, and copies between them.

use std::collections::BTreeSet;

use conv_core::{
    Error, Operand,
    internal::Stored,
    tensor::{self, Element, MemoryOrder, TensorHandle},
};
use proptest::prelude::*;
use testkit::{
    Dtype, Failure, Placement, Poisoned, Values, blank, check_all, check_random, client, eighths,
    ndarray::{Axis, concatenate, indices},
};

fn placed(shape: &[usize], placement: Placement) -> Poisoned {
    Poisoned::input(client(), &eighths(shape, 1), Dtype::F32, placement)
}

fn expect(tensor: &TensorHandle, expected: &Values) -> Result<(), Failure> {
    let found = tensor::download::<f32>(client(), tensor)?.into_iter().map(f64::from);
    let found = Values::from_shape_vec(&tensor.shape()[..], found.collect())?;
    testkit::compare(expected, &found, Dtype::I32, 0.0)
}

#[test]
fn narrow_permute_and_expand_show_what_ndarray_s_do() {
    let orders = Just(vec![0, 1, 2, 3]).prop_shuffle();
    let cases = (Placement::readable(), 0..4usize, 0..=3usize, 0..=3usize, orders);
    check_random("views", 64, cases, |(placement, axis, one, other, order)| {
        let (whole, range) = (placed(&[3, 4, 3, 5], *placement), *one.min(other)..*one.max(other));
        let view = tensor::permute(&tensor::narrow(&whole.tensor, *axis, range.clone())?, order)?;
        let values = whole.values();
        let expected = values.slice_axis(Axis(*axis), range.into()).permuted_axes(&order[..]);
        let longer = expected.shape().iter().map(|&extent| if extent == 1 { 2 } else { extent });
        let shape = Vec::from_iter([3].into_iter().chain(longer));
        expect(&view, &expected.to_owned())?;
        expect(&tensor::expand(&view, &shape)?, &expected.broadcast(&shape[..]).unwrap().to_owned())
    });
}

#[test]
fn a_reshape_keeps_the_logical_order_and_is_refused_only_where_it_must_be() {
    let shapes: [&[usize]; 6] =
        [&[48], &[2, 24], &[2, 4, 6], &[2, 2, 2, 1, 6], &[2, 4, 3, 2], &[3, 16]];
    for (placement, served) in [
        (Placement::CHANNELS_FIRST, [true; 6]),
        (Placement::CHANNELS_LAST, [false, false, true, true, true, false]),
    ] {
        let whole = placed(&[2, 4, 2, 3], placement);
        for (shape, is_served) in shapes.into_iter().zip(served) {
            match tensor::reshape(&whole.tensor, shape) {
                Ok(view) => {
                    expect(&view, &whole.values().to_shape(shape).unwrap().to_owned()).unwrap()
                }
                Err(error) => {
                    assert!(!is_served && matches!(error, Error::ReshapeNeedsCopy { .. }))
                }
            }
        }
    }
    assert_eq!(tensor::reshape(&blank(&[0, 3], Dtype::F32), [2, 0]).unwrap().shape()[..], [2, 0]);
}

#[test]
fn a_copy_reaches_any_layout_and_rank_and_leaves_the_gaps() {
    let shapes = prop::collection::vec(prop::sample::select(vec![1, 2, 3, 4, 4, 8]), 1..=7);
    let shapes = shapes.prop_filter("small", |shape| shape.iter().product::<usize>() < 5000);
    let cases = (shapes, Placement::readable(), Placement::writable());
    check_random("copies", 64, cases, |(shape, from, to)| {
        let (input, output) =
            (placed(shape, *from), Poisoned::output(client(), shape, Dtype::F32, *to));
        tensor::copy_into(client(), &input.tensor, &output.tensor)?;
        output.expect(&input.values(), 0.0)
    });
}

#[test]
fn a_transposing_copy_reaches_a_target_whose_elements_lie_apart() -> Result<(), Failure> {
    let shape = [2, 12, 40];
    let input = placed(&shape, Placement::CHANNELS_LAST);
    let output = Poisoned::output(client(), &shape, Dtype::F32, Placement::STRIDED);
    tensor::copy_into(client(), &input.tensor, &output.tensor)?;
    output.expect(&input.values(), 0.0)
}

#[test]
fn concat_joins_any_layouts_and_zeros_are_zeros() {
    check_all("concat", 0..3usize, |&axis| {
        let parts = [
            (4, Placement::CHANNELS_LAST),
            (0, Placement::CHANNELS_FIRST),
            (3, Placement::STRIDED),
        ];
        let parts = parts.map(|(extent, placement)| {
            let mut shape = [2, 4, 300];
            shape[axis] = extent;
            placed(&shape, placement)
        });
        let joined = tensor::concat(client(), parts.iter().map(|part| &part.tensor), axis)?;
        assert_eq!(MemoryOrder::of(&joined), MemoryOrder::ChannelsLast);
        let values = parts.each_ref().map(Poisoned::values);
        expect(&joined, &concatenate(Axis(axis), &values.each_ref().map(|part| part.view()))?)?;

        // Its memory is likely to be what the next tensor gets.
        let shape = joined.shape().to_vec();
        drop(joined);
        let zeros = tensor::zeros(client(), &shape, f32::TYPE, MemoryOrder::ChannelsLast)?;
        expect(&zeros, &Values::zeros(shape))
    });
}

#[test]
fn views_that_are_taken_to_be_apart_share_no_element() {
    let buffer = blank(&[128], Dtype::F32);
    let view = || (0..12usize, [1..4usize, 1..4usize], [0..13usize, 0..13usize]);
    let interleaved = std::cell::Cell::new(0);
    check_random("apart", 20_000, [view(), view()], |views| {
        let tensors = views.map(|(start, shape, strides)| {
            TensorHandle::new(
                buffer.handle.clone().offset_start(4 * start as u64),
                shape,
                strides,
                f32::TYPE,
            )
        });
        let [one, other] = views.map(|(start, shape, strides)| {
            BTreeSet::from_iter(
                indices(shape)
                    .into_iter()
                    .map(|(row, column)| start + row * strides[0] + column * strides[1]),
            )
        });
        let stored = |index: usize| Stored::check(client(), Operand::Tensor, &tensors[index]);
        if stored(0)?.expect_apart_from(&stored(1)?).is_ok() {
            assert!(one.is_disjoint(&other));
            interleaved.update(|count| {
                count + usize::from(one.first() < other.last() && other.first() < one.last())
            });
        }
        Ok(())
    });
    assert!(interleaved.get() > 1000, "only {interleaved:?} interleaved");
}

#[test]
fn bad_views_and_copies_are_named() {
    let [matrix, other, integers] =
        [([2, 3], Dtype::F32), ([2, 4], Dtype::F32), ([2, 3], Dtype::I32)]
            .map(|(shape, dtype)| blank(&shape, dtype));
    let extent = |operand, expected, found| Error::Extent { operand, axis: 1, expected, found };
    for (outcome, expected) in [
        (tensor::narrow(&matrix, 2, ..), Error::NoSuchAxis { axis: 2, rank: 2 }),
        (
            tensor::narrow(&matrix, 1, 2..=3),
            Error::AxisRange { axis: 1, start: 2, end: 4, extent: 3 },
        ),
        (
            tensor::narrow(&matrix, 1, 4..),
            Error::AxisRange { axis: 1, start: 4, end: 3, extent: 3 },
        ),
        (tensor::permute(&matrix, [1, 1]), Error::Permutation { rank: 2, found: vec![1, 1] }),
        (tensor::reshape(&matrix, [5]), Error::ReshapeCount { from: vec![2, 3], to: vec![5] }),
        (tensor::expand(&matrix, [2, 4]), extent(Operand::Tensor, 4, 3)),
        (
            tensor::expand(&matrix, [3]),
            Error::Rank { operand: Operand::Tensor, expected: 1, found: 2 },
        ),
        (tensor::concat(client(), [], 0), Error::NoTensors),
        (tensor::concat(client(), [&matrix, &other], 0), extent(Operand::Input, 3, 4)),
        (tensor::concat(client(), [&matrix], 2), Error::NoSuchAxis { axis: 2, rank: 2 }),
    ] {
        assert_eq!(outcome.unwrap_err(), expected);
    }
    let copy = |output| tensor::copy_into(client(), &matrix, output).unwrap_err();
    assert_eq!(copy(&other), extent(Operand::Output, 3, 4));
    assert!(matches!(copy(&integers), Error::Type { .. }));
    assert!(matches!(copy(&matrix), Error::Aliased { .. }));
    let unbacked =
        tensor::placeholder(client(), [2, 3], f32::TYPE, MemoryOrder::default()).unwrap();
    assert_eq!(copy(&unbacked), Error::Placeholder { operand: Operand::Output });
    assert!(matches!(tensor::download::<f32>(client(), &unbacked), Err(Error::Placeholder { .. })));
}
