//! PTX's types and state spaces.

use crate::numbers::{self, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    /// The shared memory of every block of the cluster.
    Cluster,
    Local,
    Const,
    Param,
}

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Type { $($variant),+ }

        impl Type {
            /// The type with this name, without its dot.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits),+ }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B1 "b1" 1, B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64, B128 "b128" 128,
    U4 "u4" 4, U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64,
    S4 "s4" 4, S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64,
    U16x2 "u16x2" 32, S16x2 "s16x2" 32,
    F16 "f16" 16, F16x2 "f16x2" 32, Bf16 "bf16" 16, Bf16x2 "bf16x2" 32,
    Tf32 "tf32" 32, F32 "f32" 32, F32x2 "f32x2" 64, F64 "f64" 64,
    E4m3 "e4m3" 8, E4m3x2 "e4m3x2" 16, E5m2 "e5m2" 8, E5m2x2 "e5m2x2" 16,
    E2m1x2 "e2m1x2" 8, E2m3x2 "e2m3x2" 16, E3m2x2 "e3m2x2" 16, Ue8m0x2 "ue8m0x2" 16,
}

impl Type {
    pub fn bytes(self) -> u32 {
        self.bits() / 8
    }

    pub fn is_untyped(self) -> bool {
        matches!(self, Self::B8 | Self::B16 | Self::B32 | Self::B64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::S4 | Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub fn is_float(self) -> bool {
        self == Self::F64 || self.format().is_some()
    }

    /// Whether a register of this type holds two floating-point values.
    pub fn is_pair(self) -> bool {
        use Type::*;
        matches!(self, F16x2 | Bf16x2 | F32x2 | E4m3x2 | E5m2x2 | E2m1x2 | E2m3x2 | E3m2x2)
    }

    /// The format of each value, for the floating-point types other than f64.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::F16 | Self::F16x2 => Some(numbers::F16),
            Self::Bf16 | Self::Bf16x2 => Some(numbers::BF16),
            Self::E4m3 | Self::E4m3x2 => Some(numbers::E4M3),
            Self::E5m2 | Self::E5m2x2 => Some(numbers::E5M2),
            Self::Tf32 => Some(numbers::TF32),
            Self::F32 | Self::F32x2 => Some(numbers::F32),
            Self::E2m1x2 => Some(numbers::E2M1),
            Self::E2m3x2 => Some(numbers::E2M3),
            Self::E3m2x2 => Some(numbers::E3M2),
            _ => None,
        }
    }

    /// The number nearest to this one that an integer type holds.
    pub fn clamp(self, number: i128) -> i128 {
        let highest = (1 << (self.bits() - u32::from(self.is_signed()))) - 1;
        number.clamp(if self.is_signed() { -highest - 1 } else { 0 }, highest)
    }

    /// Extends the low bits of a value to 64, by this type's sign.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits();
        if self.is_signed() { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }
}
