//! What an expression can be while some of its names are still open. With this a restriction on many
//! parameters, such as a limit on their product, rules out whole branches of a space.

use super::{Function, Kind, Operator, Relation, Tree};

/// The least and the greatest that a number can be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ops::custom) struct Bounds(f64, f64);

impl Bounds {
    /// Around some numbers. `None` if there are none, or they are too large for floats to be exact.
    pub fn of(numbers: impl IntoIterator<Item = f64>) -> Option<Self> {
        let all = numbers.into_iter().map(|number| Self(number, number));
        all.reduce(|a, b| Self(a.0.min(b.0), a.1.max(b.1))).filter(|all| -all.0 < 9e15 && all.1 < 9e15)
    }

    /// For a function that only rises or only falls in each argument.
    fn combine(self, other: Self, apply: fn(f64, f64) -> f64) -> Option<Self> {
        Self::of([self.0, self.1].into_iter().flat_map(|a| [apply(a, other.0), apply(a, other.1)]))
    }
}

impl Tree {
    /// False only if no values within the bounds of the names make it true.
    pub fn may_hold(&self, names: &[Option<Bounds>]) -> bool {
        match &self.kind {
            Kind::And(pair) => pair.iter().all(|side| side.may_hold(names)),
            Kind::Or(pair) => pair.iter().any(|side| side.may_hold(names)),
            Kind::Chain(operands, relations) => operands.windows(2).zip(relations).all(|(pair, relation)| {
                pair[0].bounds(names).zip(pair[1].bounds(names)).is_none_or(|(a, b)| match relation {
                    Relation::Less => a.0 < b.1,
                    Relation::AtMost => a.0 <= b.1,
                    Relation::Greater => a.1 > b.0,
                    Relation::AtLeast => a.1 >= b.0,
                    Relation::Equal => a.0 <= b.1 && a.1 >= b.0,
                    Relation::Unequal | Relation::In | Relation::NotIn => true,
                })
            }),
            _ => true,
        }
    }

    fn bounds(&self, names: &[Option<Bounds>]) -> Option<Bounds> {
        match &self.kind {
            Kind::Literal(value) => Bounds::of(value.as_f64()),
            Kind::Name(name) => names[*name],
            Kind::Binary(operator, pair) => {
                let (a, b) = (pair[0].bounds(names)?, pair[1].bounds(names)?);
                match operator {
                    Operator::Add => a.combine(b, |a, b| a + b),
                    Operator::Subtract => a.combine(b, |a, b| a - b),
                    Operator::Multiply => a.combine(b, |a, b| a * b),
                    Operator::Divide if b.0 > 0.0 => a.combine(b, |a, b| a / b),
                    // The rounded quotient may be the whole number just above the exact one.
                    Operator::FloorDivide if b.0 > 0.0 => {
                        a.combine(b, |a, b| (a / b).floor()).map(|all| Bounds(all.0 - 1.0, all.1))
                    }
                    _ => None,
                }
            }
            Kind::Call(function @ (Function::Min | Function::Max), arguments) => {
                let pick = if *function == Function::Min { f64::min } else { f64::max };
                let mut all = arguments.iter().map(|argument| argument.bounds(names));
                let first = all.next()??;
                all.try_fold(first, |best, next| best.combine(next?, pick))
            }
            _ => None,
        }
    }
}
