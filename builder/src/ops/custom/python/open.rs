//! Operations on values that depend on the call, in terms of the few that a pack has.
//!
//! A pack computes in integers, so `/` keeps its two sides until something rounds or compares the quotient.

use kernelpack::format::{self, Expr, Op};

use super::{
    Function, Operator, Relation, Value,
    known::{BY_ZERO, describe},
};

/// A float counts as a ratio if it has no more binary places than this, as 0.5 and 1.25 do.
const FRACTION_BITS: i32 = 16;

pub(super) fn whole(value: &Value) -> Result<Expr, String> {
    const ADVICE: &str = "a whole number is needed here; divide with `//` or `ceil_div`";
    match value {
        Value::Text(_) | Value::List(_) => Err(format!("a number is needed here, not {}", describe(value))),
        Value::Ratio(_) => Err(ADVICE.into()),
        Value::Real(real) if real.fract() != 0.0 => Err(format!("this gives {real}, but {ADVICE}")),
        _ => ratio(value).map(|[top, _]| top),
    }
}

pub(super) fn condition(value: &Value) -> Result<Expr, String> {
    match value {
        Value::Open(expr) => Ok(expr.clone()),
        Value::Ratio(_) => whole(&relate(Relation::Unequal, value, &Value::Integer(0))?),
        _ => Ok(i64::from(value.truth() == Some(true)).into()),
    }
}

fn ratio(value: &Value) -> Result<[Expr; 2], String> {
    match value {
        Value::Integer(integer) => Ok([(*integer).into(), 1.into()]),
        Value::Open(expr) => Ok([expr.clone(), 1.into()]),
        Value::Ratio(sides) => Ok((**sides).clone()),
        Value::Real(real) => {
            let mut scaled = (0..=FRACTION_BITS).map(|bits| (libm::ldexp(*real, bits), 1i64 << bits));
            let exact = scaled.find(|(top, _)| *top == *top as i64 as f64 && top.abs() < 1e18);
            let advice = || format!("a pack computes in integers; write {real:?} as a quotient of two");
            exact.map(|(top, bottom)| [(top as i64).into(), bottom.into()]).ok_or_else(advice)
        }
        Value::Text(_) | Value::List(_) => Err(format!("this takes numbers, not {}", describe(value))),
    }
}

/// The value for an expression. Its size is checked at every step, since some repeat their operands.
fn open(expr: Expr) -> Result<Value, String> {
    match expr.as_value() {
        Some(format::Value::Const(integer)) => Ok(Value::Integer(integer)),
        _ if expr.tokens() > Expr::MAX_TOKENS / 2 => {
            Err("this is too long for a pack to compute on each call".into())
        }
        _ => Ok(Value::Open(expr)),
    }
}

fn fraction(top: Expr, bottom: Expr) -> Result<Value, String> {
    if bottom == 1.into() {
        return open(top);
    }
    Ok(Value::Ratio(Box::new([whole(&open(top)?)?, whole(&open(bottom)?)?])))
}

fn times(a: Expr, b: Expr) -> Expr {
    if a == 1.into() { b } else { a * b }
}

/// Multiplies or divides by a power of two, in two steps because those from 2^63 on overflow. A shift by more
/// than 64 bits gives what one by 64 does.
fn shift(op: Op, value: Expr, bits: Expr) -> Expr {
    let two_to = |exponent| Expr::from(2).binary(Op::Pow, exponent);
    value.binary(op, two_to(bits.clone().lesser(62))).binary(op, two_to(bits.greater(62).lesser(64) - 62))
}

