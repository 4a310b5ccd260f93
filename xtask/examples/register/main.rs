//! Registers a picture to a rotated, scaled and shifted copy of itself: `docs/register.md`.

mod descent;
#[path = "../../src/files.rs"]
#[cfg_attr(not(test), expect(dead_code, reason = "this program reads only pictures"))]
mod files;
#[path = "../../src/photo.rs"]
mod photo;
#[path = "../../src/demo/picture.rs"]
mod picture;
#[path = "../../src/demo/sheet.rs"]
mod sheet;
mod transform;

use std::{io::Cursor, path::PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use image::{Rgb, Rgb32FImage};
use testkit::{Runtime, describe_device};

use self::{descent::Level, picture::SIDE, transform::Transform};

/// The error, in pixels, that counts as recovering the transform.
const GOAL: f32 = 0.1;

/// Recovers a transform by gradient descent on the fused affine sampler
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Args {
    /// A PNG or JPEG, in place of the picture that the example draws
    picture: Option<PathBuf>,
    /// The turn of the copy
    #[arg(long, default_value_t = 14.0)]
    degrees: f32,
    /// The width of the picture that the copy shows, as a part of the whole
    #[arg(long, default_value_t = 0.85)]
    scale: f32,
    /// The shift of the copy, in pixels
    #[arg(long, num_args = 2, value_names = ["X", "Y"], default_values_t = [11.0, -7.5])]
    shift: Vec<f32>,
    /// The sheet to write, a PNG
    #[arg(long, value_name = "FILE", default_value = "target/register.png")]
    out: PathBuf,
    /// wgpu or vulkan, or in a build with that feature metal, cuda, cuda-cpp, rocm or cpu
    #[arg(long, value_name = "NAME", default_value_t)]
    runtime: Runtime,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let truth = Transform::new(args.degrees, args.scale, [args.shift[0], args.shift[1]]);
    ensure!(truth.0.iter().all(|entry| entry.is_finite()), "the transform is not finite");
    let moving = match &args.picture {
        Some(path) => {
            files::expect_different(path, &args.out).and_then(|()| picture::open(path))?
        }
        None => picture::draw(),
    };
    let client = args.runtime.open().map_err(|reason| anyhow!(reason))?;
    println!("device: {}\n", describe_device(&client));

    let target = descent::warp(&client, &moving, truth)?;
    let mut found = Transform::IDENTITY;
    println!("{:>4} {:>5} {:>12} {:>14}", "side", "step", "mean square", "error, pixels");
    for side in descent::SIDES {
        found =
            Level::new(&client, &moving, &target, side)?.descend(found, |step, loss, now| {
                println!("{side:4} {step:5} {loss:12.3e} {:14.3}", now.distance(truth));
            })?;
    }

    let after = descent::warp(&client, &moving, found)?;
    let (error_before, error_after) = (difference(&moving, &target), difference(&after, &target));
    let sheet = sheet::compose(&[
        ("before", moving),
        ("target", target.clone()),
        ("difference before", error_before),
        ("after", after),
        ("target", target),
        ("difference after", error_after),
    ]);
    let mut png = Cursor::new(Vec::new());
    sheet.write_to(&mut png, image::ImageFormat::Png)?;
    files::write(&args.out, png.get_ref())?;

    let error = found.distance(truth);
    println!("\napplied:   {truth}\nrecovered: {found}");
    println!("no pixel is more than {error:.4} pixels off\nsheet: {}", args.out.display());
    ensure!(error <= GOAL, "the descent did not come within {GOAL} pixels");
    Ok(())
}

fn difference(left: &Rgb32FImage, right: &Rgb32FImage) -> Rgb32FImage {
    Rgb32FImage::from_fn(SIDE as u32, SIDE as u32, |x, y| {
        Rgb([0, 1, 2].map(|channel| (left[(x, y)][channel] - right[(x, y)][channel]).abs()))
    })
}
