//! Typed registers and the arithmetic on them.

use std::{
    fmt::{self, Display},
    marker::PhantomData,
    ops,
};

use super::function::{Braces, compute, emit, with};

/// A register file. Types of one width share it, so that reinterpreting bits is free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Predicate,
    Bits16,
    Bits32,
    Bits64,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Predicate, Self::Bits16, Self::Bits32, Self::Bits64];

    pub fn bits(self) -> &'static str {
        ["pred", "b16", "b32", "b64"][self as usize]
    }

    pub fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%d"][self as usize]
    }
}

/// A Rust type that stands for a PTX type.
pub trait Type: Copy + PartialEq + 'static {
    const NAME: &'static str;
    const CLASS: Class;

    fn write(self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

/// A type with arithmetic.
pub trait Number: Type + Default {
    const IS_FLOAT: bool;

    /// The exponent, if this is an unsigned power of two, by which shifts multiply and divide.
    fn exponent(self) -> Option<u32> {
        None
    }
}

/// `f32` or `f64`.
pub trait Float: Number {
    fn from_f64(value: f64) -> Self;
}

macro_rules! types {
    ($($type:ty: $name:literal, $class:ident, $format:literal, $bits:expr;)+) => {$(
        impl Type for $type {
            const NAME: &'static str = $name;
            const CLASS: Class = Class::$class;

            fn write(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, $bits(self))
            }
        }
    )+};
}

types! {
    bool: "pred", Predicate, "{}", u8::from;
    u16: "u16", Bits16, "{}", u16::from;
    u32: "u32", Bits32, "{}", u32::from;
    i32: "s32", Bits32, "{}", i32::from;
    u64: "u64", Bits64, "{}", u64::from;
    f32: "f32", Bits32, "0f{:08X}", f32::to_bits;
    f64: "f64", Bits64, "0d{:016X}", f64::to_bits;
}

impl Number for u32 {
    const IS_FLOAT: bool = false;

    fn exponent(self) -> Option<u32> {
        self.is_power_of_two().then(|| self.ilog2())
    }
}

impl Number for u64 {
    const IS_FLOAT: bool = false;

    fn exponent(self) -> Option<u32> {
        self.is_power_of_two().then(|| self.ilog2())
    }
}

impl Number for i32 {
    const IS_FLOAT: bool = false;
}

impl Number for f32 {
    const IS_FLOAT: bool = true;
}

impl Number for f64 {
    const IS_FLOAT: bool = true;
}

impl Float for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// A register that holds a `T` in each thread.
#[derive(Clone, Copy)]
pub struct Reg<T>(u32, PhantomData<T>);

/// A register that is assigned more than once, as in a loop or in both arms of a branch.
#[derive(Clone, Copy)]
pub struct Mut<T>(Reg<T>);

/// A register or a constant.
#[derive(Clone, Copy)]
pub enum Val<T> {
    Reg(Reg<T>),
    Const(T),
}

impl<T: Type> From<T> for Val<T> {
    fn from(value: T) -> Self {
        Self::Const(value)
    }
}

impl<T: Type> From<Reg<T>> for Val<T> {
    fn from(register: Reg<T>) -> Self {
        Self::Reg(register)
    }
}

impl<T: Type> From<Mut<T>> for Val<T> {
    fn from(register: Mut<T>) -> Self {
        Self::Reg(register.0)
    }
}

impl<T: Type> Display for Reg<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", T::CLASS.prefix(), self.0)
    }
}

impl<T: Type> Display for Mut<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Type> Display for Val<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reg(register) => register.fmt(f),
            Self::Const(value) => value.write(f),
        }
    }
}

impl<T: Type> Mut<T> {
    pub fn new(value: impl Into<Val<T>>) -> Self {
        Self(Reg::new(value))
    }

    /// The register itself, not a copy: it shows what is set later.
    pub fn get(self) -> Reg<T> {
        self.0
    }

    /// [`Mut::get`] of each.
    pub fn all(registers: &[Self]) -> Vec<Reg<T>> {
        registers.iter().map(|register| register.0).collect()
    }

    /// [`Mut::set`] of each.
    pub fn set_all(registers: &[Self], values: Vec<Reg<T>>) {
        registers.iter().zip(values).for_each(|(register, value)| register.set(value));
    }

    /// See [`Reg::bits_as`].
    pub fn bits_as<U: Type>(self) -> Mut<U> {
        Mut(self.0.bits_as())
    }

    pub fn set(self, value: impl Into<Val<T>>) {
        emit(&["mov", T::NAME], &[&self, &value.into()]);
    }
}

impl<T: Number> Mut<T> {
    /// `self += value`.
    pub fn increase(self, value: impl Into<Val<T>>) {
        emit(&["add", T::NAME], &[&self, &self, &value.into()]);
    }

