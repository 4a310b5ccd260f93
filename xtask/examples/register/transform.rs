//! A turn, a scale and a shift, from the target's normalised coordinates to the picture's.

use std::fmt;

use crate::picture::SIDE;

/// Pixels in one normalised unit.
const HALF_SIDE: f32 = SIDE as f32 / 2.0;

/// The scaled cosine and sine of the turn, and the shift in x and y.
#[derive(Clone, Copy)]
pub struct Transform(pub [f32; 4]);

impl Transform {
    pub const IDENTITY: Self = Self([1.0, 0.0, 0.0, 0.0]);

    pub fn new(degrees: f32, scale: f32, shift: [f32; 2]) -> Self {
        let (sine, cosine) = degrees.to_radians().sin_cos();
        Self([scale * cosine, scale * sine, shift[0] / HALF_SIDE, shift[1] / HALF_SIDE])
    }

    /// The two rows of the sampler's matrix.
    pub fn theta(self) -> [f32; 6] {
        let [cosine, sine, x, y] = self.0;
        [cosine, -sine, x, sine, cosine, y]
    }

    /// The gradient for the four parameters, from that for [`Self::theta`].
    pub fn gradient(grad_theta: &[f32]) -> [f32; 4] {
        [grad_theta[0] + grad_theta[4], grad_theta[3] - grad_theta[1], grad_theta[2], grad_theta[5]]
    }

    /// The furthest apart, in pixels, that two maps send a point. That point is a corner.
    pub fn distance(self, other: Self) -> f32 {
        let difference = Self(std::array::from_fn(|index| self.0[index] - other.0[index]));
        let [a, b, c, d, e, f] = difference.theta();
        let corners = [(-1.0, -1.0), (-1.0, 1.0), (1.0, -1.0), (1.0, 1.0)];
        let distances = corners.map(|(x, y)| (a * x + b * y + c).hypot(d * x + e * y + f));
        HALF_SIDE * distances.into_iter().max_by(f32::total_cmp).unwrap_or(0.0)
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [cosine, sine, x, y] = self.0;
        let (degrees, scale) = (sine.atan2(cosine).to_degrees(), sine.hypot(cosine));
        let (x, y) = (x * HALF_SIDE, y * HALF_SIDE);
        write!(formatter, "{degrees:.3} degrees, scale {scale:.4}, shift ({x:.3}, {y:.3})")
    }
}
