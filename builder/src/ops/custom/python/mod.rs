//! Expressions with Python's syntax and meaning.
//!
//! One evaluator serves two ends. Where every name has a value, it gives Python's result. Where some stand for
//! a call's variables, it folds all that is known and leaves an expression for the pack.

mod bounds;
mod eval;
mod known;
mod lexer;
mod open;
mod parser;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, ops::Range, sync::Arc};

use kernelpack::format::Expr;

pub(super) use self::bounds::Bounds;

/// What is wrong with an expression, and in which of its bytes.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    pub span: Range<usize>,
    pub cause: String,
}

/// What an expression gives. `True` and `False` are 1 and 0.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Integer(i64),
    /// Always finite.
    Real(f64),
    Text(Arc<str>),
    List(Arc<[Value]>),
    /// A whole number that depends on the call.
    Open(Expr),
    /// The exact quotient of two such.
    Ratio(Box<[Expr; 2]>),
}

/// A parsed expression, whose names are positions in the list that it was parsed with.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    span: Range<usize>,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Literal(Value),
    Name(usize),
    /// The variable of a comprehension, counted from the outermost.
    Bound(usize),
    List(Vec<Tree>),
    /// The item, and then the list of each `for`, each followed by its condition.
    Comprehension(Vec<Tree>),
    Call(Function, Vec<Tree>),
    Binary(Operator, Box<[Tree; 2]>),
    /// `a < b <= c`: the operands, and the relations between them.
    Chain(Vec<Tree>, Vec<Relation>),
    And(Box<[Tree; 2]>),
    Or(Box<[Tree; 2]>),
    /// The condition, the result if it holds, and the result if not.
    Choice(Box<[Tree; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Relation {
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
    In,
    NotIn,
}

/// The named functions, and the unary operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Function {
    Min,
    Max,
    Abs,
    Int,
    Ceil,
    Floor,
    CeilDiv,
    Range,
    List,
    Plus,
    Minus,
    Invert,
    Not,
}

impl Tree {
    /// The names that it reads.
    pub fn names(&self) -> BTreeSet<usize> {
        match self.kind {
            Kind::Name(name) => BTreeSet::from([name]),
            _ => self.children().iter().flat_map(Self::names).collect(),
        }
    }

    /// Its operands.
    pub fn children(&self) -> &[Tree] {
        match &self.kind {
            Kind::Literal(_) | Kind::Name(_) | Kind::Bound(_) => &[],
            Kind::List(items) | Kind::Comprehension(items) | Kind::Call(_, items) | Kind::Chain(items, _) => {
                items
            }
            Kind::Binary(_, pair) | Kind::And(pair) | Kind::Or(pair) => &pair[..],
            Kind::Choice(parts) => &parts[..],
        }
    }

    pub fn fault(&self, cause: impl ToString) -> Fault {
        Fault { span: self.span.clone(), cause: cause.to_string() }
    }
}

impl Value {
    /// Whether `if` would take it. `None` if that depends on the call.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Integer(integer) => Some(*integer != 0),
            Self::Real(real) => Some(*real != 0.0),
            Self::Text(text) => Some(!text.is_empty()),
            Self::List(items) => Some(!items.is_empty()),
            Self::Open(_) | Self::Ratio(_) => None,
        }
    }

    /// The number, if it is one and is known.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Real(real) => Some(real),
            _ => None,
        }
    }

    fn is_open(&self) -> bool {
        match self {
            Self::List(items) => items.iter().any(Self::is_open),
            _ => self.truth().is_none(),
        }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Integer(truth.into())
    }
}

/// As it would stand in a source.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Real(real) => write!(f, "{real:?}"),
            Self::Text(text) => f.write_str(text),
            Self::List(_) => f.write_str("a list"),
            Self::Open(_) | Self::Ratio(_) => f.write_str("a value that depends on the call"),
        }
    }
}
