//! Every way in which the runtime can fail.

use std::{io, path::PathBuf};

use crate::{DType, Gpu, Match};

/// The result of a runtime call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pack could not be opened, a problem not planned, or a plan not launched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, source: io::Error },

    #[error("this is not a pack: it does not start as the files of `kernelpack build` do")]
    NotAPack,

    #[error("the pack needs format version {needed}, and this kernelpack reads up to {supported}; update it")]
    #[non_exhaustive]
    NewerFormat { needed: u32, supported: u32 },

    #[error("the pack is damaged: {cause}; copy or build it again")]
    #[non_exhaustive]
    Damaged { cause: String },

    #[error("the pack has nothing that runs on a GPU with {gpu}; it was built for {built_for}")]
    #[non_exhaustive]
    UnsupportedGpu { gpu: Gpu, built_for: String },

    #[error("the pack's match to a GPU with {gpu} is `{found}`, and `{required}` is required")]
    #[non_exhaustive]
    PoorMatch { gpu: Gpu, found: Match, required: Match },

    #[error("the pack has no table for {signature} on this GPU; add it to the profile and build again")]
    #[non_exhaustive]
    UnknownSignature { signature: &'static str },

    #[error("the pack has no operation named `{name}`")]
    #[non_exhaustive]
    UnknownOperation { name: String },

    #[error("`{operation}` was compiled for {known}, not {given}; add that to its profile and build again")]
    #[non_exhaustive]
    NotCompiled { operation: &'static str, given: String, known: String },

    #[error("`{operation}` takes {takes}")]
    #[non_exhaustive]
    WrongArguments { operation: &'static str, takes: String },

    #[error("`{operation}` reads the constant `{name}`, which has not been set")]
    #[non_exhaustive]
    UnsetConstant { operation: &'static str, name: &'static str },

    #[error(
        "the pack holds a user's kernels, which only their author can vouch for; bind it with `bind_custom`"
    )]
    CustomKernels,

    #[error("invalid problem: {parameter} is {value}, but must be {rule}")]
    #[non_exhaustive]
    InvalidProblem { parameter: &'static str, value: u64, rule: &'static str },

    #[error("{input} inputs cannot give {output} output")]
    #[non_exhaustive]
    UnsupportedTypes { input: DType, output: DType },

    #[error("s32 output is exact, so it takes no {what}; write s8 to requantise")]
    #[non_exhaustive]
    InexactEpilogue { what: &'static str },

    #[error("no configuration of {signature} is legal for this problem on this GPU")]
    #[non_exhaustive]
    NoConfiguration { signature: &'static str },

    #[error("the plan was made from another pack or for another GPU; plan the problem again")]
    ForeignPlan,

    #[error("the problem needs a buffer for {operand}, and none was given")]
    #[non_exhaustive]
    MissingBuffer { operand: &'static str },

    #[error("a buffer was given for {operand}, which this problem does not take")]
    #[non_exhaustive]
    UnexpectedBuffer { operand: &'static str },

    #[error("{operand} holds {given} elements, but the problem needs {needed}")]
    #[non_exhaustive]
    WrongType { operand: &'static str, given: DType, needed: DType },

    #[error("{operand} holds {given} elements, but the problem needs {needed}")]
    #[non_exhaustive]
    ShortBuffer { operand: &'static str, given: u64, needed: u64 },

    #[error(
        "{operand} is at {address:#x}, but the plan needs a multiple of {needed}; plan with its real alignment"
    )]
    #[non_exhaustive]
    Misaligned { operand: &'static str, address: u64, needed: u32 },

    #[error("{what} belongs to another CUDA context than the one that the pack is bound to")]
    #[non_exhaustive]
    WrongContext { what: &'static str },

    #[error("the NVIDIA driver is not usable: {cause}")]
    #[non_exhaustive]
    NoDriver { cause: String },

    #[error("the driver took no image of {kernel}, which needs one for CUDA {}.{} or later: {source}", cuda.0, cuda.1)]
    #[non_exhaustive]
    Load { kernel: String, cuda: (u8, u8), source: DriverError },

    #[error(transparent)]
    Driver(#[from] DriverError),
}

impl Error {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged { cause: cause.to_string() }
    }
}

/// A call that the driver refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed: {message}")]
#[non_exhaustive]
pub struct DriverError {
    /// What was being done.
    pub call: &'static str,
    /// The driver's `CUresult`.
    pub code: u32,
    /// The driver's own words.
    pub message: String,
}

impl DriverError {
    #[doc(hidden)]
    pub fn new(call: &'static str, code: u32, message: impl ToString) -> Self {
        Self { call, code, message: message.to_string() }
    }
}
