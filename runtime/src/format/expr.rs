//! Expressions over a call's variables, in checked 64-bit integers.

use serde::{Deserialize, Serialize};

use super::{Frame, Value, Var};

/// A binary operation, with Python's meaning. A comparison gives 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "`Op::symbol` spells them out")]
pub enum Op {
    Add,
    Sub,
    Mul,
    FloorDiv,
    CeilDiv,
    Mod,
    Min,
    Max,
    BitAnd,
    BitOr,
    Less,
    AtMost,
    Equal,
    And,
    Or,
    Pow,
    CeilLog,
}

impl Op {
    /// `None` on overflow and on division by zero.
    #[inline(always)]
    pub(super) fn apply(self, a: i64, b: i64) -> Option<i64> {
        // Rust's division rounds towards zero. This is its remainder, and whether that has b's sign.
        let remainder = || a.checked_rem(b).map(|rest| (rest, rest ^ b >= 0));
        Some(match self {
            Self::Add => a.checked_add(b)?,
            Self::Sub => a.checked_sub(b)?,
            Self::Mul => a.checked_mul(b)?,
            Self::FloorDiv => remainder().map(|(rest, up)| a / b - i64::from(rest != 0 && !up))?,
            Self::CeilDiv => remainder().map(|(rest, up)| a / b + i64::from(rest != 0 && up))?,
            // Rust has no remainder of the least integer by -1, since their quotient overflows.
            Self::Mod if b == -1 => 0,
            Self::Mod => remainder().map(|(rest, up)| if rest == 0 || up { rest } else { rest + b })?,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::Less => i64::from(a < b),
            Self::AtMost => i64::from(a <= b),
            Self::Equal => i64::from(a == b),
            Self::And | Self::Or if self.is_decided_by(a) => a,
            Self::And | Self::Or => b,
            Self::Pow => power(a, b)?,
            Self::CeilLog => ceil_log(a, b)?,
        })
    }

    /// Whether the result is the left operand, so that the right one must not be evaluated.
    #[inline(always)]
    fn is_decided_by(self, left: i64) -> bool {
        (self == Self::And && left == 0) || (self == Self::Or && left != 0)
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::FloorDiv => "//",
            Self::CeilDiv => "ceil_div",
            Self::Mod => "%",
            Self::Min => "min",
            Self::Max => "max",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Equal => "==",
            Self::And => "and",
            Self::Or => "or",
            Self::Pow => "**",
            Self::CeilLog => "ceil_log",
        }
    }
}

/// Out of line, so that its loop is not inlined into every evaluation.
#[inline(never)]
fn power(base: i64, exponent: i64) -> Option<i64> {
    // From 64 on, only the exponent's parity matters to a result that fits.
    base.checked_pow(exponent.min(64 + exponent % 2).try_into().ok()?)
}

/// The least exponent for which a power of `base` reaches `value`.
fn ceil_log(value: i64, base: i64) -> Option<i64> {
    match (value, base) {
        (_, ..2) => None,
        (..2, _) => Some(0),
        (_, 2) => (value - 1).checked_ilog2().map(|log| i64::from(log) + 1),
        _ => (value - 1).checked_ilog(base).map(|log| i64::from(log) + 1),
    }
}

/// An expression. Build one from [`Var`]s and integers with `+ - * / % & |` (`/` rounds down) and
/// the methods here; constants fold as you go.
///
/// It is kept as a chain that is evaluated from left to right, so most take one loop and no stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<Token>", try_from = "Vec<Token>")]
pub struct Expr {
    pub(super) first: Value,
    pub(super) rest: Vec<(Op, Term)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Term {
    Value(Value),
    Nested(Box<Expr>),
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident = $op:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(self, other: impl Into<Expr>) -> Expr {
            self.binary(Op::$op, other.into())
        }
    )+};
}

impl Expr {
    /// The most operands and operators in one expression. It also bounds the depth of recursion.
    pub const MAX_TOKENS: usize = 512;

    /// The value, or `None` on overflow or division by zero.
    #[inline]
    pub fn eval(&self, frame: &Frame) -> Option<i64> {
        let mut result = frame.get(self.first);
        for (op, term) in &self.rest {
            let right = match term {
                Term::Value(value) => frame.get(*value),
                Term::Nested(_) if op.is_decided_by(result) => continue,
                Term::Nested(expr) => expr.eval_nested(frame)?,
            };
            result = op.apply(result, right)?;
        }
        Some(result)
    }

    /// Never inlined: it ends the recursion for the inliner, and keeps a rare case out of a hot loop.
    #[inline(never)]
    pub(super) fn eval_nested(&self, frame: &Frame) -> Option<i64> {
        self.eval(frame)
    }

