//! A kind of operation: its signatures, its groups in a profile, and its flags on the command line.

use clap::{ArgMatches, Command};
use kernelpack::{
    DType, Pack,
    format::{Call, SignatureParts},
};
use kernelpack_profiles::GpuSpec;

use super::{
    Arrays, BuiltIn, Operation, ShapeFormat,
    group::{self, Requests},
};
use crate::{Error, Result, input::toml::Node};

/// What is registered.
pub trait Kind: Sync {
    /// The key of its groups in a profile.
    fn name(&self) -> &'static str;
    /// The operation that has a signature, if that is of this kind. A pack may hold its definition.
    fn operation(&self, signature: &str, pack: &Pack) -> Result<Option<Box<dyn Operation>>>;
    /// What a profile's groups of this kind ask for.
    fn read_groups<'a>(&self, groups: Node<'a>, gpus: &[GpuSpec]) -> Result<Requests<'a>>;
    /// Its subcommands of `explain` and `dump`.
    fn by_sizes(&self) -> &[Subcommand<Call>];
    /// Its subcommands of `run`.
    fn by_arrays(&self) -> &[Subcommand<Arrays>] {
        &[]
    }
    /// Its operations, if they are known without a profile or a pack.
    fn catalogue(&self) -> Option<&Catalogue> {
        None
    }
}

/// A kind with a fixed set of operations, which differ in their type and in their shapes' `choices`.
pub struct Catalogue {
    pub shapes: ShapeFormat,
    /// Whether a profile may ask for a type.
    pub takes: fn(DType) -> bool,
    /// One for each set of choices.
    pub operations: fn(DType) -> Vec<Box<dyn BuiltIn>>,
    pub by_sizes: &'static [Subcommand<Call>],
    pub by_arrays: &'static [Subcommand<Arrays>],
}

impl Catalogue {
    pub fn find(&self, signature: &str) -> Option<Box<dyn BuiltIn>> {
        let operations = (self.operations)(SignatureParts::of(signature).parse_dtype()?);
        operations.into_iter().find(|operation| operation.signature() == signature)
    }
}

impl Kind for Catalogue {
    fn name(&self) -> &'static str {
        self.shapes.name
    }

    fn operation(&self, signature: &str, _: &Pack) -> Result<Option<Box<dyn Operation>>> {
        Ok(self.find(signature).map(|operation| operation as _))
    }

    fn read_groups<'a>(&self, groups: Node<'a>, _: &[GpuSpec]) -> Result<Requests<'a>> {
        let mut requests = Requests::default();
        groups.items()?.into_iter().try_for_each(|node| group::read(self, node, &mut requests))?;
        Ok(requests)
    }

    fn by_sizes(&self) -> &[Subcommand<Call>] {
        self.by_sizes
    }

    fn by_arrays(&self) -> &[Subcommand<Arrays>] {
        self.by_arrays
    }

    fn catalogue(&self) -> Option<&Catalogue> {
        Some(self)
    }
}

/// The arguments that describe one call. The type's doc comment is the subcommand's help.
pub trait Flags: clap::Args {
    /// A [`Call`], or [`Arrays`].
    type Described;

    fn read(self, pack: &Pack) -> Result<Self::Described>;
}

/// [`Flags`] under a name.
pub struct Subcommand<T> {
    pub name: &'static str,
    pub augment: fn(Command) -> Command,
    pub read: fn(&ArgMatches, &Pack) -> Result<T>,
}

impl<T> Subcommand<T> {
    pub const fn new<F: Flags<Described = T>>(name: &'static str) -> Self {
        Self {
            name,
            augment: F::augment_args,
            read: |matches, pack| F::from_arg_matches(matches).map_err(Error::input)?.read(pack),
        }
    }
}

/// Parses a flag such as `--alpha`.
pub fn factor(text: &str) -> Result<f64> {
    let factor = text.trim().parse().ok().filter(|factor: &f64| factor.is_finite());
    factor.ok_or_else(|| Error::input("write a finite number with a decimal point, such as 0.5"))
}
