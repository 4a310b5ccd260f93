//! Every kernel of the pools against the f64 reference.

use pool3d::{Strategy, VARIANTS, Variant};
use proptest::{
    prelude::{BoxedStrategy, Just, Strategy as _},
    prop_oneof,
    sample::select,
};
use testkit::{
    Dtype, Placement, Window,
    cases::{ImageCase, Layouts},
    check_all, check_random, client, coverage, is_processor,
    reference::Divisor,
};

use super::check::{Case, Pool, Windows};

const OFFSETS: Pool = Pool::Max(Some(Dtype::U8));
const POSITIONS: Pool = Pool::Max(Some(Dtype::I32));
const AVERAGES: [Pool; 3] = [
    Pool::Average(Divisor::Inside),
    Pool::Average(Divisor::WithPadding),
    Pool::Average(Divisor::Fixed(3)),
];
const NORMS: [Pool; 5] =
    [Pool::Lp(1.0), Pool::Lp(2.0), Pool::Lp(3.0), Pool::Lp(0.75), Pool::Lp(f32::INFINITY)];

/// Images with windows that `variant` can take.
fn images(variant: Variant) -> BoxedStrategy<ImageCase> {
    let changed = |layouts, change: fn(&mut [Window])| {
        let image = ImageCase::strategy(layouts).prop_map(move |mut image| {
            change(&mut image.windows);
            image
        });
        image.prop_filter("a window fits", |image| image.fits(false)).boxed()
    };
    let whole_vectors: fn(&mut [Window]) = |windows| {
        let Window { kernel, stride, padding: (before, after), .. } = windows[windows.len() - 1];
        let doubled = Window::new(2 * kernel, 2 * stride, 0);
        windows[windows.len() - 1] = Window { padding: (2 * before, after), ..doubled };
    };
    let small: fn(&mut [Window]) = |windows| {
        for window in windows {
            *window =
                Window { kernel: window.kernel.min(3), stride: window.stride.min(2), ..*window };
        }
    };
    match variant {
        Variant::VectorChannels => ImageCase::strategy(Layouts::VectorChannels).boxed(),
        Variant::VectorWidth => changed(Layouts::VectorWidth, whole_vectors),
        Variant::Unrolled => prop_oneof![
            changed(Layouts::Any, small),
            changed(Layouts::VectorChannels, small),
            changed(Layouts::VectorWidth, small),
        ]
        .boxed(),
        _ => ImageCase::strategy(Layouts::Any).boxed(),
    }
}

fn cases(variant: Variant, pools: &[Pool]) -> BoxedStrategy<Case> {
    let adapts = !matches!(variant, Variant::VectorWidth | Variant::Unrolled);
    let drawn = (images(variant), select(pools.to_vec())).prop_flat_map(move |(image, pool)| {
        let counts: Vec<_> = image.shape[2..].iter().map(|&size| 1..=size + 2).collect();
        let sliding = prop_oneof![Just(Windows::Floor), Just(Windows::Ceil)];
        let windows = match pool {
            Pool::Max(_) | Pool::Average(_) if adapts => {
                prop_oneof![2 => sliding, 1 => counts.prop_map(Windows::Adaptive)].boxed()
            }
            _ => sliding.boxed(),
        };
        windows.prop_map(move |windows| Case { image: image.clone(), windows, pool })
    });
    drawn.boxed()
}

fn each_variant(operator: &str, draws: u32, pools: &[Pool]) {
    let lacks_indices = |_, _| {
        let lacks = pools == [Pool::Max(Some(Dtype::I64))] && !Dtype::I64.is_on(client());
        lacks.then(|| "the device lacks i64".into())
    };
    coverage::each_variant(operator, VARIANTS, lacks_indices, |name, variant, dtype| {
        check_random(name, draws, cases(variant, pools), |case| {
            case.check(Strategy::Force(variant), dtype)
        });
    });
}

#[test]
fn every_max_pool_matches_without_indices() {
    each_variant("max_pool", 2, &[Pool::Max(None)]);
}

#[test]
fn every_max_pool_matches_both_ways_with_offsets() {
    each_variant("max_pool u8 + bwd", 2, &[OFFSETS]);
}

#[test]
fn every_max_pool_matches_both_ways_with_i32_indices() {
    each_variant("max_pool i32 + bwd", 1, &[POSITIONS]);
}

#[test]
fn every_max_pool_matches_both_ways_with_i64_indices() {
    each_variant("max_pool i64 + bwd", 1, &[Pool::Max(Some(Dtype::I64))]);
}

#[test]
fn every_average_matches_both_ways() {
    each_variant("avg_pool + bwd", 2, &AVERAGES);
}

#[test]
fn every_norm_matches_both_ways() {
    each_variant("lp_pool + bwd", 1, &NORMS);
}

#[test]
fn the_heuristic_matches_on_any_layout() {
    let pools = [&[Pool::Max(None), OFFSETS, POSITIONS][..], &AVERAGES, &NORMS[1..3]].concat();
    check_random("pool default", 24, cases(Variant::Scalar, &pools), |case| {
        case.check(Strategy::Heuristic, Dtype::F32)
    });
}

