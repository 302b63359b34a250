//! Every way in which the runtime can fail.

use std::{io, path::PathBuf};

use crate::{
    gpu::{Gpu, Match},
    types::{DType, WeightFormat},
};

/// The one `CUresult` which says that a driver is too old for some PTX.
const UNSUPPORTED_PTX_VERSION: u32 = 222;

/// The result of a runtime call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pack could not be opened, a problem not planned, or a plan not launched.
///
/// Match on the variants. The texts, those in their fields too, are for people and may be reworded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },

    /// The bytes are those of something else.
    #[error("this is not a pack: it does not start as the files of `kernelpack build` do")]
    NotAPack,

    /// A later release wrote the pack.
    #[error("the pack needs format version {needed}, and this kernelpack reads up to {supported}; update it")]
    #[non_exhaustive]
    NewerFormat {
        /// The pack's format version.
        needed: u32,
        /// The newest that this release reads.
        supported: u32,
    },

    /// A later release wrote the part of the pack that is needed. The rest of the pack may still serve.
    #[error("{} uses features that this kernelpack lacks; update it", match signature {
        Some(signature) => format!("the pack's table for {signature}"),
        None => "the pack".into(),
    })]
    #[non_exhaustive]
    UnknownFeatures {
        /// That of the table which was needed, or `None` if it is no one table.
        signature: Option<&'static str>,
    },

    /// The problem asks for something that its operation gained after the pack was built, such as an activation, an
    /// output type or an operand.
    #[error(
        "the pack has {signature} at revision {found}, but {} needs revision {needed}; rebuild the pack with this release",
        operand.unwrap_or("this problem")
    )]
    #[non_exhaustive]
    OutdatedTable {
        /// The table's.
        signature: &'static str,
        /// The operand that the table does not take, if that is the cause.
        operand: Option<&'static str>,
        /// The revision of the operation that the table was built for.
        found: u16,
        /// One that would do.
        needed: u16,
    },

    /// A checksum is wrong, or the contents make no sense.
    #[error("the pack is damaged: {cause}; copy or build it again")]
    #[non_exhaustive]
    Damaged {
        /// What was found.
        cause: String,
    },

    /// No table of the packs has a kernel that the GPU can run.
    #[error("the pack has nothing that runs on a GPU with {gpu}; it was built for {built_for}")]
    #[non_exhaustive]
    UnsupportedGpu {
        /// The GPU at hand.
        gpu: Gpu,
        /// Those of the packs.
        built_for: String,
    },

    /// [`Planner::require`](crate::Planner::require) asked for a better match.
    #[error(
        "on a GPU with {gpu}, the match of {} is `{found}`, and `{required}` is required",
        signature.unwrap_or("the pack")
    )]
    #[non_exhaustive]
    PoorMatch {
        /// The GPU at hand.
        gpu: Gpu,
        /// That of the table which was needed, or `None` if no table at all is good enough.
        signature: Option<&'static str>,
        /// How well it matches.
        found: Match,
        /// What was asked for.
        required: Match,
    },

    /// No pack has this operation, in this type and layout, for this GPU.
    #[error("{}", match is_for_other_gpus {
        true => format!("the pack has {signature} only for other GPUs, and its kernels do not run on this one"),
        false => format!("the pack has no table for {signature}; add it to the profile and build again"),
    })]
    #[non_exhaustive]
    UnknownSignature {
        /// Such as `gemm/f16/NT`.
        signature: &'static str,
        /// Whether there are tables for it, of kernels that need another GPU.
        is_for_other_gpus: bool,
    },

    /// No pack has a user's operation of this name.
    #[error("the pack has no operation named `{name}`")]
    #[non_exhaustive]
    UnknownOperation {
        /// The name that was asked for.
        name: String,
    },

    /// A compiled-in dimension of a user's operation has a value that its profile does not list.
    #[error("`{operation}` was compiled for {known}, not {given}; add that to its profile and build again")]
    #[non_exhaustive]
    NotCompiled {
        /// The operation's name.
        operation: &'static str,
        /// The values that were asked for.
        given: String,
        /// Those that the pack has.
        known: String,
    },

    /// A user's operation was not called as its profile declares it.
    #[error("`{operation}` takes {takes}")]
    #[non_exhaustive]
    WrongArguments {
        /// The operation's name.
        operation: &'static str,
        /// What it needs.
        takes: String,
    },

    /// A user's operation was called before one of its constants was set.
    #[error("`{operation}` reads the constant `{name}`, which has not been set")]
    #[non_exhaustive]
    UnsetConstant {
        /// The operation's name.
        operation: &'static str,
        /// The constant's.
        name: &'static str,
    },

    /// A pack with a user's kernels was given to a safe way of binding.
    #[error(
        "the pack holds a user's kernels, which only their author can vouch for; bind it with `bind_trusted`"
    )]
    CustomKernels,

    /// A size, a stride or a geometry is impossible, or too large.
    #[error("invalid problem: {parameter} is {value}, but must be {rule}")]
    #[non_exhaustive]
    InvalidProblem {
        /// Which one.
        parameter: &'static str,
        /// What it is.
        value: u64,
        /// What it must be.
        rule: &'static str,
    },

    /// The weights' blocks, or their groups, do not fill a row.
    #[error("k is {k}, but must be a multiple of {group_size}: so many {format} weights share their factors")]
    #[non_exhaustive]
    UndividedK {
        /// The length of a row.
        k: u64,
        /// That of the weights.
        format: WeightFormat,
        /// The size of a block or a group.
        group_size: u64,
    },

    /// The tensors that weights are prepared from do not fit their sizes or their format.
    #[error("invalid weights: {cause}")]
    #[non_exhaustive]
    InvalidWeights {
        /// What was found.
        cause: String,
    },

    /// Attention and the row operations have no kernels for this type.
    #[error("`{operation}` takes f16, bf16 and f32, but not {dtype}")]
    #[non_exhaustive]
    UnsupportedType {
        /// The operation's name.
        operation: &'static str,
        /// The type of its input.
        dtype: DType,
    },

    /// The operation does not turn the one type into the other; see [`DType::outputs`].
    #[error("{input} inputs cannot give {output} output")]
    #[non_exhaustive]
    UnsupportedTypes {
        /// The type of the inputs.
        input: DType,
        /// That of the output.
        output: DType,
    },

    /// A bias of this type does not go with the output; see [`Gemm::bias_type`](crate::Gemm::bias_type).
    #[error(
        "{output} output takes no {bias} bias; a bias is f32 beside s8 and e4m3, and else of the output's type, or f32 beside f16 and bf16"
    )]
    #[non_exhaustive]
    UnsupportedBias {
        /// The type of the bias.
        bias: DType,
        /// That of the output.
        output: DType,
    },

    /// Alpha and beta on the device cannot have this type; see [`Gemm::device_factors`](crate::Gemm::device_factors).
    #[error("{input} inputs with {output} output take no {factors} alpha and beta")]
    #[non_exhaustive]
    UnsupportedFactors {
        /// The type of alpha and beta.
        factors: DType,
        /// That of the inputs.
        input: DType,
        /// That of the output.
        output: DType,
    },

    /// An `s32` output was asked for with an epilogue that would round.
    #[error("s32 output is exact, so it takes no {what}; write s8 to requantise")]
    #[non_exhaustive]
    InexactEpilogue {
        /// The part that would.
        what: &'static str,
    },

    /// The parameters of an activation make no sense, or a part of the problem does not go with the rest.
    #[error("{rule}")]
    #[non_exhaustive]
    InvalidEpilogue {
        /// The rule that is broken.
        rule: &'static str,
    },

    /// The permitted algorithms, or the guards of a user's operation, rule out all that the table has.
    #[error(
        "no configuration of {signature} is legal for {sizes} on this GPU{}",
        guard.as_ref().map_or(String::new(), |guard| format!("; it fails the guard `{guard}`"))
    )]
    #[non_exhaustive]
    NoConfiguration {
        /// The table's.
        signature: &'static str,
        /// The problem's, such as `m=64 n=32 k=8 batch=1`.
        sizes: String,
        /// For a user's operation, a guard that does not hold in the configuration that is tried last.
        guard: Option<String>,
    },

    /// The plan is not for these packs on this GPU.
    #[error("the plan was made from another pack or for another GPU; plan the problem again")]
    ForeignPlan,

    /// An operand, or the workspace, was left out.
    #[error("the problem needs a buffer for {operand}, and none was given")]
    #[non_exhaustive]
    MissingBuffer {
        /// Which one.
        operand: &'static str,
    },

    /// An operand was given that the problem has no use for.
    #[error("a buffer was given for {operand}, which this problem does not take")]
    #[non_exhaustive]
    UnexpectedBuffer {
        /// Which one.
        operand: &'static str,
    },

    /// A buffer has elements of another type.
    #[error("{operand} holds {given} elements, but the problem needs {needed}")]
    #[non_exhaustive]
    WrongType {
        /// Which one.
        operand: &'static str,
        /// Their type.
        given: DType,
        /// The problem's.
        needed: DType,
    },

    /// A buffer is too short.
    #[error("{operand} holds {given} elements, but the problem needs {needed}")]
    #[non_exhaustive]
    ShortBuffer {
        /// Which one.
        operand: &'static str,
        /// Its elements; those of a workspace are bytes.
        given: u64,
        /// The least that would do.
        needed: u64,
    },

    /// A scale, a bias or a residual has values that would not count.
    #[error(
        "{operand} holds {given} elements, but the problem takes {needed}: {rule}; pass a view of just those"
    )]
    #[non_exhaustive]
    LongBuffer {
        /// Which one.
        operand: &'static str,
        /// Its elements.
        given: u64,
        /// Those that would be read.
        needed: u64,
        /// What they stand for.
        rule: &'static str,
    },

    /// A buffer is less aligned than the problem promised.
    #[error(
        "{operand} is at {address:#x}, but the plan needs a multiple of {needed}; plan with its real alignment"
    )]
    #[non_exhaustive]
    Misaligned {
        /// Which one.
        operand: &'static str,
        /// Where it is.
        address: u64,
        /// What that must be a multiple of.
        needed: u32,
    },

    /// The stream is not of the context that the packs are bound to, or a buffer is not of the stream's very
    /// `CudaContext`.
    #[error("{what} belongs to another `CudaContext`; bind, allocate and launch with one")]
    #[non_exhaustive]
    WrongContext {
        /// Which one.
        what: &'static str,
    },

    /// The driver's library is missing, or lacks a function.
    #[error("the NVIDIA driver is not usable: {cause}")]
    #[non_exhaustive]
    NoDriver {
        /// What was found.
        cause: String,
    },

    /// The driver refused both the machine code and the PTX of a kernel.
    #[error("the driver refused the kernel {kernel}{}: {source}", match source.code {
        UNSUPPORTED_PTX_VERSION => format!("; its PTX needs a driver for CUDA {}.{} or later", cuda.0, cuda.1),
        _ => String::new(),
    })]
    #[non_exhaustive]
    Load {
        /// The kernel's name.
        kernel: String,
        /// The oldest CUDA version, as major and minor, whose driver compiles its PTX.
        cuda: (u8, u8),
        /// What the driver said of the PTX.
        source: DriverError,
    },

    /// Any other call of the driver failed. cudarc's errors convert into this.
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