    /// The constant or variable that this is, if it has no arithmetic.
    pub fn as_value(&self) -> Option<Value> {
        self.rest.is_empty().then_some(self.first)
    }

    /// `self op right`.
    pub fn binary(mut self, op: Op, right: Expr) -> Expr {
        if let (Some(Value::Const(a)), Some(Value::Const(b))) = (self.as_value(), right.as_value())
            && let Some(value) = op.apply(a, b)
        {
            return value.into();
        }
        match (op, right.as_value()) {
            (Op::Add | Op::Sub, Some(Value::Const(0))) => {}
            (Op::Mul | Op::FloorDiv | Op::CeilDiv, Some(Value::Const(1))) => {}
            (_, Some(value)) => self.rest.push((op, Term::Value(value))),
            (_, None) => self.rest.push((op, Term::Nested(Box::new(right)))),
        }
        self
    }

    methods! {
        /// The quotient, rounded up.
        ceil_div = CeilDiv;
        /// The smaller of the two.
        lesser = Min;
        /// The larger of the two.
        greater = Max;
        /// `self < other`.
        less_than = Less;
        /// `self <= other`.
        at_most = AtMost;
        /// `self == other`.
        equals = Equal;
        /// `self` if that is 0, else `other`.
        and = And;
        /// `self` unless that is 0, else `other`.
        or = Or;
    }

    /// Its operands and operators, which must be at most [`Expr::MAX_TOKENS`] in a pack.
    pub fn tokens(&self) -> usize {
        let tokens =
            |(_, term): &(Op, Term)| if let Term::Nested(expr) = term { expr.tokens() + 1 } else { 2 };
        1 + self.rest.iter().map(tokens).sum::<usize>()
    }

    /// Whether `allowed` holds for every variable in the expression.
    pub fn reads_only(&self, allowed: &impl Fn(Var) -> bool) -> bool {
        let value = |value: Value| !matches!(value, Value::Var(var) if !allowed(var));
        value(self.first)
            && self.rest.iter().all(|(_, term)| match term {
                Term::Value(term) => value(*term),
                Term::Nested(expr) => expr.reads_only(allowed),
            })
    }

    /// The expression with each constant and variable replaced.
    pub fn substitute(&self, replace: &impl Fn(Value) -> Expr) -> Expr {
        self.rest.iter().fold(replace(self.first), |left, (op, term)| match term {
            Term::Value(value) => left.binary(*op, replace(*value)),
            Term::Nested(expr) => left.binary(*op, expr.substitute(replace)),
        })
    }

    /// The expression in Python's syntax. `names` names the variables from the first on.
    pub fn render(&self, names: &[impl AsRef<str>]) -> String {
        let (text, _) = self.render_infix(names);
        text
    }

    /// Also says whether the outermost operator is infix, and so needs brackets inside another.
    fn render_infix(&self, names: &[impl AsRef<str>]) -> (String, bool) {
        let value = |value| match value {
            Value::Const(value) => (value.to_string(), false),
            Value::Var(Var(index)) => (
                names.get(usize::from(index)).map_or(format!("v{index}"), |name| name.as_ref().into()),
                false,
            ),
        };
        let bracket = |(text, infix)| if infix { format!("({text})") } else { text };
        self.rest.iter().fold(value(self.first), |left, (op, term)| {
            let right = match term {
                Term::Value(term) => value(*term),
                Term::Nested(expr) => expr.render_infix(names),
            };
            match op {
                Op::CeilDiv | Op::CeilLog | Op::Min | Op::Max => {
                    (format!("{}({}, {})", op.symbol(), left.0, right.0), false)
                }
                _ => (format!("{} {} {}", bracket(left), op.symbol(), bracket(right)), true),
            }
        })
    }
}

impl From<Value> for Expr {
    fn from(first: Value) -> Self {
        Self { first, rest: Vec::new() }
    }
}

impl From<Var> for Expr {
    fn from(var: Var) -> Self {
        Value::Var(var).into()
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Value::Const(value).into()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        operators!(@for Expr, $trait $method $op);
        operators!(@for Value, $trait $method $op);
        operators!(@for Var, $trait $method $op);
    )+};
    (@for $type:ty, $trait:ident $method:ident $op:ident) => {
        impl<T: Into<Expr>> std::ops::$trait<T> for $type {
            type Output = Expr;
            fn $method(self, right: T) -> Expr {
                Expr::from(self).binary(Op::$op, right.into())
            }
        }
    };
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div FloorDiv, Rem rem Mod, BitAnd bitand BitAnd, BitOr bitor BitOr);

/// An expression is stored in postfix order, so that decoding one never recurses.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are what they hold")]
pub enum Token {
    Value(Value),
    Op(Op),
}

