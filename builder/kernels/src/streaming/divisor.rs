//! Division by a launch argument, as a multiplication by its reciprocal.

use kernelpack::format::Expr;

use crate::{
    ptx::{Param, Reg},
    recipe::{Draft, of},
    signature::Signature,
};

/// Rounding the reciprocal up adds less than `n / 2^62` to a quotient, which is less than `1 / d`
/// while both are below 2^31. So the whole part is exact.
const FRACTION_BITS: u32 = 62;

/// A divisor and its reciprocal, as a kernel's parameters.
#[derive(Clone, Copy)]
pub struct Divisor {
    pub value: Param<u32>,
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

    /// The quotient and the remainder of a number below 2^31, in four instructions.
    pub fn div_rem(self, number: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
        let reciprocal = self.reciprocal.load();
        let carry = number.mul_high(reciprocal.narrow()).widen();
        let quotient =
            (number.wide_mul_add((reciprocal >> 32).narrow(), carry) >> (FRACTION_BITS - 32)).narrow();
        (quotient, number - quotient * self.load())
    }
}

impl Signature {
    /// `value` is below 2^31. It may be 0 if nothing is launched then.
    pub fn divisor(self, draft: &mut Draft, divisor: Divisor, value: impl Into<Expr>) -> Self {
        let value = draft.value(value.into());
        let reciprocal = draft.value(of(1 << FRACTION_BITS).ceil_div(of(value).greater(1)));
        self.int(divisor.value, value).long(divisor.reciprocal, reciprocal)
    }
}
