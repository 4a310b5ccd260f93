//! Weights that are packed once.

use conv_gemm_args::{Conv, Conv1d, Error, Result, Variant};
use testkit::{
    Dtype, Placement, Window, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, ConvTensors, Direction},
    check_all, check_random, client, coverage, is_processor, with_rank, with_windows,
};

use super::{forcing, probe};

#[test]
fn a_weight_packed_for_one_input_serves_another() {
    let variants = [Variant::Registers, Variant::Depthwise, Variant::FmaNarrow, Variant::CmmaSmall];
    let obstacle = |variant, dtype| probe(Direction::Forward, variant, dtype).err();
    coverage::each_variant("conv packed", &variants, obstacle, |name, variant, dtype| {
        check_random(name, 1, ConvCase::strategy(Plain), |case| {
            let larger = ConvCase {
                batch: 3,
                size: case.size.iter().map(|size| size + 5).collect(),
                ..case.clone()
            };
            ConvCheck::new(Direction::Forward, dtype).run(case, |ConvTensors { input, weight, bias, output, .. }| {
                with_rank!(case.size.len(), D in [1, 2, 3] => {
                    let conv = with_windows!(Conv::<D>::new(), D, case);
                    let typical = blank(&larger.input_shape(), dtype);
                    let packed = conv.policy(forcing(variant)).pack_weight(client(), &typical, weight)?;
                    let conv = conv.policy(forcing(variant).strategy(Default::default()));
                    let plan = conv.plan(client(), input, &packed, bias)?;
                    assert_eq!((plan.variant(), plan.launches().len(), plan.workspace()), (variant, 1, 0));
                    conv.forward_into(client(), input, &packed, bias, output)
                })
            })
        });
    });
}

#[test]
fn a_weight_packed_for_whole_patches_serves_any_size_and_layout() {
    let cases = [(0, 0), (4, 0), (0, 4)].into_iter().flat_map(|padding| {
        let window = Window { padding, ..Window::new(4, 4, 0) };
        let layer = |size: &[usize], at| ConvCase::layer(Plain, (3, 16), size, window, at);
        [
            layer(&[9, 14], Placement::CHANNELS_FIRST),
            layer(&[9, 14], Placement::CHANNELS_LAST),
            layer(&[8, 4, 8], Placement::CHANNELS_FIRST),
        ]
    });
    check_all("packed patches", cases, |case| {
        let typical = ConvCase { size: vec![16; case.size.len()], ..case.clone() };
        let typical = blank(&typical.input_shape(), Dtype::F32);
        ConvCheck::new(Direction::Forward, Dtype::F32).run(case, |ConvTensors { input, weight, bias, output, .. }| {
            with_rank!(case.size.len(), D in [2, 3] => {
                let conv = with_windows!(Conv::<D>::new(), D, case);
                let packed = conv.pack_weight(client(), &typical, weight)?;
                let plan = conv.plan(client(), input, &packed, bias)?.to_string();
                let whole_patches = D == 2 && case.windows[0].padding == (0, 0);
                assert_eq!(plan.contains("blocks"), whole_patches && !is_processor(client()), "{plan}");
                conv.forward_into(client(), input, &packed, bias, output)
            })
        })
    });
}

#[test]
fn a_packed_weight_is_refused_for_another_operation() -> Result<()> {
    let [narrow, wide, weight] =
        [[1, 2, 8], [1, 4, 8], [6, 2, 3]].map(|shape| blank(&shape, Dtype::F32));
    let packed = Conv1d::new().pack_weight(client(), &narrow, &weight)?;
    let error = |conv: Conv1d, input| conv.forward(client(), input, &packed, None).unwrap_err();
    assert_eq!(error(Conv1d::new().groups(2), &wide), Error::PackedForAnother);
    assert_eq!(
        error(Conv1d::new().policy(forcing(Variant::Scalar)), &narrow),
        Error::PackedForAnother
    );

    let unpackable =
        Conv1d::new().policy(forcing(Variant::Scalar)).pack_weight(client(), &narrow, &weight);
    assert!(matches!(unpackable, Err(Error::VariantUnavailable { .. })));
    Ok(())
}
