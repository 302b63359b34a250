//! Arithmetic on two 16-bit floats in one word.

use kernelpack::DType;

use super::{
    Feature, Reg, Word,
    function::{Braces, compute, emit, require},
};

/// Two `f16`, or from Ampere on two `bf16`. Each operation rounds once.
#[derive(Clone, Copy)]
pub struct Halves {
    pub dtype: DType,
    pub word: Word,
}

impl Halves {
    /// Twice a whole number that the type holds.
    pub fn constant(dtype: DType, value: i32) -> Self {
        Self { dtype, word: Reg::new(Self::bits(dtype, value)) }
    }

    /// The word of that.
    pub fn bits(dtype: DType, value: i32) -> u32 {
        let bits = (value as f32).to_bits();
        let half = match dtype {
            DType::Bf16 => bits >> 16,
            _ if value == 0 => 0,
            // The exponents' biases differ by 112.
            _ => (bits >> 31 << 15) | (((bits & 0x7fff_ffff) >> 13) - (112 << 10)),
        };
        half * 0x1_0001
    }

    /// Twice the low one, or twice the high one. The assembler folds that into the instruction that reads it.
    pub fn twice(self, half: usize) -> Self {
        let halves = [Reg::<u16>::fresh(), Reg::fresh()];
        emit(&["mov.b32"], &[&Braces(&halves), &self.word]);
        Self { word: compute(&["mov.b32"], &[&Braces(&[halves[half]; 2])]), ..self }
    }

    /// `self * factor + addend`.
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        if self.dtype == DType::Bf16 {
            require(Feature::Conversions);
        }
        let operands = [&self.word as _, &factor.word as _, &addend.word as _];
        Self { word: compute(&["fma.rn", &format!("{}x2", self.dtype)], &operands), ..self }
    }
}

// Before Hopper, the multiply-add is all the arithmetic that bf16 has.

impl std::ops::Add for Halves {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match self.dtype {
            DType::Bf16 => self.mul_add(Self::constant(self.dtype, 1), other),
            _ => Self { word: compute(&["add.rn.f16x2"], &[&self.word, &other.word]), ..self },
        }
    }
}

impl std::ops::Mul for Halves {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        const NEGATIVE_ZEROS: u32 = 0x8000_8000;
        match self.dtype {
            DType::Bf16 => self.mul_add(other, Self { word: Reg::new(NEGATIVE_ZEROS), ..self }),
            _ => Self { word: compute(&["mul.rn.f16x2"], &[&self.word, &other.word]), ..self },
        }
    }
}
