//! An expression of a profile, and the names that it can read.

use kernelpack::format::{Expr, Frame, Interface, Op, Var};

use super::{
    divisibility,
    python::{Fault, Tree, Value},
};
use crate::{
    Error, Result,
    input::toml::{Node, Place},
};

/// What a pack knows of the GPU, by the names of its variables.
pub(super) const GPU_NAMES: [&str; 2] = ["multiprocessors", "max_shared_bytes"];

/// The most sets of values of the tunables that one length reads.
const MAX_COMBINATIONS: usize = 1 << 16;

/// A tunable parameter.
pub(super) struct Tunable {
    pub name: String,
    pub values: Vec<Value>,
    /// What Triton gets for those that stand for something else, such as 1 for `True`.
    pub python: Vec<(Value, String)>,
}

impl Tunable {
    pub fn python_of(&self, value: &Value) -> Option<String> {
        self.python.iter().find(|(own, _)| own == value).map(|(_, python)| python.clone())
    }
}

/// The names of one operation: its tunables, its dimensions, the GPU's properties and its buffers' alignments.
pub(super) struct Scope {
    pub tunables: Vec<Tunable>,
    /// Each with whether it is compiled in.
    pub dimensions: Vec<(String, bool)>,
    /// `align_x` for each buffer `x`.
    pub alignments: Vec<String>,
    /// The group, whose file all formulas share.
    pub place: Place,
}

/// Which of the names a formula may read. The compiled-in dimensions are open to all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reads {
    Tunables,
    Dimensions,
    /// Both of those.
    Sizes,
    /// All but the tunables.
    Call,
    All,
}

/// An expression that knows where it stands.
#[derive(Clone)]
pub(super) struct Formula {
    pub tree: Tree,
    place: Place,
}

impl Scope {
    pub fn names(&self) -> Vec<&str> {
        let tunables = self.tunables.iter().map(|tunable| tunable.name.as_str());
        let dimensions = self.dimensions.iter().map(|(name, _)| name.as_str());
        tunables
            .chain(dimensions)
            .chain(GPU_NAMES)
            .chain(self.alignments.iter().map(String::as_str))
            .collect()
    }

    /// The position of the tunable for Triton's [`divisibility`], which is the last.
    pub fn divisibility(&self) -> Option<usize> {
        self.tunables.iter().position(|tunable| tunable.name == divisibility::NAME)
    }

    /// A value for each name. The tunables have their first, and `compiled` has a place for each dimension.
    pub fn values(&self, compiled: &[Option<i64>]) -> Vec<Value> {
        let open = |var: u8| Value::Open(Var(var).into());
        let dimensions = compiled.iter().zip(Interface::FIRST_DIMENSION.0..);
        (self.tunables.iter().map(|tunable| tunable.values[0].clone()))
            .chain(dimensions.map(|(value, var)| value.map_or(open(var), Value::Integer)))
            .chain([Var::MULTIPROCESSORS.0, Var::SHARED_BYTES.0].map(open))
            .chain((Interface::FIRST_ALIGNMENT.0..).take(self.alignments.len()).map(open))
            .collect()
    }

    /// Reads a number, or an expression in quotes.
    pub fn formula(&self, node: Node, reads: Reads) -> Result<Formula> {
        let text = match (node.as_text(), node.as_integer(), node.as_number()) {
            (Some(text), ..) => text.to_owned(),
            (_, Some(integer), _) => integer.to_string(),
            (.., Some(real)) => format!("{real:?}"),
            _ => return Err(node.expected("a number, or an expression in quotes")),
        };
        self.parse(&text, self.place.of(node), reads)
    }

    pub fn formulas(&self, list: Option<Node>, reads: Reads) -> Result<Vec<Formula>> {
        let items = list.map(Node::items).transpose()?.unwrap_or_default();
        items.into_iter().map(|item| self.formula(item, reads)).collect()
    }