pub(super) fn binary(operator: Operator, left: &Value, right: &Value) -> Result<Value, String> {
    let ([a, a_per], [b, b_per]) = (ratio(left)?, ratio(right)?);
    let wholes = || Ok::<_, String>((whole(left)?, whole(right)?));
    // Dividing by a quotient moves its divisor to the top, where a zero would no longer fail.
    let divisor = || match b_per.as_value() {
        Some(format::Value::Const(per)) if per != 0 => times(a_per.clone(), b.clone()),
        _ => b_per.clone().and(times(a_per.clone(), b.clone())),
    };
    match operator {
        Operator::Divide | Operator::FloorDivide | Operator::Modulo if b == 0.into() => Err(BY_ZERO.into()),
        Operator::Add | Operator::Subtract => {
            let op = if operator == Operator::Add { Op::Add } else { Op::Sub };
            fraction(times(a, b_per.clone()).binary(op, times(b, a_per.clone())), times(a_per, b_per))
        }
        Operator::Multiply => fraction(times(a, b), times(a_per, b_per)),
        Operator::Divide => fraction(times(a, b_per.clone()), divisor()),
        Operator::FloorDivide => open(times(a, b_per.clone()) / divisor()),
        Operator::Modulo => wholes().and_then(|(a, b)| open(a % b)),
        Operator::Power => wholes().and_then(|(a, b)| open(a.binary(Op::Pow, b))),
        Operator::ShiftLeft => wholes().and_then(|(a, b)| open(shift(Op::Mul, a, b))),
        Operator::ShiftRight => wholes().and_then(|(a, b)| open(shift(Op::FloorDiv, a, b))),
        Operator::BitAnd => wholes().and_then(|(a, b)| open(a & b)),
        Operator::BitOr => wholes().and_then(|(a, b)| open(a | b)),
        Operator::BitXor => wholes().and_then(|(a, b)| open((a.clone() | b.clone()) - (a & b))),
    }
}

pub(super) fn relate(relation: Relation, left: &Value, right: &Value) -> Result<Value, String> {
    let negated = |opposite| open(whole(&relate(opposite, left, right)?)?.equals(0));
    match (relation, right) {
        (Relation::Greater, _) => relate(Relation::Less, right, left),
        (Relation::AtLeast, _) => relate(Relation::AtMost, right, left),
        (Relation::Unequal, _) => negated(Relation::Equal),
        (Relation::NotIn, _) => negated(Relation::In),
        (Relation::In, Value::List(items)) => items.iter().try_fold(Value::from(false), |any, item| {
            logic(Op::Or, &any, &relate(Relation::Equal, left, item)?)
        }),
        (Relation::In, _) => Err("`in` takes a list".into()),
        (Relation::Less | Relation::AtMost | Relation::Equal, _) => open(compare(relation, left, right)?),
    }
}

fn compare(relation: Relation, left: &Value, right: &Value) -> Result<Expr, String> {
    if let (Ok(a), Ok(b)) = (whole(left), whole(right)) {
        return Ok(match relation {
            Relation::Less => a.less_than(b),
            Relation::AtMost => a.at_most(b),
            _ => a.equals(b),
        });
    }
    // Rounding the difference keeps its sign, whatever the signs of its two sides.
    let [top, bottom] = ratio(&binary(Operator::Subtract, left, right)?)?;
    let (floor, ceiling) = (top.clone() / bottom.clone(), top.ceil_div(bottom));
    Ok(match relation {
        Relation::Less => floor.less_than(0),
        Relation::AtMost => ceiling.at_most(0),
        _ => (floor | ceiling).equals(0),
    })
}

pub(super) fn logic(op: Op, left: &Value, right: &Value) -> Result<Value, String> {
    open(whole(left)?.binary(op, whole(right)?))
}

/// One term of the sum is 0, and the branch in it is not evaluated.
pub(super) fn choice(test: &Value, then: &Value, otherwise: &Value) -> Result<Value, String> {
    let test = condition(test)?;
    open(test.clone().and(whole(then)?) + test.equals(0).and(whole(otherwise)?))
}

pub(super) fn call(function: Function, arguments: &[Value]) -> Result<Value, String> {
    let rounded = |op, value: &Value| ratio(value).map(|[top, bottom]| top.binary(op, bottom));
    match (function, arguments) {
        (Function::Min | Function::Max, [first, rest @ ..]) => {
            let op = if function == Function::Min { Op::Min } else { Op::Max };
            rest.iter().try_fold(first.clone(), |best, next| logic(op, &best, next))
        }
        (Function::Not, [value]) => open(condition(value)?.equals(0)),
        (Function::Abs, [value]) => open(whole(value)?.greater(whole(value)? * -1)),
        (Function::Floor, [value]) => open(rounded(Op::FloorDiv, value)?),
        (Function::Ceil, [value]) => open(rounded(Op::CeilDiv, value)?),
        (Function::CeilDiv, [a, b]) => open(rounded(Op::CeilDiv, &binary(Operator::Divide, a, b)?)?),
        (Function::Int, [value]) => {
            open(rounded(Op::FloorDiv, value)?.greater(0) + rounded(Op::CeilDiv, value)?.lesser(0))
        }
        _ => Err("this cannot depend on the call".into()),
    }
}