    /// `self -= value`.
    pub fn decrease(self, value: impl Into<Val<T>>) {
        emit(&["sub", T::NAME], &[&self, &self, &value.into()]);
    }

    /// `self = self * factor + addend`, rounded once.
    pub fn scale_and_add(self, factor: Reg<T>, addend: impl Into<Val<T>>) {
        emit(&[multiply_add::<T>(), T::NAME], &[&self, &self, &factor, &addend.into()]);
    }

    /// `self += a * b`, rounded once.
    pub fn add_product(self, a: Reg<T>, b: impl Into<Val<T>>) {
        emit(&[multiply_add::<T>(), T::NAME], &[&self, &a, &b.into(), &self]);
    }
}

fn multiply_add<T: Number>() -> &'static str {
    if T::IS_FLOAT { "fma.rn" } else { "mad.lo" }
}

impl<T: Type> Reg<T> {
    pub(super) fn fresh() -> Self {
        Self(with(|function| function.new_register(T::CLASS)), PhantomData)
    }

    /// A new register with this value.
    pub fn new(value: impl Into<Val<T>>) -> Self {
        compute(&["mov", T::NAME], &[&value.into()])
    }

    /// The same bits as another type of the same width.
    pub fn bits_as<U: Type>(self) -> Reg<U> {
        assert!(T::CLASS == U::CLASS, "{} and {} differ in width", T::NAME, U::NAME);
        Reg(self.0, PhantomData)
    }
}

macro_rules! comparisons {
    ($($method:ident $integer:literal $float:literal),+) => {$(
        pub fn $method(self, other: impl Into<Val<T>>) -> Reg<bool> {
            compute(&["setp", if T::IS_FLOAT { $float } else { $integer }, T::NAME], &[&self, &other.into()])
        }
    )+};
}

impl<T: Number> Reg<T> {
    // As in Rust, only `ne` holds for a NaN.
    comparisons!(lt "lt" "lt", gt "gt" "gt", ge "ge" "ge", eq "eq" "eq", ne "ne" "neu");

    fn binary(self, opcode: &str, other: Val<T>) -> Self {
        compute(&[opcode, T::NAME], &[&self, &other])
    }

    pub fn abs(self) -> Self {
        compute(&["abs", T::NAME], &[&self])
    }

    pub fn min(self, other: impl Into<Val<T>>) -> Self {
        self.binary("min", other.into())
    }

    pub fn max(self, other: impl Into<Val<T>>) -> Self {
        self.binary("max", other.into())
    }

    /// `self * factor + addend`, rounded once.
    pub fn mul_add(self, factor: impl Into<Val<T>>, addend: impl Into<Val<T>>) -> Self {
        compute(&[multiply_add::<T>(), T::NAME], &[&self, &factor.into(), &addend.into()])
    }
}

impl Reg<bool> {
    pub fn select<T: Number>(self, if_true: impl Into<Val<T>>, if_false: impl Into<Val<T>>) -> Reg<T> {
        compute(&["selp", T::NAME], &[&if_true.into(), &if_false.into(), &self])
    }
}

impl Reg<u32> {
    pub fn widen(self) -> Reg<u64> {
        compute(&["cvt.u64.u32"], &[&self])
    }

    /// `self * factor + addend` in 64 bits.
    pub fn wide_mul_add(self, factor: impl Into<Val<u32>>, addend: impl Into<Val<u64>>) -> Reg<u64> {
        compute(&["mad.wide.u32"], &[&self, &factor.into(), &addend.into()])
    }

    /// The high half of the product.
    pub fn mul_high(self, factor: Self) -> Self {
        compute(&["mul.hi.u32"], &[&self, &factor])
    }

    pub fn leading_zeros(self) -> Self {
        compute(&["clz.b32"], &[&self])
    }

    /// The low word of `high` and `self` together, moved down by `bits` modulo 32.
    pub fn funnel_shift(self, high: Self, bits: Self) -> Self {
        compute(&["shf.r.wrap.b32"], &[&self, &high, &bits])
    }

    pub fn shifted_right(self, bits: Self) -> Self {
        compute(&["shr.u32"], &[&self, &bits])
    }

    /// Each hex digit of the selector picks a byte of the result: 0 to 3 from `self`, 4 to 7 from `high`.
    pub fn permute(self, high: Self, selector: u32) -> Self {
        compute(&["prmt.b32"], &[&self, &high, &format_args!("{selector:#06x}")])
    }

    /// `self & mask | other`, in one instruction.
    pub fn masked_or(self, mask: u32, other: impl Into<Val<u32>>) -> Self {
        compute(&["lop3.b32"], &[&self, &format_args!("{mask:#x}"), &other.into(), &"0xea"])
    }

    /// Two to this power, or 0 from 32 on.
    pub fn bit(self) -> Self {
        compute(&["shl.b32"], &[&1, &self])
    }

