//! The `demo` command: all five operator families on one picture.

mod picture;
mod sheet;

use std::{io::Cursor, path::PathBuf};

use anyhow::{Context, Result};
use cubecl::future::block_on;
use testkit::describe_device;
use xtask_portable::demo::STEPS;

use crate::{DeviceArgs, driver, files};

#[derive(clap::Args)]
pub struct Args {
    /// A PNG or JPEG, in place of the picture that the demo draws
    picture: Option<PathBuf>,
    /// The contact sheet to write, a PNG
    #[arg(long, value_name = "FILE", default_value = "target/demo.png")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let picture = match &args.picture {
        Some(path) => picture::open(path)?,
        None => picture::draw(),
    };
    if let Some(path) = &args.picture {
        files::expect_different(path, &args.out)?;
    }
    if args.device.runtime.is_wgpu() {
        driver::ensure_vulkan()?;
    }
    let client = args.device.open()?;
    println!("device: {}\n", describe_device(&client));

    let mut panels = vec![("input", picture.clone())];
    for (title, prepare) in STEPS {
        let report = prepare(&client, &picture).and_then(|step| block_on(step.run(&client)));
        let report = report.with_context(|| format!("`{title}` failed"))?;
        println!(
            "{title}: matches the reference, {:.2} ms\n    {}",
            report.time.as_secs_f64() * 1e3,
            report.plan
        );
        panels.push((title, report.panel));
    }

    let mut png = Cursor::new(Vec::new());
    sheet::compose(&panels).write_to(&mut png, image::ImageFormat::Png)?;
    files::write(&args.out, png.get_ref())?;
    println!("\ncontact sheet: {}", args.out.display());
    Ok(())
}
