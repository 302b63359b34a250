//! The Rust types of buffer elements.

use std::convert::identity;

use crate::types::DType;

mod sealed {
    pub trait Sealed {
        /// The value's bytes, as the low ones of a word.
        fn bits(self) -> u64;
    }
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
    ($($type:ty => $dtype:ident, $bits:expr;)+) => {$(
        impl sealed::Sealed for $type {
            fn bits(self) -> u64 {
                $bits(self).into()
            }
        }
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements! {
    f32 => F32, f32::to_bits;
    f64 => F64, f64::to_bits;
    i8 => S8, i8::cast_unsigned;
    i16 => S16, i16::cast_unsigned;
    i32 => S32, i32::cast_unsigned;
    i64 => S64, i64::cast_unsigned;
    u8 => U8, identity;
    u16 => U16, identity;
    u32 => U32, identity;
    u64 => U64, identity;
    E4m3 => E4m3, |E4m3(bits)| bits;
    E5m2 => E5m2, |E5m2(bits)| bits;
}
#[cfg(feature = "half")]
elements! {
    half::f16 => F16, half::f16::to_bits;
    half::bf16 => Bf16, half::bf16::to_bits;
}