    /// `self - other`, or 0 if that would be negative.
    pub fn saturating_sub(self, other: Self) -> Self {
        self.max(other) - other
    }

    pub fn div_ceil(self, divisor: u32) -> Self {
        (self + (divisor - 1)) / divisor
    }

    pub fn div_rem(self, divisor: Self) -> (Self, Self) {
        let quotient = self / divisor;
        (quotient, self - quotient * divisor)
    }
}

impl Reg<u64> {
    pub fn shifted_right(self, bits: Reg<u32>) -> Self {
        compute(&["shr.u64"], &[&self, &bits])
    }

    /// The low half, and the high one.
    pub fn halves(self) -> [Reg<u32>; 2] {
        let halves = [Reg::fresh(), Reg::fresh()];
        emit(&["mov.b64"], &[&Braces(&halves), &self]);
        halves
    }

    /// The low half.
    pub fn narrow(self) -> Reg<u32> {
        compute(&["cvt.u32.u64"], &[&self])
    }
}

impl Reg<f32> {
    /// `self * factor + addend`, clamped between 0 and 1. A NaN gives 0.
    pub fn saturating_mul_add(self, factor: Self, addend: Self) -> Self {
        compute(&["fma.rn.sat.f32"], &[&self, &factor, &addend])
    }

    /// Two to this power, within 2 ulp. A subnormal result is 0.
    pub fn exp2(self) -> Self {
        compute(&["ex2.approx.ftz.f32"], &[&self])
    }

    /// The reciprocal of the square root, within 2 ulp.
    pub fn rsqrt(self) -> Self {
        compute(&["rsqrt.approx.f32"], &[&self])
    }

    /// The reciprocal, within 1 ulp. A subnormal result is 0.
    pub fn recip(self) -> Self {
        compute(&["rcp.approx.ftz.f32"], &[&self])
    }
}

impl Reg<f64> {
    /// The reciprocal, correctly rounded.
    pub fn recip(self) -> Self {
        compute(&["rcp.rn.f64"], &[&self])
    }
}

/// Implements an operator. Integer identities emit nothing, which keeps index arithmetic readable.
macro_rules! operator {
    ($trait:ident $method:ident, |$left:ident, $right:ident| $body:expr) => {
        impl<T: Number, R: Into<Val<T>>> ops::$trait<R> for Reg<T> {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                let ($left, $right): (Self, Val<T>) = (self, right.into());
                $body
            }
        }
    };
}

impl<T: Number> Val<T> {
    fn is_integer_zero(self) -> bool {
        !T::IS_FLOAT && matches!(self, Self::Const(value) if value == T::default())
    }

    fn exponent(self) -> Option<u32> {
        match self {
            Self::Const(value) => value.exponent(),
            Self::Reg(_) => None,
        }
    }
}

operator!(Add add, |a, b| if b.is_integer_zero() { a } else { a.binary("add", b) });
operator!(Sub sub, |a, b| if b.is_integer_zero() { a } else { a.binary("sub", b) });
operator!(Mul mul, |a, b| match b.exponent() {
    Some(bits) => ops::Shl::shl(a, bits),
    None => a.binary(if T::IS_FLOAT { "mul" } else { "mul.lo" }, b),
});
operator!(Div div, |a, b| match b.exponent() {
    Some(bits) => ops::Shr::shr(a, bits),
    None => a.binary(if T::IS_FLOAT { "div.rn" } else { "div" }, b),
});
operator!(Rem rem, |a, b| match b.exponent() {
    Some(bits) => compute(&["and", T::CLASS.bits()], &[&a, &((1u64 << bits) - 1)]),
    None => a.binary("rem", b),
});

impl<T: Number> ops::Shl<u32> for Reg<T> {
    type Output = Self;

    fn shl(self, bits: u32) -> Self {
        if bits == 0 { self } else { compute(&["shl", T::CLASS.bits()], &[&self, &bits]) }
    }
}

impl<T: Number> ops::Shr<u32> for Reg<T> {
    type Output = Self;

    fn shr(self, bits: u32) -> Self {
        if bits == 0 { self } else { compute(&["shr", T::NAME], &[&self, &bits]) }
    }
}

macro_rules! bitwise {
    ($($trait:ident $method:ident $opcode:literal),+) => {$(
        impl<T: Type, R: Into<Val<T>>> ops::$trait<R> for Reg<T> {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                compute(&[$opcode, T::CLASS.bits()], &[&self, &right.into()])
            }
        }
    )+};
}

bitwise!(BitAnd bitand "and", BitOr bitor "or", BitXor bitxor "xor");

impl ops::Not for Reg<bool> {
    type Output = Self;

    fn not(self) -> Self {
        compute(&["not.pred"], &[&self])
    }
}
