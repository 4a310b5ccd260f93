//! The element types under test, and their bytes.

use std::{fmt, str::FromStr};

use bytemuck::pod_read_unaligned;
use cubecl::{
    features::TypeUsage,
    ir::{FloatKind, IntKind, UIntKind},
    prelude::{Client, ElemType},
};
use half::{bf16, f16};

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the Rust types")]
pub enum Dtype {
    F32,
    F16,
    Bf16,
    F64,
    I32,
    I64,
    U8,
}

impl Dtype {
    /// The types that every operator takes.
    pub const FLOATS: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    /// CubeCL's name for it.
    pub fn elem(self) -> ElemType {
        match self {
            Self::F32 => ElemType::Float(FloatKind::F32),
            Self::F16 => ElemType::Float(FloatKind::F16),
            Self::Bf16 => ElemType::Float(FloatKind::BF16),
            Self::F64 => ElemType::Float(FloatKind::F64),
            Self::I32 => ElemType::Int(IntKind::I32),
            Self::I64 => ElemType::Int(IntKind::I64),
            Self::U8 => ElemType::UInt(UIntKind::U8),
        }
    }

    /// Bytes in an element.
    pub fn size(self) -> usize {
        self.elem().size()
    }

    /// Whether the device can hold tensors of it.
    pub fn is_on(self, client: &Client) -> bool {
        let device = client.properties();
        device.type_usage(self.elem()).contains(TypeUsage::Buffer)
    }

    /// One unit in the last place, relative to the value: a device may round towards zero.
    pub(crate) fn rounding(self) -> f64 {
        match self {
            Self::F32 => f32::EPSILON.into(),
            Self::F16 => f16::EPSILON.into(),
            Self::Bf16 => bf16::EPSILON.into(),
            Self::F64 => f64::EPSILON,
            Self::I32 | Self::I64 | Self::U8 => 0.0,
        }
    }

    /// A value that spoils any result that it enters.
    pub(crate) fn poison(self) -> f64 {
        match self {
            Self::I32 | Self::I64 => -12_345_678.0,
            Self::U8 => 238.0,
            _ => f64::NAN,
        }
    }

    /// Rounds `value` into one element's bytes.
    pub fn encode(self, value: f64, element: &mut [u8]) {
        match self {
            Self::F32 => element.copy_from_slice(&(value as f32).to_ne_bytes()),
            Self::F16 => element.copy_from_slice(&f16::from_f64(value).to_ne_bytes()),
            Self::Bf16 => element.copy_from_slice(&bf16::from_f64(value).to_ne_bytes()),
            Self::F64 => element.copy_from_slice(&value.to_ne_bytes()),
            Self::I32 => element.copy_from_slice(&(value as i32).to_ne_bytes()),
            Self::I64 => element.copy_from_slice(&(value as i64).to_ne_bytes()),
            Self::U8 => element[0] = value as i64 as u8,
        }
    }

    /// The value of one element's bytes.
    pub fn decode(self, element: &[u8]) -> f64 {
        match self {
            Self::F32 => pod_read_unaligned::<f32>(element).into(),
            Self::F16 => pod_read_unaligned::<f16>(element).into(),
            Self::Bf16 => pod_read_unaligned::<bf16>(element).into(),
            Self::F64 => pod_read_unaligned(element),
            Self::I32 => pod_read_unaligned::<i32>(element).into(),
            Self::I64 => pod_read_unaligned::<i64>(element) as f64,
            Self::U8 => element[0].into(),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Dtype {
    type Err = String;

    /// Reads the name of one of [`Self::FLOATS`].
    fn from_str(name: &str) -> Result<Self, String> {
        let found =
            Self::FLOATS.into_iter().find(|dtype| dtype.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("`{name}` is not one of f32, f16, bf16"))
    }
}
