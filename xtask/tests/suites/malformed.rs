//! Each defect of a tensor, in each operand of each call.

use conv_core::{Error, Operand, tensor::TensorHandle};
use cubecl::{
    ir::{ElemType, FloatKind},
    zspace::{Strides, Tiling},
};
use cubecl_common::device::{DeviceId, ServiceId};
use im2col::Unfold1d;
use testkit::{Dtype, Placement, blank, check_all, client};

use crate::catalogue::{self, Args, Scene};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    AnAxisMore,
    AnAxisLess,
    AStrideLess,
    AnotherType,
    TooShort,
    StridesOverflow,
    Misaligned,
    Tiled,
    AnotherDevice,
    OverlapsItself,
    OverlapsAnOperand,
}

use Defect::*;

const OF_ANY: [Defect; 9] = [
    AnAxisMore,
    AnAxisLess,
    AStrideLess,
    AnotherType,
    TooShort,
    StridesOverflow,
    Misaligned,
    Tiled,
    AnotherDevice,
];
const OF_A_RESULT: [Defect; 2] = [OverlapsItself, OverlapsAnOperand];

impl Defect {
    /// `other` is another operand of the call.
    fn spoil(self, tensor: &mut TensorHandle, other: Option<&mut TensorHandle>) {
        let (shape, strides) = (tensor.shape().to_vec(), tensor.strides().to_vec());
        let reshaped = |shape: &[usize], strides: &[usize]| {
            TensorHandle::new(tensor.handle.clone(), shape, strides, tensor.dtype)
        };
        match self {
            AnAxisMore => {
                *tensor = reshaped(&[&shape[..], &[1]].concat(), &[&strides[..], &[1]].concat())
            }
            AnAxisLess => *tensor = reshaped(&shape[1..], &strides[1..]),
            AStrideLess => *tensor.metadata.strides_mut() = Strides::from(&strides[1..]),
            AnotherType => tensor.dtype = ElemType::Float(FloatKind::E4M3),
            TooShort => {
                let bytes = (shape.iter().product::<usize>() * tensor.dtype.size()) as u64;
                tensor.handle.offset_end = Some(tensor.handle.size() - bytes + 1);
            }
            StridesOverflow => tensor.metadata.strides_mut()[0] = usize::MAX,
            Misaligned => tensor.handle.offset_start = Some(1),
            Tiled => tensor.metadata.tiling = Tiling::new(&[2]).unwrap(),
            AnotherDevice => tensor.handle.service = ServiceId::of::<()>(DeviceId::new(0, 0)),
            OverlapsItself => tensor.metadata.strides_mut()[0] = 0,
            OverlapsAnOperand => {
                // The larger buffer can hold either.
                let other = other.expect("a call that writes also reads");
                let larger = std::cmp::max_by_key(&tensor.handle, &other.handle, |handle| {
                    handle.size_in_used()
                })
                .clone();
                (tensor.handle, other.handle) = (larger.clone(), larger);
            }
        }
    }

    fn is_named_by(self, error: &Error) -> bool {
        match self {
            AnAxisMore | AnAxisLess => matches!(error, Error::Rank { .. }),
            AStrideLess => matches!(error, Error::StrideCount { .. }),
            AnotherType => {
                matches!(
                    error,
                    Error::Type { .. }
                        | Error::UnsupportedType { .. }
                        | Error::DeviceLacksType { .. }
                )
            }
            TooShort => matches!(error, Error::BufferTooShort { .. }),
            StridesOverflow => matches!(error, Error::Overflow { .. }),
            Misaligned => matches!(error, Error::Misaligned { .. }),
            Tiled => matches!(error, Error::Tiled { .. }),
            AnotherDevice => matches!(error, Error::ForeignDevice { .. }),
            OverlapsItself => matches!(error, Error::SelfOverlap { .. }),
            OverlapsAnOperand => matches!(error, Error::Aliased { .. }),
        }
    }
}

#[test]
fn each_defect_of_each_operand_is_named_and_nothing_is_written() {
    let args = Args::default();
    check_all("defects", catalogue::all(), |entry| {
        let scene = Scene::new(entry, &args, Placement::CHANNELS_FIRST);
        // A call takes all its operands before it checks any, so a refused one tells which they are.
        let mut probe = scene.operands();
        probe.tensors.values_mut().for_each(|tensor| AnotherDevice.spoil(tensor, None));
        assert!((entry.call)(&args, &probe).is_err());
        let roles = probe.taken.into_inner();

        for &role in &roles {
            let others = || roles.iter().filter(|&&other| other != role);
            let of_a_result = OF_A_RESULT.iter().filter(|_| entry.results.contains(&role));
            // An output may be its own residual.
            let with_others = of_a_result
                .flat_map(|&defect| others().map(move |other| (defect, Some(other))))
                .filter(|&pair| pair != (OverlapsAnOperand, Some(&"residual")));
            for (defect, other) in
                OF_ANY.map(|defect| (defect, None)).into_iter().chain(with_others)
            {
                let mut operands = scene.operands();
                let mut tensor = operands.tensors[role].clone();
                defect.spoil(&mut tensor, other.and_then(|other| operands.tensors.get_mut(other)));
                operands.tensors.insert(role, tensor);
                match (entry.call)(&args, &operands) {
                    Err(error) if defect.is_named_by(&error) => {}
                    outcome => {
                        return Err(format!("{defect:?} in {role} gave {:?}", outcome.err()).into());
                    }
                }
            }
        }
        scene.buffers.values().try_for_each(|buffer| buffer.expect_untouched())
    });
}

#[test]
fn a_type_that_the_device_lacks_is_named() {
    for dtype in Dtype::FLOATS {
        let error = Unfold1d::new(1).forward(client(), &blank(&[1, 1, 1], dtype)).err();
        let lacks = Error::DeviceLacksType { operand: Operand::Input, found: dtype.elem() };
        assert_eq!(error, (!dtype.is_on(client())).then_some(lacks));
    }
}
