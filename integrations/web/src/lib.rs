//! The WebAssembly behind the page: the demo's steps and the case runner, on the browser's GPU.

#![cfg(target_family = "wasm")]

mod faults;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use conv_core::Policy;
use cubecl::prelude::Client;
use cubecl_wgpu::{AutoGraphicsApi, WgpuDevice};
use image::{DynamicImage, RgbaImage};
use js_sys::Function;
use wasm_bindgen::prelude::*;
use xtask_portable::{
    cases::{self, Settings},
    demo::{self, SIDE, STEPS},
};

/// The browser's GPU.
#[wasm_bindgen]
pub struct Gpu(Client);

/// A step that matched its reference.
#[wasm_bindgen(getter_with_clone)]
pub struct Panel {
    /// RGBA, row by row.
    pub pixels: Vec<u8>,
    /// The kernel and its launches, in words.
    pub plan: String,
    /// The time of one call.
    pub milliseconds: f64,
}

/// What running a case file gives.
#[wasm_bindgen(getter_with_clone)]
pub struct Results {
    /// The results file.
    pub file: Vec<u8>,
    /// The line that ends the run.
    pub summary: String,
}

/// The titles of the demo's steps.
#[wasm_bindgen]
pub fn titles() -> Vec<String> {
    STEPS.iter().map(|&(title, _)| title.into()).collect()
}

/// The side of every picture, in pixels.
#[wasm_bindgen]
pub fn side() -> usize {
    SIDE
}

/// The RGBA pixels of the picture that a visitor sees first.
#[wasm_bindgen]
pub fn sample() -> Vec<u8> {
    DynamicImage::from(demo::draw()).into_rgba8().into_raw()
}

#[wasm_bindgen]
impl Gpu {
    /// Opens the default adapter.
    pub async fn open() -> Result<Gpu, JsError> {
        faults::start_collecting();
        let device = WgpuDevice::default();
        let setup =
            cubecl_wgpu::try_init_setup_async::<AutoGraphicsApi>(&device, Default::default());
        setup.await.map_err(|error| JsError::new(&error.to_string()))?;
        Ok(Self(cubecl::Device::from(device).client()))
    }

    /// Runs a step of the demo on a picture's RGBA pixels, checks it and times it.
    pub async fn step(&self, number: usize, pixels: Vec<u8>) -> Result<Panel, JsError> {
        let step = async {
            let (_, prepare) = STEPS.get(number).context("there is no such step")?;
            let picture = RgbaImage::from_raw(SIDE as u32, SIDE as u32, pixels);
            let picture = DynamicImage::from(picture.context("the picture has another size")?);
            prepare(&self.0, &picture.into_rgb32f())?.run(&self.0).await
        };
        let report = faults::checked(step.await).map_err(thrown)?;
        Ok(Panel {
            pixels: DynamicImage::from(report.panel).into_rgba8().into_raw(),
            plan: report.plan.to_string(),
            milliseconds: report.time.as_secs_f64() * 1e3,
        })
    }

    /// Runs a case file, and calls `progress` after each case.
    ///
    /// `settings` is JSON: the type's name, the layout, and whether to be deterministic.
    pub async fn run_cases(
        &self,
        file: Vec<u8>,
        settings: String,
        progress: Function,
    ) -> Result<Results, JsError> {
        let run = async {
            let (dtype, layout, deterministic): (String, _, _) = serde_json::from_str(&settings)?;
            let dtype = dtype.parse().map_err(anyhow::Error::msg)?;
            let settings =
                Settings { dtype, layout, policy: Policy::new().deterministic(deterministic) };
            settings.expect_supported(&self.0)?;
            let mut outcomes = BTreeMap::new();
            for (name, case) in cases::parse(&file)? {
                outcomes.insert(name, faults::checked(cases::run(&self.0, &settings, case).await));
                let _ = progress.call0(&JsValue::NULL);
            }
            Ok(Results {
                file: cases::serialize(&outcomes)?,
                summary: cases::summary(&self.0, &outcomes),
            })
        };
        run.await.map_err(thrown)
    }
}

fn thrown(error: anyhow::Error) -> JsError {
    JsError::new(&format!("{error:#}"))
}
