//! Division by a launch argument, as a multiplication by its reciprocal.

use kernelpack::format::{Expr, Op};

use crate::{
    launch::{
        draft::{Draft, of},
        parameters::KernelParameters,
    },
    ptx::{Param, Reg},
};

/// A divisor and its reciprocal, as a kernel's parameters.
#[derive(Clone, Copy)]
pub struct Divisor {
    pub value: Param<u32>,
    /// In fixed point in the low half. The high half counts its bits after the point.
    pub reciprocal: Param<u64>,
}

macro_rules! divisor {
    ($name:literal) => {
        $crate::streaming::divisor::Divisor {
            value: $crate::ptx::Param::new($name),
            reciprocal: $crate::ptx::Param::new(concat!("per_", $name)),
        }
    };
}
pub(crate) use divisor;

impl Divisor {
    pub fn load(self) -> Reg<u32> {
        self.value.load()
    }

    /// The quotient and the remainder of a number below 2^31.
    pub fn div_rem(self, number: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
        let reciprocal = self.reciprocal.load();
        let quotient =
            number.wide_mul_add(reciprocal.narrow(), 0).shifted_right((reciprocal >> 32).narrow()).narrow();
        (quotient, number - quotient * self.load())
    }
}

impl KernelParameters {
    /// `value` is below 2^31. It may be 0 if nothing is launched then.
    pub fn divisor(self, draft: &mut Draft, divisor: Divisor, value: impl Into<Expr>) -> Self {
        let value = draft.value(value.into());
        // With so many bits, rounding the reciprocal up adds less than 1 / value to any quotient, whose
        // whole part is then exact. See Granlund and Montgomery, "Division by Invariant Integers using
        // Multiplication" (1994).
        let fraction_bits = draft.value(of(value).binary(Op::CeilLog, of(2)) + 31);
        let multiplier = of(2).binary(Op::Pow, of(fraction_bits)).ceil_div(of(value).greater(1));
        let reciprocal = draft.value(multiplier + fraction_bits * (1 << 32));
        self.int(divisor.value, value).long(divisor.reciprocal, reciprocal)
    }
}
