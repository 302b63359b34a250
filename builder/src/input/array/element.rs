//! Numbers to and from the bytes of each element type.

use half::{bf16, f16};
use kernelpack::DType;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// An 8-bit float.
struct Minifloat {
    fraction_bits: i32,
    bias: i32,
    /// The code of the greatest finite value.
    greatest: u8,
    has_infinity: bool,
}

const E4M3: Minifloat = Minifloat { fraction_bits: 3, bias: 7, greatest: 0x7e, has_infinity: false };
const E5M2: Minifloat = Minifloat { fraction_bits: 2, bias: 15, greatest: 0x7b, has_infinity: true };

impl Minifloat {
    const NAN: u8 = 0x7f;

    fn decode(&self, byte: u8) -> f64 {
        let code = byte & 0x7f;
        let exponent = i32::from(code >> self.fraction_bits).max(1);
        let significand = i32::from(code) - ((exponent - 1) << self.fraction_bits);
        let magnitude = match code.checked_sub(self.greatest + 1) {
            None => libm::ldexp(significand.into(), exponent - self.bias - self.fraction_bits),
            Some(0) if self.has_infinity => f64::INFINITY,
            Some(_) => f64::NAN,
        };
        if byte == code { magnitude } else { -magnitude }
    }

    /// Rounds to the nearest even code. The one after the greatest is infinity or, failing that, NaN.
    fn encode(&self, value: f64) -> u8 {
        if value.is_nan() {
            return Self::NAN;
        }
        let exponent = libm::ilogb(value).clamp(1 - self.bias, 2 * self.bias);
        let significand = libm::ldexp(value.abs(), self.fraction_bits - exponent).round_ties_even();
        let code = f64::from((exponent + self.bias - 1) << self.fraction_bits) + significand;
        (code as u8).min(self.greatest + 1) | if value.is_sign_negative() { 0x80 } else { 0 }
    }
}

/// Writes the nearest value of a type into one element's bytes. Integers saturate.
pub(crate) fn encode(dtype: DType, value: f64, bytes: &mut [u8]) {
    match dtype {
        DType::F16 => bytes.copy_from_slice(&f16::from_f64(value).to_le_bytes()),
        DType::Bf16 => bytes.copy_from_slice(&bf16::from_f64(value).to_le_bytes()),
        DType::F64 => bytes.copy_from_slice(&value.to_le_bytes()),
        DType::U64 => bytes.copy_from_slice(&(value.round_ties_even() as u64).to_le_bytes()),
        DType::E4m3 => bytes[0] = E4M3.encode(value),
        DType::E5m2 => bytes[0] = E5M2.encode(value),
        _ => match limits(dtype) {
            Some([least, most]) => bytes.copy_from_slice(
                &(value.round_ties_even() as i64).clamp(least, most).to_le_bytes()[..dtype.bytes() as usize],
            ),
            None => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
        },
    }
}

/// Those bytes as the low ones of a word.
pub(crate) fn bits(dtype: DType, value: f64) -> u64 {
    let mut bytes = [0; 8];
    encode(dtype, value, &mut bytes[..dtype.bytes() as usize]);
    u64::from_le_bytes(bytes)
}

/// The value that a kernel sees in one element's bytes.
pub(crate) fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        DType::Tf32 => nearest_tf32(f32::from_bits(bits as u32)).into(),
        DType::F64 => f64::from_bits(bits),
        DType::S8 => (bits as i8).into(),
        DType::S16 => (bits as i16).into(),
        DType::S32 => (bits as i32).into(),
        DType::S64 => bits as i64 as f64,
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => bits as f64,
        DType::E4m3 => E4M3.decode(bits as u8),
        DType::E5m2 => E5M2.decode(bits as u8),
        _ => f32::from_bits(bits as u32).into(),
    }
}

/// With 10 bits of its fraction. A tie goes away from zero here, and either way in a kernel.
fn nearest_tf32(value: f32) -> f32 {
    if value.is_finite() { f32::from_bits((value.to_bits() + 0x1000) & !0x1fff) } else { value }
}

