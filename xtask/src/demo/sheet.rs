//! Laying panels out on one captioned contact sheet.

use std::convert::Infallible;

use embedded_graphics::{
    mono_font::{MonoTextStyle, ascii::FONT_8X13},
    pixelcolor::BinaryColor,
    prelude::*,
    text::Text,
};
use image::{DynamicImage, Rgb, Rgb32FImage, RgbImage, imageops};

use super::picture::SIDE;

const ACROSS: u32 = 3;
const MARGIN: u32 = 12;
const CAPTION: u32 = 20;

pub fn compose(panels: &[(&str, Rgb32FImage)]) -> RgbImage {
    let (width, height) = (SIDE as u32 + MARGIN, SIDE as u32 + CAPTION + MARGIN);
    let down = (panels.len() as u32).div_ceil(ACROSS);
    let mut sheet =
        Sheet(RgbImage::from_pixel(ACROSS * width + MARGIN, down * height + MARGIN, Rgb([250; 3])));
    for (index, (title, panel)) in (0..).zip(panels) {
        let (left, top) = (MARGIN + index % ACROSS * width, MARGIN + index / ACROSS * height);
        let panel = DynamicImage::from(panel.clone()).into_rgb8();
        imageops::replace(&mut sheet.0, &panel, left.into(), (top + CAPTION).into());
        let baseline = Point::new(left as i32, (top + CAPTION) as i32 - 7);
        let Ok(_) = Text::new(title, baseline, MonoTextStyle::new(&FONT_8X13, BinaryColor::On))
            .draw(&mut sheet);
    }
    sheet.0
}

/// Lets text be drawn on a picture.
struct Sheet(RgbImage);

impl OriginDimensions for Sheet {
    fn size(&self) -> Size {
        self.0.dimensions().into()
    }
}

impl DrawTarget for Sheet {
    type Color = BinaryColor;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<BinaryColor>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        for Pixel(point, _) in pixels {
            if let Some(pixel) = self.0.get_pixel_mut_checked(point.x as u32, point.y as u32) {
                *pixel = Rgb([20; 3]);
            }
        }
        Ok(())
    }
}
