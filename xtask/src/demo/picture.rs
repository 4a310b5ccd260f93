//! The demo's picture: a square of RGB values in [0, 1].

use std::path::Path;

use anyhow::{Context, Result};
use image::{Rgb, Rgb32FImage, imageops::FilterType};

use crate::files;

pub const SIDE: usize = 256;

/// The middle square of a picture file.
pub fn open(path: &Path) -> Result<Rgb32FImage> {
    let picture = image::load_from_memory(&files::read(path)?);
    let picture =
        picture.with_context(|| format!("{} is not a readable PNG or JPEG", path.display()))?;
    let side = picture.width().min(picture.height());
    let square =
        picture.crop_imm((picture.width() - side) / 2, (picture.height() - side) / 2, side, side);
    Ok(square.resize_exact(SIDE as u32, SIDE as u32, FilterType::Triangle).into_rgb32f())
}

/// A sun and stars over hills and a chequered field: smooth parts, sharp edges and bright points.
pub fn draw() -> Rgb32FImage {
    Rgb32FImage::from_fn(SIDE as u32, SIDE as u32, |column, row| {
        let (x, y) = (column as f32 / SIDE as f32, row as f32 / SIDE as f32);
        let ridge = 0.55 + 0.06 * (9.0 * x).sin() + 0.03 * (23.0 * x + 1.0).sin();
        Rgb(if y > 0.7 {
            let distance = 1.0 / (y - 0.55);
            let square = ((x - 0.5) * distance * 3.0).floor() + (distance * 1.5).floor();
            if square.rem_euclid(2.0) < 1.0 { [0.92, 0.88, 0.7] } else { [0.15, 0.45, 0.3] }
        } else if y > ridge {
            [0.14, 0.1, 0.28]
        } else if (x - 0.66).hypot(y - 0.33) < 0.14 {
            [1.0, 0.95 - y * 0.6, 0.25]
        } else if y < 0.35
            && ((column / 2).pow(2) * 31 + (row / 2).pow(2) * 17 + column / 2 * (row / 2)) % 251
                == 7
        {
            [1.0; 3]
        } else {
            [0.08 + 1.4 * y, 0.1 + 0.55 * y, 0.4]
        })
    })
}

#[cfg(test)]
mod tests {
    use image::{DynamicImage, ImageBuffer, Luma, LumaA, Rgba};

    use super::*;

    #[test]
    fn grey_deep_transparent_and_thin_pictures_keep_their_values() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("picture.png");
        let pictures: [(DynamicImage, [f32; 3]); 4] = [
            (ImageBuffer::from_pixel(1, 9, Luma([51u8])).into(), [0.2; 3]),
            (ImageBuffer::from_pixel(9, 1, Luma([100u16])).into(), [100.0 / 65_535.0; 3]),
            (ImageBuffer::from_pixel(1, 1, LumaA([255u8, 128])).into(), [1.0; 3]),
            (
                ImageBuffer::from_pixel(300, 7, Rgba([0u16, 13_107, 65_535, 9])).into(),
                [0.0, 0.2, 1.0],
            ),
        ];
        for (picture, colour) in pictures {
            picture.save(&path).unwrap();
            let opened = open(&path).unwrap();
            let is_kept = |pixel: &Rgb<f32>| {
                (0..3).all(|channel| (pixel[channel] - colour[channel]).abs() < 1e-6)
            };
            assert!(
                opened.dimensions() == (SIDE as u32, SIDE as u32) && opened.pixels().all(is_kept),
                "{colour:?}"
            );
        }
        std::fs::write(&path, &files::read(&path).unwrap()[..40]).unwrap();
        assert!(
            open(&path)
                .unwrap_err()
                .to_string()
                .ends_with("picture.png is not a readable PNG or JPEG")
        );
    }
}