/// What a kernel sees of a value that is stored as a type.
pub(crate) fn round(dtype: DType, value: f64) -> f64 {
    let bytes = &mut [0; 8][..dtype.bytes() as usize];
    encode(dtype, value, bytes);
    decode(dtype, bytes)
}

pub(crate) fn is_integer(dtype: DType) -> bool {
    limits(dtype).is_some()
}

/// The least and the greatest value of an integer type, as far as an `i64` goes.
pub(crate) fn limits(dtype: DType) -> Option<[i64; 2]> {
    let unused = 64 - 8 * dtype.bytes();
    match dtype {
        DType::S8 | DType::S16 | DType::S32 | DType::S64 => Some([i64::MIN >> unused, i64::MAX >> unused]),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Some([0, i64::MAX >> unused.saturating_sub(1)]),
        _ => None,
    }
}

/// The gap between neighbouring values of a type, at most, around `value`.
pub(crate) fn spacing(dtype: DType, value: f64) -> f64 {
    let (fraction_bits, least_exponent) = match dtype {
        _ if is_integer(dtype) => return 1.0,
        DType::F16 => (10, -14),
        DType::Bf16 => (7, -126),
        DType::F64 => (52, -1022),
        DType::E4m3 => (3, -6),
        DType::E5m2 => (2, -14),
        _ => (23, -126),
    };
    libm::ldexp(value.abs().max(libm::ldexp(1.0, least_exponent)), -fraction_bits)
}

/// Test data: any byte for integers, else either sign from 1/8 to 2 with every bit in use. No float is near
/// zero, so a term that goes missing from a sum shows.
pub(crate) fn draw(dtype: DType, rng: &mut ChaCha8Rng) -> f64 {
    if is_integer(dtype) {
        return rng.random::<i8>().into();
    }
    let magnitude = libm::ldexp(1.0 + rng.random::<f64>(), rng.random_range(-3..1));
    // With its last bit set, an f32 is no tie between two values of tf32.
    let magnitude = if dtype == DType::Tf32 {
        f32::from_bits((magnitude as f32).to_bits() | 1).into()
    } else {
        magnitude
    };
    if rng.random() { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fp8_has_the_published_limits() {
        assert_eq!(
            [0x7e, 0x08, 0x01, 0xb8].map(|byte| E4M3.decode(byte)),
            [448.0, 0.015625, 0.001953125, -1.0]
        );
        assert_eq!([0x7b, 0x04, 0x7c].map(|byte| E5M2.decode(byte)), [57344.0, 1.0 / 16384.0, f64::INFINITY]);
        assert!(E4M3.decode(0x7f).is_nan() && E5M2.decode(0xfd).is_nan());
        assert!(round(DType::E4m3, 1e9).is_nan());
        assert_eq!(round(DType::E5m2, f64::NEG_INFINITY), f64::NEG_INFINITY);
    }

    #[test]
    fn fp8_keeps_every_value_and_rounds_ties_to_even() {
        for format in [E4M3, E5M2] {
            for code in 0..format.greatest {
                let (low, high) = (format.decode(code), format.decode(code + 1));
                assert_eq!(format.encode(-low), code | 0x80);
                assert_eq!(format.encode((low + high) / 2.0), code.next_multiple_of(2));
                assert_eq!(format.encode(0.49 * low + 0.51 * high), code + 1);
            }
        }
    }

    #[test]
    fn tf32_is_rounded_to_nearest() {
        let step = 1.0 / 1024.0;
        let rounded =
            [2.0 - 1e-6, 1.0 + 0.49 * step, -1.0 - 0.51 * step].map(|value| round(DType::Tf32, value));
        assert_eq!(rounded, [2.0, 1.0, -1.0 - step]);
        assert!(decode(DType::Tf32, &0x7fff_ffff_u32.to_le_bytes()).is_nan());
    }
}
