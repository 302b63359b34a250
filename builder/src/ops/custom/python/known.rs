//! Python's operations on values that are known. Where its integers would grow past 64 bits, or its floats
//! become infinite, these fail.

use std::cmp::Ordering;

use super::{
    Function, Operator, Relation,
    Value::{self, Integer, List, Real, Text},
};

const OVERFLOW: &str = "this overflows 64 bits";
pub(super) const BY_ZERO: &str = "this divides by zero";
const MAX_RANGE: usize = 1 << 16;

pub(super) fn binary(operator: Operator, a: &Value, b: &Value) -> Result<Value, String> {
    let divides = matches!(operator, Operator::Divide | Operator::FloorDivide | Operator::Modulo);
    match (a, b, a.as_f64().zip(b.as_f64())) {
        (Text(a), Text(b), _) if operator == Operator::Add => Ok(Text([&**a, b].concat().into())),
        (List(a), List(b), _) if operator == Operator::Add => Ok(List([&**a, b].concat().into())),
        (.., None) => {
            Err(format!("this takes numbers, not {}", describe(if a.as_f64().is_some() { b } else { a })))
        }
        (.., Some((_, 0.0))) if divides => Err(BY_ZERO.into()),
        (&Integer(a), &Integer(b), _) => integers(operator, a, b),
        (.., Some((a, b))) => reals(operator, a, b),
    }
}

fn integers(operator: Operator, a: i64, b: i64) -> Result<Value, String> {
    let (wide_a, wide_b) = (i128::from(a), i128::from(b));
    let floor = || (wide_a * wide_b.signum()).div_euclid(wide_b.abs());
    let result = match operator {
        Operator::Add => wide_a + wide_b,
        Operator::Subtract => wide_a - wide_b,
        Operator::Multiply => wide_a * wide_b,
        Operator::Divide => return Ok(Real(quotient(a, b))),
        Operator::FloorDivide => floor(),
        Operator::Modulo => wide_a - floor() * wide_b,
        Operator::Power if b < 0 => return reals(operator, a as f64, b as f64),
        // From 64 on, only the exponent's parity matters to a result that fits.
        Operator::Power => wide_a.checked_pow(b.min(64 + b % 2) as u32).ok_or(OVERFLOW)?,
        Operator::ShiftLeft | Operator::ShiftRight if b < 0 => {
            return Err("a shift cannot be negative".into());
        }
        Operator::ShiftLeft => wide_a << b.min(64),
        Operator::ShiftRight => wide_a >> b.min(64),
        Operator::BitAnd => wide_a & wide_b,
        Operator::BitOr => wide_a | wide_b,
        Operator::BitXor => wide_a ^ wide_b,
    };
    Ok(Integer(result.try_into().map_err(|_| OVERFLOW)?))
}

/// Rounded once, even where the integers are too long for a float.
fn quotient(a: i64, b: i64) -> f64 {
    let (top, bottom) = (u128::from(a.unsigned_abs()), u128::from(b.unsigned_abs()));
    let shift = top.leading_zeros().min(127);
    let sticky = u128::from(!(top << shift).is_multiple_of(bottom));
    let magnitude = libm::ldexp((((top << shift) / bottom) | sticky) as f64, -shift.cast_signed());
    if (a < 0) == (b < 0) { magnitude } else { -magnitude }
}

fn reals(operator: Operator, a: f64, b: f64) -> Result<Value, String> {
    // The remainder takes the divisor's sign, and the quotient is the whole number that goes with it.
    let wraps = a % b != 0.0 && (a % b < 0.0) != (b < 0.0);
    let result = match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::FloorDivide => {
            let nearly_whole = (a - a % b) / b - f64::from(wraps);
            nearly_whole.floor() + f64::from(nearly_whole - nearly_whole.floor() > 0.5)
        }
        Operator::Modulo => a % b + if wraps { b } else { 0.0 },
        Operator::Power if a == 0.0 && b < 0.0 => return Err(BY_ZERO.into()),
        Operator::Power if a < 0.0 && b.fract() != 0.0 => return Err("this is a complex number".into()),
        Operator::Power => libm::pow(a, b),
        _ => {
            return Err(
                "shifts and bit operations take whole numbers; `//` gives one, and `/` does not".into()
            );
        }
    };
    if result.is_finite() { Ok(Real(result)) } else { Err(OVERFLOW.into()) }
}

