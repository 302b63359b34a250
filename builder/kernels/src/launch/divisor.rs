//! Division by a launch argument, as a multiplication by its reciprocal.
//!
//! With 31 bits after the point, and as many more as the divisor has, rounding the reciprocal up adds less than
//! 1 / divisor to any quotient, whose whole part is then exact. See Granlund and Montgomery, "Division by Invariant
//! Integers using Multiplication" (1994).

use kernelpack::format::{Expr, Op, Value};

use super::{
    draft::{Draft, of},
    parameters::KernelParameters,
};
use crate::ptx::{Param, Reg};

/// A kernel's parameter with a divisor in its high half, and the reciprocal in its low half.
#[derive(Clone, Copy)]
pub struct Divisor(Param<u64>);

/// What a launch passes for a [`Divisor`].
#[derive(Clone, Copy, Debug, Default)]
pub struct DivisorArgument(Value);

impl DivisorArgument {
    /// `value` is below 2^31. It may be 0 if nothing is divided by it then.
    pub fn new(draft: &mut Draft, value: impl Into<Expr>) -> Self {
        let value = draft.argument(value.into());
        let one = of(2).binary(Op::Pow, of(value).binary(Op::CeilLog, of(2)) + 31);
        Self(draft.argument(one.ceil_div(of(value).greater(1)) + value * (1 << 32)))
    }
}

impl Divisor {
    pub const fn new(name: &'static str) -> Self {
        Self(Param::new(name))
    }

    pub fn load(self) -> Reg<u32> {
        self.0.load().halves()[1]
    }

    /// The quotient and the remainder of a number below 2^31.
    pub fn div_rem(self, number: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
        Self::divide(number, self.0.load())
    }

    /// The same, by the first divisor where the condition holds and by the second elsewhere.
    pub fn div_rem_by_either(
        condition: Reg<bool>,
        first: Self,
        second: Self,
        number: Reg<u32>,
    ) -> (Reg<u32>, Reg<u32>) {
        Self::divide(number, condition.select(first.0.load(), second.0.load()))
    }

    fn divide(number: Reg<u32>, bits: Reg<u64>) -> (Reg<u32>, Reg<u32>) {
        let [reciprocal, divisor] = bits.halves();
        let fraction_bits = (divisor - 1).leading_zeros() ^ 63;
        let quotient = number.wide_mul_add(reciprocal, 0).shifted_right(fraction_bits).narrow();
        (quotient, number - quotient * divisor)
    }
}

impl KernelParameters {
    /// See [`DivisorArgument::new`].
    pub fn divisor(self, draft: &mut Draft, divisor: Divisor, value: impl Into<Expr>) -> Self {
        self.divisors([divisor], [DivisorArgument::new(draft, value)])
    }

    pub fn divisors<const N: usize>(self, divisors: [Divisor; N], arguments: [DivisorArgument; N]) -> Self {
        divisors
            .into_iter()
            .zip(arguments)
            .fold(self, |all, (divisor, argument)| all.long(divisor.0, argument.0))
    }
}