    pub fn parse(&self, text: &str, place: Place, reads: Reads) -> Result<Formula> {
        let (names, place) = (self.names(), place.narrowed_to(text));
        let tree = Tree::parse(text, &names).map_err(|fault| place.error_within(fault.span, fault.cause))?;
        let Some(name) = tree.names().into_iter().find(|&name| !self.allows(name, reads)) else {
            return Ok(Formula { tree, place });
        };
        let allowed = match reads {
            Reads::Tunables => {
                "tunables and compiled-in dimensions; a condition on the call goes in `guards`"
            }
            Reads::Dimensions => "dimensions",
            Reads::Sizes => "dimensions and tunables",
            Reads::Call | Reads::All => "dimensions, alignments and the GPU's properties",
        };
        Err(place.error(format_args!("this cannot read `{}`, but only {allowed}", names[name])))
    }

    fn allows(&self, name: usize, reads: Reads) -> bool {
        match name.checked_sub(self.tunables.len()).map(|index| self.dimensions.get(index)) {
            None => matches!(reads, Reads::Tunables | Reads::Sizes | Reads::All),
            Some(Some((_, is_compiled))) => *is_compiled || reads != Reads::Tunables,
            Some(None) => matches!(reads, Reads::Call | Reads::All),
        }
    }
}

impl Formula {
    pub fn eval(&self, values: &[Value]) -> Result<Value> {
        self.tree.eval(values).map_err(|fault| self.report(fault))
    }

    pub fn lower(&self, values: &[Value]) -> Result<Expr> {
        self.tree.lower(values).map_err(|fault| self.report(fault))
    }

    /// For a formula that reads only what is known before a call.
    pub fn integer(&self, values: &[Value]) -> Result<i64> {
        let value = self.lower(values)?.eval(&Frame::default());
        value.ok_or_else(|| self.error("this has no value"))
    }

    /// The most that a constant's length gives for any values of the tunables, or 0 if it has no value.
    pub fn most_elements(&self, scope: &Scope, values: &[Value]) -> Result<i64> {
        Ok(self.lower_extreme(Op::Max, scope, values)?.eval(&Frame::default()).unwrap_or(0))
    }

    pub fn reads_tunables(&self, scope: &Scope) -> bool {
        self.tree.names().first().is_some_and(|&name| name < scope.tunables.len())
    }

    /// The [`Op::Min`] or the [`Op::Max`] of what it gives for any values of the tunables.
    pub fn lower_extreme(&self, op: Op, scope: &Scope, values: &[Value]) -> Result<Expr> {
        let read = Vec::from_iter(self.tree.names().range(..scope.tunables.len()).copied());
        let count = read.iter().map(|&name| scope.tunables[name].values.len()).fold(1, usize::saturating_mul);
        let too_many =
            || self.error("this differs in too many ways with the tunables; write what is enough for all");
        let (mut values, mut seen, mut extreme) = (values.to_vec(), Vec::new(), None::<Expr>);
        for mut turn in 0..Some(count).filter(|&count| count <= MAX_COMBINATIONS).ok_or_else(too_many)? {
            for &name in &read {
                let all = &scope.tunables[name].values;
                (values[name], turn) = (all[turn % all.len()].clone(), turn / all.len());
            }
            let one = self.lower(&values)?;
            if !seen.contains(&one) {
                seen.extend(one.as_value().is_none().then(|| one.clone()));
                let both = extreme.map_or(one.clone(), |extreme| extreme.binary(op, one));
                extreme =
                    Some(Some(both).filter(|both| both.tokens() <= Expr::MAX_TOKENS).ok_or_else(too_many)?);
            }
        }
        extreme.ok_or_else(too_many)
    }

    pub fn lower_condition(&self, values: &[Value]) -> Result<Expr> {
        self.tree.lower_condition(values).map_err(|fault| self.report(fault))
    }

    pub fn report(&self, fault: Fault) -> Error {
        self.place.error_within(fault.span, fault.cause)
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        self.report(self.tree.fault(cause))
    }
}
