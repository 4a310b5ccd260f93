//! Reading a picture file.

use std::path::Path;

use anyhow::{Context, Result};
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};

/// The picture as a viewer shows it, turned upright if its EXIF data says so.
pub fn open(path: &Path) -> Result<DynamicImage> {
    let reader = ImageReader::open(path).and_then(ImageReader::with_guessed_format);
    let reader = reader.with_context(|| format!("cannot read {}", path.display()))?;
    let decode = || -> ImageResult<_> {
        let mut decoder = reader.into_decoder()?;
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        Ok(picture)
    };
    decode().with_context(|| format!("{} is not a readable PNG or JPEG", path.display()))
}

#[cfg(test)]
mod tests {
    use image::{ExtendedColorType, ImageEncoder, codecs::png::PngEncoder};

    use super::*;

    #[test]
    fn a_photo_taken_sideways_is_turned_upright() {
        // A little-endian TIFF directory with one entry: orientation 6, a quarter turn clockwise.
        let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut encoder = PngEncoder::new(file.as_file());
        encoder.set_exif_metadata(exif.to_vec()).unwrap();
        encoder.write_image(&[1, 2, 3, 4, 5, 6], 3, 2, ExtendedColorType::L8).unwrap();
        let upright = open(file.path()).unwrap();
        assert_eq!((upright.width(), upright.as_bytes()), (2, &[4, 1, 5, 2, 6, 3][..]));
    }
}