/// Checks each image under each pool, in floor and ceil mode.
fn check_listed(
    images: impl IntoIterator<Item = ImageCase>,
    pools: &[Pool],
    strategy: Strategy,
    dtype: Dtype,
) {
    let modes = images.into_iter().flat_map(|image| {
        let counts = |ceil_mode| {
            let axes = image.windows.iter().zip(&image.shape[2..]);
            Vec::from_iter(axes.map(|(window, &size)| window.count(size, ceil_mode)))
        };
        let floor = image.fits(false).then_some(Windows::Floor);
        let ceil = (image.fits(true) && counts(true) != counts(false)).then_some(Windows::Ceil);
        floor.into_iter().chain(ceil).map(move |windows| (image.clone(), windows))
    });
    let cases = modes.flat_map(|(image, windows)| {
        pools.iter().map(move |&pool| Case { image: image.clone(), windows: windows.clone(), pool })
    });
    check_all("pool", cases, |case| case.check(strategy, dtype));
}

#[test]
fn every_small_geometry_matches() {
    let images = Window::all(4, 4, 2, 3).flat_map(|window| {
        [1, 7].map(|size| ImageCase::new(&[1, 4, size], &[window], Placement::CHANNELS_LAST))
    });
    let pools = [OFFSETS, AVERAGES[0], AVERAGES[1]];
    check_listed(images, &pools, Strategy::Force(Variant::VectorChannels), Dtype::F32);
}

#[test]
fn every_small_geometry_matches_along_the_width() {
    let images = Window::all(4, 4, 2, 2)
        .map(|window| ImageCase::new(&[1, 1, 12], &[window], Placement::CHANNELS_FIRST));
    check_listed(images, &[POSITIONS], Strategy::Heuristic, Dtype::F32);
}

#[test]
fn a_processor_pools_lines_of_any_length_and_alignment() {
    let obstacle = (!is_processor(client())).then(|| "only a processor has that kernel".into());
    let unaligned = Placement { offset: 1, gap: 3, ..Placement::CHANNELS_FIRST };
    let line = |window| ImageCase::new(&[1, 2, 71], &[window], unaligned);
    let windows = [Window::new(3, 2, 1), Window::new(2, 1, 1), Window::new(3, 2, 1)];
    let volume = ImageCase::new(&[2, 3, 5, 4, 29], &windows, unaligned);
    // No other kernel has vectors along such a width.
    let forced = Strategy::Force(Variant::VectorWidth);
    for dtype in [Dtype::F32, Dtype::F16] {
        coverage::unless(obstacle.clone(), "pools", "lines", dtype, || {
            let images = Vec::from_iter(Window::all(3, 4, 2, 2).map(line).chain([volume.clone()]));
            check_listed(images.clone(), &[Pool::Max(None)], forced, dtype);
            check_listed(images, &[AVERAGES[0], AVERAGES[1], NORMS[1]], Strategy::Heuristic, dtype);
        });
    }
}

#[test]
fn every_small_geometry_matches_unrolled() {
    // Each of these is a kernel of its own, so the sweep is narrower.
    let windows = Window::all(3, 3, 1, 2).filter(|window| window.padding.1 == 1);
    let images =
        windows.map(|window| ImageCase::new(&[1, 2, 24], &[window], Placement::CHANNELS_FIRST));
    check_listed(images, &[OFFSETS], Strategy::Force(Variant::Unrolled), Dtype::F32);
}

#[test]
fn every_small_adaptive_pool_matches() {
    let lines = (1..=12).flat_map(|size| (1..=14).map(move |count| (size, count)));
    let cases = lines.flat_map(|(size, count)| {
        let image =
            ImageCase::new(&[1, 4, size], &[Window::new(1, 1, 0)], Placement::CHANNELS_LAST);
        [OFFSETS, AVERAGES[0]].map(|pool| Case {
            image: image.clone(),
            windows: Windows::Adaptive(vec![count]),
            pool,
        })
    });
    check_all("adaptive", cases, |case| case.check(Strategy::Heuristic, Dtype::F32));
}

#[test]
fn the_usual_windows_match_unrolled() {
    let [flat, two, three, halving] =
        [(1, 1, 0), (2, 2, 0), (3, 1, 1), (3, 2, 1)].map(|(k, s, p)| Window::new(k, s, p));
    let images = [[flat, halving, halving], [two; 3], [three; 3]].into_iter().flat_map(|windows| {
        [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST]
            .map(|placement| ImageCase::new(&[2, 8, 5, 7, 16], &windows, placement))
    });
    let unrolled = Strategy::Force(Variant::Unrolled);
    check_listed(images.clone(), &[AVERAGES[0]], unrolled, Dtype::F32);
    // Its vectors are the longest, where the device has such.
    coverage::unless(None, "max_pool", "usual windows", Dtype::F16, || {
        check_listed(images, &[Pool::Max(None), OFFSETS], unrolled, Dtype::F16);
    });
}

#[test]
fn coordinates_past_32_bits_match() {
    let obstacle = coverage::lacks_wide_addresses();
    coverage::unless(obstacle, "pools", "64-bit addresses", Dtype::F32, || {
        let window = Window::new(2, (1 << 32) + 1, 1 << 32);
        let image = ImageCase::new(&[2, 4, 4], &[window], Placement::CHANNELS_LAST);
        check_listed([image], &[POSITIONS, AVERAGES[1]], Strategy::Heuristic, Dtype::F32);
    });
}
