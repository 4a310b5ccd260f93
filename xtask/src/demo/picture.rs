//! The demo's picture: a square of RGB values in [0, 1].

use std::path::Path;

use anyhow::Result;
use image::{Rgb32FImage, imageops::FilterType};
pub use xtask_portable::demo::{SIDE, draw};

use crate::photo;

/// The middle square of a picture file.
pub fn open(path: &Path) -> Result<Rgb32FImage> {
    let picture = photo::open(path)?;
    let side = picture.width().min(picture.height());
    let square =
        picture.crop_imm((picture.width() - side) / 2, (picture.height() - side) / 2, side, side);
    Ok(square.resize_exact(SIDE as u32, SIDE as u32, FilterType::Triangle).into_rgb32f())
}

#[cfg(test)]
mod tests {
    use image::{DynamicImage, ImageBuffer, Luma, LumaA, Rgb, Rgba};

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
        std::fs::write(&path, &std::fs::read(&path).unwrap()[..40]).unwrap();
        assert!(
            open(&path)
                .unwrap_err()
                .to_string()
                .ends_with("picture.png is not a readable PNG or JPEG")
        );
    }
}