impl From<Expr> for Vec<Token> {
    fn from(expr: Expr) -> Self {
        let mut tokens = vec![Token::Value(expr.first)];
        for (op, term) in expr.rest {
            match term {
                Term::Value(value) => tokens.push(Token::Value(value)),
                Term::Nested(expr) => tokens.extend(Self::from(*expr)),
            }
            tokens.push(Token::Op(op));
        }
        tokens
    }
}

impl TryFrom<Vec<Token>> for Expr {
    type Error = &'static str;

    fn try_from(tokens: Vec<Token>) -> Result<Self, Self::Error> {
        const MALFORMED: &str = "an expression is malformed";
        if tokens.len() > Self::MAX_TOKENS {
            return Err("an expression is too long");
        }
        let mut stack = Vec::<Expr>::new();
        for token in tokens {
            let expr = match token {
                Token::Value(value) => value.into(),
                Token::Op(op) => {
                    let (right, left) = stack.pop().zip(stack.pop()).ok_or(MALFORMED)?;
                    left.binary(op, right)
                }
            };
            stack.push(expr);
        }
        stack.pop().filter(|_| stack.is_empty()).ok_or(MALFORMED)
    }
}

#[cfg(test)]
mod tests {
    use super::super::codec::{decode, encode};
    use super::*;

    const X: Var = Var(0);
    const Y: Var = Var(1);

    fn eval(expr: &Expr, x: i64, y: i64) -> Option<i64> {
        let mut frame = Frame::default();
        frame.set(X, x);
        frame.set(Y, y);
        expr.eval(&frame)
    }

    #[test]
    fn division_rounds_as_in_python() {
        for (x, y, floor, ceil, rest) in
            [(7, 2, 3, 4, 1), (-7, 2, -4, -3, 1), (7, -2, -4, -3, -1), (-7, -2, 3, 4, -1), (6, -2, -3, -3, 0)]
        {
            let results = [X / Y, Expr::from(X).ceil_div(Y), X % Y].map(|expr| eval(&expr, x, y));
            assert_eq!(results, [floor, ceil, rest].map(Some), "{x} and {y}");
        }
    }

    #[test]
    fn a_logarithm_rounds_up() {
        let log = Expr::from(X).binary(Op::CeilLog, Y.into());
        let logs =
            [(0, 2), (1, 2), (2, 2), (4, 2), (5, 2), (1000, 10), (1001, 10)].map(|(x, y)| eval(&log, x, y));
        assert_eq!(logs, [0, 0, 1, 2, 3, 3, 4].map(Some));
        assert_eq!(eval(&log, 5, 1), None);
    }

    #[test]
    fn overflow_and_division_by_zero_have_no_value() {
        assert_eq!(eval(&(X * Y), i64::MAX, 2), None);
        assert_eq!(eval(&(X / Y), i64::MIN, -1), None);
        assert_eq!(eval(&(X % Y), 1, 0), None);
    }

    #[test]
    fn a_result_that_fits_has_a_value() {
        assert_eq!(eval(&(X % Y), i64::MIN, -1), Some(0));
        let power = Expr::from(X).binary(Op::Pow, Y.into());
        let powers = [(0, 1 << 32), (-1, 1 << 32), (-1, i64::MAX), (-2, 63), (2, 63), (2, 1 << 32), (2, -1)];
        let expected = [Some(0), Some(1), Some(-1), Some(i64::MIN), None, None, None];
        assert_eq!(powers.map(|(x, y)| eval(&power, x, y)), expected);
    }

    #[test]
    fn and_and_or_skip_what_they_do_not_need() {
        assert_eq!(eval(&Expr::from(Y).and(X / Y), 6, 0), Some(0));
        assert_eq!(eval(&Expr::from(Y).and(X / Y), 6, 2), Some(3));
        assert_eq!(eval(&Expr::from(X).or(X / Y), 6, 0), Some(6));
    }

    #[test]
    fn survives_storage_and_renders() {
        let expr = (X + 0 + Expr::from(2) * 3).ceil_div(Y * (X - 1)) % Y;
        assert_eq!(expr.render(&["x", "y"]), "ceil_div(x + 6, y * (x - 1)) % y");
        assert_eq!(decode::<Expr>(&encode(&expr).unwrap()).unwrap(), expr);
    }

    #[test]
    fn malformed_and_endless_expressions_are_refused() {
        let value = || Token::Value(X.into());
        let long = std::iter::repeat_with(value).take(300).chain((1..300).map(|_| Token::Op(Op::Add)));
        for tokens in [vec![], vec![value(), value()], vec![value(), Token::Op(Op::Add)], long.collect()] {
            assert!(decode::<Expr>(&encode(&tokens).unwrap()).is_err());
        }
    }
}
