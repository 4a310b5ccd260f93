//! A picture as the network was trained to see it.

use std::path::Path;

use anyhow::Result;
use image::imageops::FilterType;

const SIDE: usize = 224;
pub const SHAPE: [usize; 4] = [1, 3, SIDE, SIDE];

// From the model's `config.json`.
const CROP: f32 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The middle square, scaled and normalised, one colour after another.
pub fn prepare(path: &Path) -> Result<Vec<f32>> {
    let picture = crate::photo::open(path)?;
    let (width, height) = (picture.width(), picture.height());
    let side = (width.min(height) as f32 * CROP).ceil() as u32;
    let square = picture.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let square =
        square.resize_exact(SIDE as u32, SIDE as u32, FilterType::CatmullRom).into_rgb32f();
    let plane = |colour: usize| {
        square.pixels().map(move |pixel| (pixel[colour] - MEAN[colour]) / DEVIATION[colour])
    };
    Ok((0..3).flat_map(plane).collect())
}
