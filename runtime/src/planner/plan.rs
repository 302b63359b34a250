//! The results of planning.

use crate::{
    error::{Error, Result},
    format::Needs,
    gpu::{Gpu, Match},
    pack::identity::Identity,
    problem::{Call, schema::Schema},
};

/// Why a configuration was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The profile pinned this very shape.
    Pinned,
    /// The tree predicts it to be the fastest of the legal ones.
    Predicted,
    /// It does well on most shapes. This one lies outside the swept range, or the tree has nothing
    /// legal for it, or too few shapes were swept to fit a tree.
    Robust,
    /// A tool asked for it.
    #[doc(hidden)]
    Forced,
}

/// Which configuration runs a problem, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Choice {
    /// The pack's position among those that were bound together.
    pub pack: u16,
    /// The table's position in the pack.
    pub table: u16,
    /// The configuration's position in the table.
    pub configuration: u16,
    /// Why it was chosen.
    pub reason: Reason,
    /// How alike the GPU is to the one that the table was tuned for.
    pub gpu_match: Match,
}

/// A problem with all about its launches decided. It is plain data: keep it, copy it to other
/// threads, and launch it any number of times with the same pack on the same kind of GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub(crate) call: Call,
    pub(crate) choice: Choice,
    pub(crate) needs: Needs,
    pub(crate) pack: Identity,
    pub(crate) gpu: Gpu,
}

impl Plan {
    /// What was chosen, and why.
    pub fn choice(&self) -> Choice {
        self.choice
    }

    /// The scratch memory that a launch needs. Often 0, and never above the problem's limit.
    pub fn workspace_bytes(&self) -> usize {
        usize::try_from(self.needs.workspace_bytes).unwrap_or(usize::MAX)
    }

    /// The memory that holds what is computed once for a [prepared](crate::Conv::prepared) problem.
    pub fn prepared_bytes(&self) -> usize {
        usize::try_from(self.needs.prepared_bytes).unwrap_or(usize::MAX)
    }

    /// The schema of its operation. A user's operation has scalars and buffers of its own, which operands cannot give.
    pub(crate) fn require_built_in(&self) -> Result<&'static Schema> {
        self.call.schema.ok_or_else(|| Error::WrongArguments {
            operation: self.call.signature,
            takes: "its arguments through `Kernels::call`".into(),
        })
    }

    /// The problem, with the configuration's derived values.
    #[doc(hidden)]
    pub fn call(&self) -> &Call {
        &self.call
    }
}
