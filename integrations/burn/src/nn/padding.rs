//! Burn's ways to write a padding, as ours.

use burn::nn::{PaddingConfig1d, PaddingConfig2d, PaddingConfig3d};
use conv_core::Padding;

pub trait ToPadding<const D: usize> {
    fn to_padding(&self) -> Padding<D>;
}

impl ToPadding<1> for PaddingConfig1d {
    fn to_padding(&self) -> Padding<1> {
        match *self {
            Self::Same => Padding::Same,
            Self::Valid => 0.into(),
            Self::Explicit(left, right) => (left, right).into(),
        }
    }
}

impl ToPadding<2> for PaddingConfig2d {
    fn to_padding(&self) -> Padding<2> {
        match *self {
            Self::Same => Padding::Same,
            Self::Valid => 0.into(),
            Self::Explicit(top, left, bottom, right) => [(top, bottom), (left, right)].into(),
        }
    }
}

impl ToPadding<3> for PaddingConfig3d {
    fn to_padding(&self) -> Padding<3> {
        match *self {
            Self::Same => Padding::Same,
            Self::Valid => 0.into(),
            Self::Explicit(depth, height, width) => [depth, height, width].into(),
        }
    }
}
