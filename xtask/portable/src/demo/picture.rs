//! The picture that the demo draws where it is given none.

use image::{Rgb, Rgb32FImage};

/// Every picture of the demo is a square of RGB values in [0, 1], with this side.
pub const SIDE: usize = 256;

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
