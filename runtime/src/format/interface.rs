//! What a user's operation takes. Calls are checked against this, and typed functions generated from it.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};

use super::{Expr, SignatureParts, Var, require};
use crate::{error::Result, types::DType};

/// A user's operation. One with compiled-in dimensions has an interface for each set of their values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// The operation's name in its profile.
    pub name: Name,
    /// That of its tables, such as `custom/filter/radius=2`.
    pub signature: Name,
    /// The sizes of a problem, stored from [`Interface::FIRST_DIMENSION`] on.
    pub dimensions: Vec<Dimension>,
    /// What each call passes, in order. Buffers and scalars are numbered apart.
    pub parameters: Vec<Parameter>,
    /// The `__constant__` symbols that the application sets.
    pub constants: Vec<Constant>,
}

/// One size of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    /// Its name.
    pub name: Name,
    /// The one value that the kernels were compiled for, unless they take any.
    pub compiled: Option<i64>,
}

/// One argument of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name.
    pub name: Name,
    /// Its type, or that of its elements.
    pub dtype: DType,
    /// How a buffer is used, and its least length over the dimensions. `None` for a scalar.
    pub buffer: Option<(Access, Expr)>,
}

/// What the kernels do with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// They only read it.
    In,
    /// They write all of it.
    Out,
    /// They update it.
    InOut,
    /// They update it, after the launcher has set it to zero.
    Zeroed,
}

/// A `__constant__` symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constant {
    /// Its name in the kernels' modules.
    pub name: Name,
    /// The type of its elements.
    pub dtype: DType,
    /// How many of them are set.
    pub elements: u32,
}

impl Interface {
    /// How every user's signature starts.
    pub const PREFIX: &str = "custom/";
    /// The most dimensions.
    pub const MAX_DIMENSIONS: usize = 12;
    /// The most buffers.
    pub const MAX_BUFFERS: usize = 24;
    /// The most scalars.
    pub const MAX_SCALARS: usize = 24;
    /// The most constants.
    pub const MAX_CONSTANTS: usize = 32;
    /// The variable of the first dimension.
    pub const FIRST_DIMENSION: Var = Var(4);
    /// The variable for the power of two, up to 16, that divides the first buffer's address.
    pub const FIRST_ALIGNMENT: Var = Var(16);
    /// The variable for the bits of the first scalar.
    pub const FIRST_SCALAR: Var = Var(40);

    /// The parameters that are buffers, each with its use and its length.
    pub fn buffers(&self) -> impl Iterator<Item = (&Parameter, Access, &Expr)> {
        self.parameters.iter().filter_map(|one| one.buffer.as_ref().map(|(access, len)| (one, *access, len)))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (dimensions, buffers) = (self.dimensions.len(), self.buffers().count());
        let is_small = dimensions <= Self::MAX_DIMENSIONS
            && buffers <= Self::MAX_BUFFERS
            && self.parameters.len() - buffers <= Self::MAX_SCALARS
            && self.constants.len() <= Self::MAX_CONSTANTS;
        require(is_small, "an operation has too many arguments")?;

        let is_dimension = |var: Var| usize::from(var.0.wrapping_sub(Self::FIRST_DIMENSION.0)) < dimensions;
        require(self.buffers().all(|(.., len)| len.reads_only(&is_dimension)), "a length is undefined")?;
        let names = self.dimensions.iter().map(|one| one.name);
        let names = names.chain(self.parameters.iter().map(|one| one.name));
        let names = names.chain(self.constants.iter().map(|one| one.name));
        let is_first = |(index, name): (usize, Name)| !names.clone().take(index).any(|other| other == name);
        let are_names =
            names.clone().all(|name| Name::is_identifier(name.0)) && names.clone().enumerate().all(is_first);
        require(are_names && Name::is_identifier(self.name.0), "an operation has a malformed name")?;
        require(
            SignatureParts::of(self.signature.0).operation == SignatureParts::CUSTOM,
            "an operation has a built-in signature",
        )
    }
}

/// A short text that lives as long as the program, so that plans and errors can hold it as they hold
/// built-in names. Each different one is allocated once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name(&'static str);

impl Name {
    const MAX_BYTES: usize = 2048;

    /// The name that reads so.
    pub fn new(text: &str) -> Self {
        static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = known.get(text).copied().unwrap_or_else(|| text.to_owned().leak());
        known.insert(name);
        Self(name)
    }

    /// The text.
    pub fn as_str(self) -> &'static str {
        self.0
    }

    /// Whether the text can name something in C and, as a raw identifier, a function or a parameter in Rust.
    pub fn is_identifier(text: &str) -> bool {
        const RESERVED: [&str; 8] = ["self", "Self", "super", "crate", "None", "Some", "Ok", "Err"];
        text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !RESERVED.contains(&text)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Some(String::deserialize(deserializer)?).filter(|text| text.len() <= Self::MAX_BYTES);
        text.map(|text| Self::new(&text)).ok_or_else(|| serde::de::Error::custom("a name is too long"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}
