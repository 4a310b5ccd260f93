//! Any arguments get the right result or a typed error, and never a panic.

use std::{cell::Cell, collections::BTreeMap};

use conv_core::{
    Policy, Precision,
    Strategy::Force,
    internal::Device,
    tensor::{self, MemoryOrder, TensorHandle},
};
use cubecl::{server::Handle, zspace::Strides};
use proptest::{prelude::*, sample::select};
use testkit::{Dtype, Failure, Placement, check_all, check_random, client};

use crate::catalogue::{self, Args, Entry, Family, Kind, Operands, Scene};

const SMALL: [usize; 5] = [0, 1, 2, 3, 5];
const HUGE: [usize; 7] = [
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) + 1,
    1 << 62,
    usize::MAX / 2 + 1,
    usize::MAX - 1,
    usize::MAX,
];

/// One number among the arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Knob {
    Batch,
    Channels,
    Extent,
    Kernel,
    Stride,
    Before,
    After,
    Dilation,
    OutputPadding,
    Groups,
    Divisor,
    Exponent,
    Size,
    FirstRow,
    EndRow,
    Workspace,
}

/// A knob, its spatial axis if it has one, and its new value.
type Turn = (Knob, usize, usize);

impl Knob {
    const IMAGE: [Self; 3] = [Self::Batch, Self::Channels, Self::Extent];
    const WINDOW: [Self; 5] =
        [Self::Kernel, Self::Stride, Self::Before, Self::After, Self::Dilation];

    /// Those of a family's arguments, apart from its image.
    fn of(family: Family) -> Vec<Self> {
        let window = |more: &[Self]| [&Self::WINDOW, more].concat();
        match family {
            Family::Conv => window(&[Self::Groups, Self::Workspace]),
            Family::ConvTranspose => window(&[Self::Groups, Self::OutputPadding, Self::Workspace]),
            Family::AvgPool => window(&[Self::Divisor]),
            Family::LpPool => window(&[Self::Exponent, Self::Workspace]),
            Family::MaxPool | Family::Unfold | Family::Fold | Family::Im2col | Family::Col2im => {
                window(&[])
            }
            Family::Rows => vec![Self::FirstRow, Self::EndRow],
            _ => vec![Self::Size, Self::Size, Self::Workspace],
        }
    }

    fn turn(self, args: &mut Args, axis: usize, value: usize) {
        let window = &mut args.windows[axis];
        match self {
            Self::Batch => args.image[0] = value,
            Self::Channels => args.image[1] = value.saturating_mul(2),
            Self::Extent => args.image[axis + 2] = value,
            Self::Kernel => window.kernel = value,
            Self::Stride => window.stride = value,
            Self::Before => window.padding.0 = value,
            Self::After => window.padding.1 = value,
            Self::Dilation => window.dilation = value,
            Self::OutputPadding => args.output_padding[axis] = value,
            Self::Groups => args.groups = value,
            Self::Divisor => args.divisor = Some(value),
            Self::Exponent if value > 5 => args.p = [f32::NAN, f32::NEG_INFINITY, -1.0][axis],
            Self::Exponent => args.p = value as f32,
            Self::Size => args.size[axis] = value,
            Self::FirstRow => args.rows.start = value,
            Self::EndRow => args.rows.end = value,
            Self::Workspace => args.policy = args.policy.workspace_limit(value),
        }
    }
}

fn turns(knobs: Vec<Knob>, values: Vec<usize>, most: usize) -> impl Strategy<Value = Vec<Turn>> {
    prop::collection::vec((select(knobs), 0..3usize, select(values)), 0..=most)
}

fn turned(turns: impl IntoIterator<Item = Turn>) -> Args {
    let mut args = Args::default();
    turns.into_iter().for_each(|(knob, axis, value)| knob.turn(&mut args, axis, value));
    args
}

