//! Every benchmark row gets a legal and sensible plan on each real device of `testkit::devices`.

use anyhow::{Result, ensure};
use conv_core::{Plan, Policy, Variant, internal::Device, tensor};
use testkit::{Dtype, client, devices};
use xtask_portable::operation::{self, Roles, gradient_roles};

use super::layer::{self, Layer};

/// The forward plan, then those of the backward pass.
fn plans(layer: &Layer) -> Result<Vec<Plan>> {
    let (shapes, output) = (layer.shapes(), layer.output_shape()?);
    let policy = Policy::new().precision(layer.precision);
    let operation = operation::build(&layer.options, &shapes, policy)?;
    let operands = shapes.0.iter().map(|(role, shape)| (role.clone(), shape));
    let results = ["output", "grad_output", "indices"].map(|role| (role.into(), &output));
    let placeholder = |(role, shape): (String, &Vec<usize>)| {
        let (dtype, order) = layer.storage(&role);
        let dtype = if role == "indices" { Dtype::I32 } else { dtype };
        Ok((role, tensor::placeholder(client(), shape, dtype.elem(), order)?))
    };
    let tensors = results.into_iter().chain(operands).chain(gradient_roles(&shapes));
    let tensors = Roles(tensors.map(placeholder).collect::<Result<_>>()?);
    let forward = operation.plan_forward(client(), &tensors)?;
    Ok([vec![forward], operation.plan_backward(client(), &tensors)?].concat())
}

fn check(device: &'static Device, mut layer: Layer) -> Result<()> {
    let on_device = [layer.dtype, Dtype::F16].into_iter().find(|t| device.has_type(t.elem()));
    layer.dtype = on_device.unwrap_or(Dtype::F32);
    let plans = device.stand_in(|| plans(&layer))?;
    for plan in &plans {
        let most_units = device.hardware.max_units_per_cube as usize;
        let fits = plan.launches().iter().all(|launch| launch.units() <= most_units);
        ensure!(fits, "too many units in a cube: {plan}");
    }
    if !layer.shapes.contains_key("weight") {
        return Ok(());
    }
    let has_matrices = layer.dtype != Dtype::F32 && !device.features.matmul.cmma.is_empty();
    // The bias gradient, which comes last, is no GEMM.
    for plan in &plans[..3] {
        ensure!(plan.variant() != Variant::Scalar, "the last resort: {plan}");
        let uses_matrices = plan.variant().name().contains("mma");
        ensure!(uses_matrices || !has_matrices || layer.class != "wide", "no matrices: {plan}");
        let cubes = plan.launches().iter().map(|launch| launch.cubes()).max();
        ensure!(cubes >= Some(device.parallelism / 2), "most of the card is idle: {plan}");
    }
    Ok(())
}

#[test]
fn every_row_has_a_legal_and_sensible_plan_on_each_device() -> Result<()> {
    let folder = crate::cargo::root().join("xtask");
    let lists = ["layers.json", "layers-as-called.json", "layers-odd.json"];
    let mut faults = Vec::new();
    for mut properties in devices::all() {
        // The rows are larger than the least buffer that a browser may offer.
        properties.memory.max_page_size = properties.memory.max_page_size.max((2 << 30) - 1);
        let device = Device::new(properties.into());
        for list in lists {
            for layer in layer::select(Some(&folder.join(list)), "")? {
                let place = format!("{} on {}", layer.name, device.identity.name);
                faults.extend(check(device, layer).err().map(|fault| format!("{place}: {fault}")));
            }
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
