//! The Rust types of buffer elements.

use crate::DType;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a device buffer can hold.
pub trait Element: sealed::Sealed + Copy + 'static {
    /// The type's name in problems.
    const DTYPE: DType;
}

/// The bits of a [`DType::E4m3`] value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct E4m3(pub u8);

/// The bits of a [`DType::E5m2`] value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct E5m2(pub u8);

macro_rules! elements {
    ($($type:ty => $dtype:ident),+) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements!(f32 => F32, f64 => F64, i8 => S8, i32 => S32, E4m3 => E4m3, E5m2 => E5m2);
#[cfg(feature = "half")]
elements!(half::f16 => F16, half::bf16 => Bf16);
