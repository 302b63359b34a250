//! The subcommands of all registered kinds as one argument of `explain`, `dump` or `run`.

use clap::{ArgMatches, Command, FromArgMatches, error::ErrorKind};
use kernelpack::{Pack, format::Call};

use crate::{
    Result,
    operation::{Arrays, Kind, Subcommand},
};

/// The flags of whichever operation was named. `T` is a [`Call`], or [`Arrays`].
pub struct Described<T> {
    read: fn(&ArgMatches, &Pack) -> Result<T>,
    matches: ArgMatches,
}

/// What flags can describe.
pub trait Describable: Sized + 'static {
    fn subcommands(kind: &'static dyn Kind) -> &'static [Subcommand<Self>];

    fn all() -> impl Iterator<Item = &'static Subcommand<Self>> {
        super::kinds().into_iter().flat_map(Self::subcommands)
    }
}

impl Describable for Call {
    fn subcommands(kind: &'static dyn Kind) -> &'static [Subcommand<Self>] {
        kind.by_sizes()
    }
}

impl Describable for Arrays {
    fn subcommands(kind: &'static dyn Kind) -> &'static [Subcommand<Self>] {
        kind.by_arrays()
    }
}

impl<T> Described<T> {
    pub fn read(&self, pack: &Pack) -> Result<T> {
        (self.read)(&self.matches, pack)
    }
}

impl<T: Describable> FromArgMatches for Described<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let named = |one: &Subcommand<T>| {
            Some(Self { read: one.read, matches: matches.subcommand_matches(one.name)?.clone() })
        };
        T::all().find_map(named).ok_or_else(|| clap::Error::new(ErrorKind::MissingSubcommand))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: Describable> clap::Subcommand for Described<T> {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(T::all().map(|one| (one.augment)(Command::new(one.name))))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        T::all().any(|one| one.name == name)
    }
}
