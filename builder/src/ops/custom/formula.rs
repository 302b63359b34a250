//! An expression of a profile, and the names that it can read.

use kernelpack::format::{Expr, Interface, Var};

use super::python::{Fault, Tree, Value};
use crate::{
    Error, Result,
    input::toml::{Node, Place},
};

/// What a pack knows of the GPU, by the names of its variables.
pub(super) const GPU_NAMES: [&str; 2] = ["multiprocessors", "max_shared_bytes"];

/// A tunable parameter.
pub(super) struct Tunable {
    pub name: String,
    pub values: Vec<Value>,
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
    Compiled,
    Tunables,
    Dimensions,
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
            Reads::Compiled => "compiled-in dimensions",
            Reads::Tunables => {
                "tunables and compiled-in dimensions; a condition on the call goes in `guards`"
            }
            Reads::Dimensions => "dimensions",
            Reads::Call | Reads::All => "dimensions, alignments and the GPU's properties",
        };
        Err(place.error(format_args!("this cannot read `{}`, but only {allowed}", names[name])))
    }

    fn allows(&self, name: usize, reads: Reads) -> bool {
        match name.checked_sub(self.tunables.len()).map(|index| self.dimensions.get(index)) {
            None => matches!(reads, Reads::Tunables | Reads::All),
            Some(Some((_, is_compiled))) => {
                *is_compiled || !matches!(reads, Reads::Compiled | Reads::Tunables)
            }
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
