//! Floating-point formats narrower than f64, and rounding to them.

/// A direction of rounding: `.rn`, `.rna`, `.rz`, `.rm` and `.rp`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// A binary format with a sign, a biased exponent and subnormals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The encoding of the largest finite value. The next is infinity, or NaN in e4m3. Narrower ones have no next.
    largest: u32,
}

pub const F32: Format = Format { exponent_bits: 8, fraction_bits: 23, largest: 0x7F7F_FFFF };
/// Without the 13 zeros that pad it to the size of f32.
pub const TF32: Format = Format { exponent_bits: 8, fraction_bits: 10, largest: 0x3_FBFF };
pub const F16: Format = Format { exponent_bits: 5, fraction_bits: 10, largest: 0x7BFF };
pub const BF16: Format = Format { exponent_bits: 8, fraction_bits: 7, largest: 0x7F7F };
pub const E5M2: Format = Format { exponent_bits: 5, fraction_bits: 2, largest: 0x7B };
pub const E4M3: Format = Format { exponent_bits: 4, fraction_bits: 3, largest: 0x7E };
pub const E3M2: Format = Format { exponent_bits: 3, fraction_bits: 2, largest: 0x1F };
pub const E2M3: Format = Format { exponent_bits: 2, fraction_bits: 3, largest: 0x1F };
pub const E2M1: Format = Format { exponent_bits: 2, fraction_bits: 1, largest: 0x7 };

#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    #[inline(always)]
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    #[inline(always)]
    fn sign(self) -> u32 {
        1 << (self.bits() - 1)
    }

    #[inline(always)]
    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The value of the low bits of a word. It has no branches, so that loops over it vectorise.
    #[inline(always)]
    pub fn value(self, bits: u32) -> f32 {
        let magnitude = bits & (self.sign() - 1);
        let rebias = f32::from_bits(((254 - self.bias()) as u32) << 23);
        let finite = (f32::from_bits(magnitude << (23 - self.fraction_bits)) * rebias).to_bits();
        let special = 0x7F80_0000 | magnitude << (23 - self.fraction_bits);
        let sign = (bits & self.sign()) << (32 - self.bits());
        f32::from_bits(sign | if magnitude > self.largest { special } else { finite })
    }

    /// Encodes a value. NaN becomes the GPU's canonical one, with all bits but the sign set.
    #[inline]
    pub fn round(self, value: f64, rounding: Rounding) -> u32 {
        if value.is_nan() {
            return self.sign() - 1;
        }
        let lowest = 1 - self.bias();
        let exponent = (((value.to_bits() >> 52) & 0x7FF) as i32 - 1023).clamp(lowest, self.bias() + 2);
        let units = rounding.to_integer(value * power_of_two(self.fraction_bits as i32 - exponent)).abs();
        // The leading one of `units` carries into the exponent field, as does a fraction that rounded up.
        let magnitude = (((exponent - lowest) as u64) << self.fraction_bits).saturating_add(units as u64);
        let stays_finite = value.is_finite()
            && match rounding {
                Rounding::Nearest | Rounding::NearestAway => false,
                Rounding::Zero => true,
                Rounding::Down => value > 0.0,
                Rounding::Up => value < 0.0,
            };
        let magnitude = magnitude.min(u64::from(self.largest) + u64::from(!stays_finite)) as u32;
        magnitude | if value.is_sign_negative() { self.sign() } else { 0 }
    }

    /// Clamps to the finite values, as `.satfinite` does.
    pub fn clamp(self, value: f64) -> f64 {
        let largest = f64::from(self.value(self.largest));
        value.clamp(-largest, largest)
    }

    /// Replaces a subnormal with a zero of its sign, as `.ftz` does.
    #[inline]
    pub fn flush(self, bits: u32) -> u32 {
        if (bits & (self.sign() - 1)) >> self.fraction_bits == 0 { bits & self.sign() } else { bits }
    }
}

/// Makes a rounded result odd if it was inexact, so that rounding it again to a narrower format is right.
/// `error` has the sign of the exact result minus `rounded`.
pub fn to_odd(rounded: f64, error: f64) -> f64 {
    match rounded.to_bits() % 2 {
        0 if rounded.is_finite() && error > 0.0 => rounded.next_up(),
        0 if rounded.is_finite() && error < 0.0 => rounded.next_down(),
        _ => rounded,
    }
}

/// `a + b`, fit to be rounded once more in the given direction.
pub fn sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    // An exact zero is negative only when rounding down.
    let sum = if rounding == Rounding::Down { -(-a - b) } else { a + b };
    let part = sum - a;
    to_odd(sum, (a - (sum - part)) + (b - part))
}

/// Clamps to `0..=1` with NaN as 0, as `.sat` does.
pub fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_half_has_the_value_that_the_half_crate_gives_it() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for bits in 0..=u16::MAX {
            assert!(same(F16.value(bits.into()), f16::from_bits(bits).to_f32()), "{bits:#x}");
            assert!(same(BF16.value(bits.into()), bf16::from_bits(bits).to_f32()), "{bits:#x}");
        }
    }

    #[test]
    fn eight_bit_formats_have_their_published_ranges() {
        assert_eq!([0x01, 0x38, 0x7E, 0xFE].map(|bits| E4M3.value(bits)), [1.0 / 512.0, 1.0, 448.0, -448.0]);
        assert_eq!(
            [0x01, 0x7B, 0x7C].map(|bits| E5M2.value(bits)),
            [1.0 / 65_536.0, 57_344.0, f32::INFINITY]
        );
        assert!(E4M3.value(0x7F).is_nan());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        #[test]
        fn rounding_to_nearest_agrees_with_other_implementations(narrow: f32, wide: f64) {
            prop_assert_eq!(F16.round(narrow.into(), Rounding::Nearest), f16::from_f32(narrow).to_bits().into());
            prop_assert_eq!(BF16.round(narrow.into(), Rounding::Nearest), bf16::from_f32(narrow).to_bits().into());
            prop_assert_eq!(F32.round(wide, Rounding::Nearest), (wide as f32).to_bits());
        }

        #[test]
        fn directed_roundings_bracket_the_value(value in -70_000.0..70_000.0f64) {
            let [down, up] = [Rounding::Down, Rounding::Up].map(|rounding| F16.round(value, rounding));
            prop_assert!(f64::from(F16.value(down)) <= value && value <= F16.value(up).into());
            prop_assert!(down.abs_diff(up) <= 1);
            prop_assert_eq!(F16.round(value, Rounding::Zero), down.min(up));
        }
    }
}
