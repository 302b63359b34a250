//! What a profile says of a user's operation.

use std::sync::Arc;

use kernelpack::{
    DType,
    format::{Access, Expr, Frame, Target},
};

use super::{
    compile::Code,
    formula::{Formula, Scope},
    python::Value,
    space::Listing,
    tensor_map::Tensor,
};
use crate::{input::toml::Place, support::Digest};

pub(super) struct Declaration {
    pub scope: Scope,
    pub listing: Listing,
    pub restrictions: Vec<Formula>,
    /// The members of structs are among them.
    pub arguments: Vec<Argument>,
    pub program: Program,
    /// With the values that it gives to some tunables.
    pub reference: Option<(Program, Vec<(usize, Value)>)>,
    /// Without one, each GPU gets code for its own capability.
    pub target: Option<Target>,
    /// Of the group, and of all the sources that it names.
    pub digest: Digest,
}

/// Something that a kernel is given.
pub(super) struct Argument {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
    /// For memory that a kernel may take as a tensor map.
    pub tensor: Option<Tensor>,
}

pub(super) enum Role {
    /// The caller's scalar with this index.
    Scalar(u8),
    /// A scalar that follows from the shape and the tunables.
    Derived(Formula),
    /// The caller's buffer with this index, and its length.
    Buffer(u8, Access, Formula),
    Scratch {
        length: Formula,
        is_zeroed: bool,
    },
    /// A `__constant__` symbol, and its length.
    Constant(Formula),
}

/// One parameter of a kernel.
#[derive(Clone)]
pub(super) enum Parameter {
    /// An index into the operation's arguments.
    Argument(usize),
    Struct(Arc<Struct>),
}

pub(super) struct Struct {
    pub name: String,
    pub bytes: u16,
    /// Each argument after its offset. A struct within it counts as its members.
    pub members: Vec<(u16, usize)>,
}

/// The launches of one call.
pub(super) struct Program {
    pub steps: Vec<Step>,
    pub guards: Vec<Formula>,
}

pub(super) struct Step {
    pub code: Code,
    /// A name, with any template arguments.
    pub entry: String,
    /// Up to three each; the rest are 1.
    pub grid: Vec<Formula>,
    pub block: Vec<Formula>,
    /// The blocks of a cluster likewise, or nothing for a launch without clusters.
    pub cluster: Vec<Formula>,
    pub shared_bytes: Option<Formula>,
    pub parameters: Vec<Parameter>,
    /// Where the entry is named.
    pub place: Place,
}

impl Parameter {
    pub fn name<'a>(&'a self, arguments: &'a [Argument]) -> &'a str {
        match self {
            Self::Argument(index) => &arguments[*index].name,
            Self::Struct(own) => &own.name,
        }
    }

    fn holds(&self, argument: usize) -> bool {
        match self {
            Self::Argument(index) => *index == argument,
            Self::Struct(own) => own.members.iter().any(|&(_, index)| index == argument),
        }
    }
}

impl Program {
    /// Whether any step is given the argument with this index.
    pub fn takes(&self, argument: usize) -> bool {
        self.steps.iter().flat_map(|step| &step.parameters).any(|parameter| parameter.holds(argument))
    }

    /// The first guard that refuses a call or, without one, every call.
    pub fn failed_guard(&self, values: &[Value], call: Option<&Frame>) -> Option<&Formula> {
        let fails = |condition: Expr| match call {
            Some(frame) => condition.eval(frame).is_none_or(|value| value == 0),
            None => condition == 0.into(),
        };
        self.guards.iter().find(|guard| guard.lower_condition(values).is_ok_and(fails))
    }

    /// Whether the two launch the same functions of the same files, with whatever template arguments.
    pub fn has_kernels_of(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Step, &Step)| {
            let is_same_file = match (&a.code, &b.code) {
                (Code::Source(a), Code::Source(b)) => a.digest == b.digest,
                (Code::Ready(_, a), Code::Ready(_, b)) => a == b,
                (Code::Triton(a), Code::Triton(b)) => a.function.digest == b.function.digest,
                _ => false,
            };
            is_same_file && a.entry.split('<').next() == b.entry.split('<').next()
        };
        self.steps.len() == other.steps.len() && self.steps.iter().zip(&other.steps).all(is_same)
    }
}