pub(super) fn relate(relation: Relation, a: &Value, b: &Value) -> Result<bool, String> {
    let is_member = || match (a, b) {
        (_, List(items)) => Ok(items.iter().any(|item| order(a, item) == Ok(Ordering::Equal))),
        (Text(part), Text(text)) => Ok(text.contains(&**part)),
        _ => Err(format!("`in` cannot look for {} in {}", describe(a), describe(b))),
    };
    Ok(match relation {
        Relation::Less => order(a, b)?.is_lt(),
        Relation::AtMost => order(a, b)?.is_le(),
        Relation::Greater => order(a, b)?.is_gt(),
        Relation::AtLeast => order(a, b)?.is_ge(),
        Relation::Equal => order(a, b) == Ok(Ordering::Equal),
        Relation::Unequal => order(a, b) != Ok(Ordering::Equal),
        Relation::In => is_member()?,
        Relation::NotIn => !is_member()?,
    })
}

fn order(a: &Value, b: &Value) -> Result<Ordering, String> {
    match (a, b) {
        (Integer(a), Integer(b)) => Ok(a.cmp(b)),
        (Real(a), Real(b)) => Ok((a + 0.0).total_cmp(&(b + 0.0))),
        // Exact, though the integer may have no float of its own.
        (&Integer(a), &Real(b)) => Ok((a as f64).total_cmp(&(b + 0.0)).then(i128::from(a).cmp(&(b as i128)))),
        (Real(_), Integer(_)) => order(b, a).map(Ordering::reverse),
        (Text(a), Text(b)) => Ok(a.cmp(b)),
        (List(a), List(b)) => {
            let difference =
                a.iter().zip(&**b).map(|(a, b)| order(a, b)).find(|one| *one != Ok(Ordering::Equal));
            difference.unwrap_or(Ok(a.len().cmp(&b.len())))
        }
        _ => Err(format!("{} cannot be compared with {}", describe(a), describe(b))),
    }
}

pub(super) fn call(function: Function, arguments: &[Value]) -> Result<Value, String> {
    let whole = |real: f64| Ok(Integer((real as i128).try_into().map_err(|_| OVERFLOW)?));
    match (function, arguments) {
        (Function::Min | Function::Max, [first, rest @ ..]) => {
            let better = if function == Function::Min { Ordering::Less } else { Ordering::Greater };
            rest.iter()
                .try_fold(first, |best, next| Ok(if order(next, best)? == better { next } else { best }))
                .cloned()
        }
        (Function::Not, [value]) => Ok((value.truth() == Some(false)).into()),
        (Function::Abs, [Integer(integer)]) => Ok(Integer(integer.checked_abs().ok_or(OVERFLOW)?)),
        (Function::Abs, [Real(real)]) => Ok(Real(real.abs())),
        (Function::Int | Function::Ceil | Function::Floor, [Integer(integer)]) => Ok(Integer(*integer)),
        (Function::Int, [Real(real)]) => whole(*real),
        (Function::Ceil, [Real(real)]) => whole(real.ceil()),
        (Function::Floor, [Real(real)]) => whole(real.floor()),
        (Function::Range, &[Integer(end)]) => range(0, end, 1),
        (Function::Range, &[Integer(start), Integer(end)]) => range(start, end, 1),
        (Function::Range, &[Integer(start), Integer(end), Integer(step)]) if step != 0 => {
            range(start, end, step)
        }
        (Function::Range, _) => Err("`range` takes whole numbers, and a step other than 0".into()),
        _ => Err("this takes a number".into()),
    }
}

fn range(start: i64, end: i64, step: i64) -> Result<Value, String> {
    let all = std::iter::successors(Some(start), |item| item.checked_add(step));
    let items = all.take_while(|item| end.cmp(item) == step.cmp(&0)).take(MAX_RANGE + 1);
    let items: Vec<_> = items.map(Integer).collect();
    if items.len() > MAX_RANGE {
        Err(format!("a range has {MAX_RANGE} items at most"))
    } else {
        Ok(List(items.into()))
    }
}

pub(super) fn describe(value: &Value) -> String {
    if let Text(text) = value { format!("the text '{text}'") } else { value.to_string() }
}