fn entries(kinds: &'static [Kind]) -> impl Strategy<Value = &'static Entry> {
    select(Vec::from_iter(catalogue::all().iter().filter(|entry| kinds.contains(&entry.kind))))
}

/// Whether the call was accepted.
fn is_right_or_refused(entry: &Entry, args: &Args, placement: Placement) -> Result<bool, Failure> {
    let scene = Scene::new(entry, args, placement);
    let Ok(returned) = (entry.call)(args, &scene.operands()) else {
        return scene.expect_untouched().map(|()| false);
    };
    // An empty batch may have images of any size, which a reference would walk through all the same.
    let is_empty = |result: &TensorHandle| result.shape()[0] == 0;
    if args.image[0] == 0 && !scene.is_tame && returned.tensors.first().is_some_and(is_empty) {
        return Ok(true);
    }
    // A huge kernel comes with a weight of the usual one, which is all that these calls go by.
    let mut args = args.clone();
    if matches!(entry.family, Family::Conv | Family::ConvTranspose) {
        let weight = scene.values("weight");
        args.windows
            .iter_mut()
            .zip(&weight.shape()[2..])
            .for_each(|(window, &kernel)| window.kernel = kernel);
    }
    Scene { args: &args, ..scene }.expect_right(&returned.tensors).map(|()| true)
}

#[test]
fn every_call_is_right_on_the_usual_arguments() {
    check_all("usual", catalogue::all(), |entry| {
        match is_right_or_refused(entry, &Args::default(), Placement::CHANNELS_FIRST)? {
            true => Ok(()),
            false => Err("it was refused".into()),
        }
    });
}

/// One huge number at most, since two can make a valid problem that no reference could finish.
#[test]
fn a_launching_call_is_right_or_refused_with_its_outputs_untouched() {
    let cases = entries(&[Kind::New, Kind::Into]).prop_flat_map(|entry| {
        let knobs = Knob::of(entry.family);
        let small = turns([&knobs[..], &Knob::IMAGE].concat(), SMALL.into(), 2);
        let layouts = select(vec![Placement::CHANNELS_FIRST, Placement::STRIDED]);
        (Just(entry), small, turns(knobs, HUGE.into(), 1), any::<bool>(), layouts)
    });
    let outcomes = [Cell::new(0), Cell::new(0)];
    // A large card would accept a result of 2³¹ values, which no reference could hold.
    let mut properties = client().properties().clone();
    properties.memory.max_page_size = properties.memory.max_page_size.min(128 << 20);
    Device::new(properties.into()).stand_in(|| {
        check_random("launching", 300, cases, |(entry, small, huge, ceil_mode, placement)| {
            let args = Args { ceil_mode: *ceil_mode, ..turned(small.iter().chain(huge).copied()) };
            outcomes[usize::from(is_right_or_refused(entry, &args, *placement)?)]
                .update(|count| count + 1);
            Ok(())
        });
    });
    assert!(outcomes.iter().all(|count| count.get() >= 50), "refused and accepted: {outcomes:?}");
}

/// A tensor that claims a buffer of any size and owns none, which a plan cannot tell.
fn phantom(shape: &[usize], dtype: Dtype, (order, step): (MemoryOrder, usize)) -> TensorHandle {
    let mut fastest_first = Vec::from_iter((0..shape.len()).rev());
    if order == MemoryOrder::ChannelsLast && shape.len() > 2 {
        fastest_first[..shape.len() - 1].rotate_right(1);
    }
    let (mut strides, mut stride) = (Strides::from(shape), step);
    for axis in fastest_first {
        strides[axis] = stride;
        stride = stride.saturating_mul(shape[axis]);
    }
    let stream = client().empty(1).stream;
    TensorHandle::new(
        Handle::new(client().service_id(), stream, u64::MAX),
        shape,
        strides,
        dtype.elem(),
    )
}

fn policies() -> impl Strategy<Value = Policy> {
    let variants = [conv_gemm_args::VARIANTS, pool3d::VARIANTS, im2col::VARIANTS].concat();
    (prop::option::weighted(0.3, select(variants)), any::<bool>()).prop_map(
        |(variant, deterministic)| {
            let policy = Policy::new().precision(Precision::Tf32).deterministic(deterministic);
            variant.map_or(policy, |variant| policy.strategy(Force(variant)))
        },
    )
}

#[test]
fn a_plan_for_any_sizes_fits_the_device_or_is_refused() {
    let cases = entries(&[Kind::Plan]).prop_flat_map(|entry| {
        let knobs = [&Knob::of(entry.family)[..], &Knob::IMAGE].concat();
        let values = [&SMALL[..], &[64, 255, 1000, 70_000], &HUGE].concat();
        let orders = select(vec![MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast]);
        let layout = (orders, select(vec![0, 0, 1, 1, 1, 1 << 31, usize::MAX]));
        let dtypes = select(vec![Dtype::F32, Dtype::F32, Dtype::F16, Dtype::Bf16, Dtype::F64]);
        (Just(entry), turns(knobs, values, 6), any::<bool>(), policies(), layout, dtypes)
    });
    let (hardware, accepted) = (&client().properties().hardware, Cell::new(0));
    check_random("plans", 40_000, cases, |(entry, turns, ceil_mode, policy, layout, dtype)| {
        let mut args = Args { ceil_mode: *ceil_mode, policy: *policy, ..Args::default() };
        turns.iter().for_each(|&(knob, axis, value)| knob.turn(&mut args, axis, value));
        let mut is_valid = true;
        let shapes = entry.family.shapes(&args, |derived| {
            is_valid = derived.is_ok();
            derived.unwrap_or(args.image.into())
        });
        let tensors = shapes.into_iter().map(|(role, shape)| {
            (role, phantom(&shape, if role == "indices" { Dtype::I32 } else { *dtype }, *layout))
        });
        let operands = Operands::new(client(), BTreeMap::from_iter(tensors));
        let Ok(Some(plan)) = (entry.call)(&args, &operands).map(|returned| returned.plan) else {
            return Ok(());
        };
        accepted.update(|count| count + 1);
        let limit =
            turns.iter().rfind(|turn| turn.0 == Knob::Workspace).map_or(usize::MAX, |turn| turn.2);
        let fits = |launch: &conv_core::Launch| {
            launch.units() <= hardware.max_units_per_cube as usize
                && launch.cubes() <= i32::MAX as usize
        };
        // The bias gradient has no use for the arguments, and a fold finds its own image.
        let goes_by_them = !entry.method.ends_with("bias")
            && !matches!(entry.family, Family::Fold | Family::Col2im);
        if plan.workspace() > limit
            || !plan.launches().iter().all(fits)
            || goes_by_them && !is_valid
        {
            return Err(format!("accepted as {plan}").into());
        }
        Ok(())
    });
    assert!(accepted.get() >= 4000, "only {accepted:?} were accepted");
}

#[test]
fn a_tensor_of_any_shape_is_moved_whole_or_refused() {
    let shapes = prop::collection::vec(select([&SMALL[..], &SMALL, &HUGE[3..]].concat()), 0..8);
    let orders = select(vec![MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast]);
    check_random("tensors", 300, (shapes, orders, any::<bool>()), |(shape, order, fills)| {
        let nonzero =
            shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)));
        let count = nonzero
            .map(|count| if shape.contains(&0) { 0 } else { count })
            .filter(|&count| count < 1 << 20);
        let values =
            Vec::from_iter((0..count.unwrap_or(0) + usize::from(!fills)).map(|index| index as f32));
        assert_eq!(
            tensor::empty(client(), shape, Dtype::F32.elem(), *order).is_ok(),
            count.is_some()
        );
        match tensor::upload_as(client(), shape, &values, *order) {
            Ok(uploaded) => {
                assert!(*fills && tensor::download::<f32>(client(), &uploaded)? == values)
            }
            Err(error) => assert!(!fills || count.is_none(), "{error}"),
        }
        Ok(())
    });
}
