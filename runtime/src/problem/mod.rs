//! The operations' problems, and what they have in common as the planner sees them.

mod activation;
pub(crate) mod attention;
pub(crate) mod conv;
mod custom;
pub(crate) mod gemm;
pub mod operands;
pub(crate) mod pool;
mod revision;
pub(crate) mod rows;
pub(crate) mod schema;
pub(crate) mod transform;
pub(crate) mod window;

use self::schema::{OperandSpec, Schema};
pub use self::{
    attention::Attention,
    conv::Conv,
    custom::Custom,
    gemm::Gemm,
    pool::Pool,
    rows::{ArgMax, Embedding, Gate, Norm, Quantize, Rope, Softmax},
    transform::Transform,
};
use crate::{
    error::{Error, Result},
    format::{Contract, Frame, MAX_SCALARS, Var},
    gpu::Gpu,
    types::{Activation, DType},
};

/// What the builder sees of problems, as a part of `kernelpack::format`.
pub(crate) mod lowered {
    pub use crate::problem::{
        Call, Operand, SCHEMAS, alignment, attention::variables as attention, check, conv::variables as conv,
        gemm::variables as gemm, operands, pool::variables as pool, rows::variables as rows, schema::*, size,
        transform::variables as transform, window::variables as window,
    };
}

pub(crate) const MAX_OPERANDS: usize = operands::NAMES.len();
/// The widest access of any kernel, and so the greatest alignment that matters.
const VECTOR_BYTES: u64 = 16;

/// The schema of each built-in operation.
pub static SCHEMAS: &[&Schema] = &[
    &gemm::variables::SCHEMA,
    &gemm::variables::GATED_SCHEMA,
    &gemm::variables::SCALED_SCHEMA,
    &gemm::variables::GROUPED_SCHEMA,
    &gemm::variables::QUANTIZED_SCHEMA,
    &conv::variables::SCHEMA,
    &conv::variables::TRANSPOSED_SCHEMA,
    &pool::variables::SCHEMA,
    &transform::variables::SCHEMA,
    &attention::variables::SCHEMA,
    &rows::variables::NORM_SCHEMA,
    &rows::variables::SOFTMAX_SCHEMA,
    &rows::variables::ARG_MAX_SCHEMA,
    &rows::variables::GATE_SCHEMA,
    &rows::variables::EMBEDDING_SCHEMA,
    &rows::variables::ROPE_SCHEMA,
    &rows::variables::QUANTIZE_SCHEMA,
];

/// The description of one call of an operation, such as a [`Gemm`], a [`Conv`], an [`Attention`], a [`Norm`] or a [`Custom`].
///
/// # Safety
///
/// Do not implement it: its hidden methods say how long each buffer must be, and may change with any release.
pub unsafe trait Problem {
    /// Checks the problem and writes it into a new `call`.
    #[doc(hidden)]
    fn lower(&self, call: &mut Call) -> Result<()>;

    /// The problem for buffers at these addresses, by their places. That of an absent one is 0.
    #[doc(hidden)]
    fn at(self, _addresses: &[u64; MAX_OPERANDS]) -> Self
    where
        Self: Sized,
    {
        self
    }
}

/// A problem in the terms of a pack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Call {
    /// That of its operation. A user's operation has none: an interface in its pack describes it.
    pub schema: Option<&'static Schema>,
    /// Which tables apply.
    pub signature: &'static str,
    /// The least revision of the operation whose kernels compute this problem.
    pub revision: u16,
    /// The integers that trees, guards and launches read.
    pub frame: Frame,
    /// Sizes that must not affect the choice, each with the value that a tree sees in its place. With any, no pin counts.
    pub stand_ins: &'static [(Var, i64)],
    /// The floating-point arguments, which never affect the choice.
    pub scalars: [f64; MAX_SCALARS],
    /// What is needed of each buffer, in the order of [`operands`].
    pub operands: [Option<Operand>; MAX_OPERANDS],
}

/// What a problem needs of one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// Its name in errors.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: DType,
    /// The least length.
    pub elements: u64,
    /// What its address must be a multiple of.
    pub alignment: u32,
    /// Whether the caller may leave it out.
    pub optional: bool,
}

impl Operand {
    /// One that needs no more alignment than its elements have.
    const fn required(name: &'static str, dtype: DType, elements: u64) -> Self {
        Self { name, dtype, elements, alignment: dtype.bytes(), optional: false }
    }
}

impl Call {
    /// The call that a GPU would be asked for.
    pub fn new(problem: &impl Problem, gpu: &Gpu) -> Result<Self> {
        let mut call = Self::default();
        call.describe(problem, gpu)?;
        Ok(call)
    }

    /// As `new`, in place: a call is too large to move around on the hot path.
    #[inline]
    pub(crate) fn describe(&mut self, problem: &impl Problem, gpu: &Gpu) -> Result<()> {
        self.set(Var::MULTIPROCESSORS, gpu.multiprocessors.into());
        self.set(Var::SHARED_BYTES, gpu.shared_bytes.into());
        problem.lower(self)
    }

    /// The frame that a tree is walked with. Guards and launches read the real one.
    pub fn frame_for_tree(&self) -> Frame {
        let mut frame = self.frame;
        self.stand_ins.iter().for_each(|&(var, value)| frame.set(var, value));
        frame
    }

    /// The error for a table that is of too early a revision, or does not take an operand.
    #[cold]
    pub(crate) fn outdated(&self, contract: &Contract, unlisted: Option<&OperandSpec>) -> Error {
        let needed = unlisted.and(self.schema).map_or(self.revision, |schema| schema.revision);
        let operand = unlisted.map(|operand| operand.words);
        Error::OutdatedTable { signature: self.signature, operand, found: contract.revision, needed }
    }

    /// Says what is called. [`Problem::lower`] does this before it requires any operand.
    #[inline(always)]
    pub fn begin(&mut self, schema: &'static Schema, signature: &'static str) {
        (self.schema, self.signature, self.revision) = (Some(schema), signature, 1);
    }

    /// Keeps the problem from tables that were built before this revision of the operation.
    #[inline(always)]
    pub fn needs_revision(&mut self, revision: u16) {
        self.revision = self.revision.max(revision);
    }

    /// Sets a variable. A value beyond the greatest becomes that.
    #[inline(always)]
    pub fn set(&mut self, var: Var, value: u64) {
        self.frame.set(var, value.min(i64::MAX as u64) as i64);
    }

    /// Says what is needed of the buffer in a place.
    #[inline(always)]
    pub fn set_operand(&mut self, index: u8, operand: Operand) {
        if let Some(place) = self.operands.get_mut(usize::from(index)) {
            *place = Some(operand);
        }
    }

    /// Requires a dense tensor at an address like `address`, and returns its alignment.
    pub fn require(&mut self, index: u8, dtype: DType, extents: [u64; 3], address: u64) -> Result<u64> {
        let name = self.words(index);
        let elements = extents.into_iter().fold(1, u64::saturating_mul);
        check(elements < 1 << 58, "the number of elements", elements, "below 2^58")?;
        let alignment = alignment(address).max(dtype.bytes().into());
        self.set_operand(
            index,
            Operand { name, dtype, elements, alignment: alignment as u32, optional: false },
        );
        Ok(alignment)
    }

    /// Allows an operand that the caller may leave out.
    pub fn allow(&mut self, index: u8, dtype: DType, elements: u64) {
        self.allow_as(self.words(index), index, dtype, elements);
    }

    #[inline(always)]
    fn allow_as(&mut self, name: &'static str, index: u8, dtype: DType, elements: u64) {
        self.set_operand(index, Operand { optional: true, ..Operand::required(name, dtype, elements) });
    }

    /// What errors call the operand in a place.
    fn words(&self, index: u8) -> &'static str {
        self.schema.and_then(|schema| schema.operand(index)).map_or("an operand", |operand| operand.words)
    }

    /// Allows a bias of a type for so many channels, and one scale for each input.
    #[inline(always)]
    fn allow_bias_and_scales(&mut self, dtype: DType, channels: u64) {
        let [bias, scale_a, scale_b] =
            [operands::BIAS_SPEC, operands::INPUT_SCALE_SPEC, operands::WEIGHT_SCALE_SPEC];
        self.allow_as(bias.words, bias.place, dtype, channels);
        self.allow_as(scale_a.words, scale_a.place, DType::F32, 1);
        self.allow_as(scale_b.words, scale_b.place, DType::F32, 1);
    }
}

/// The output type of a product, once it is known to suit the input and the epilogue.
#[inline]
fn output_type(
    input: DType,
    output: Option<DType>,
    factors: [f64; 2],
    activation: Activation,
) -> Result<DType> {
    let output = match (output.map(DType::storage), input.outputs()) {
        (None, &[first, ..]) => first,
        (Some(output), allowed) if allowed.contains(&output) => output,
        (output, _) => return Err(Error::UnsupportedTypes { input, output: output.unwrap_or(input) }),
    };
    if output == DType::S32 {
        // The factors travel as `f32`.
        let is_whole = |factor: f64| factor.abs() <= f64::from(1 << 24) && f64::from(factor as i32) == factor;
        if !factors.into_iter().all(is_whole) {
            return Err(Error::InexactEpilogue { what: "alpha or beta but whole numbers up to 2^24" });
        }
        if activation != Activation::Identity {
            return Err(Error::InexactEpilogue { what: "activation" });
        }
    }
    Ok(output)
}

/// The greatest power of two up to 16 that divides a number of bytes.
#[inline(always)]
pub fn alignment(bytes: u64) -> u64 {
    1 << (bytes | VECTOR_BYTES).trailing_zeros()
}

/// Refuses a problem in which a parameter breaks a rule, such as "below 2^31".
#[inline(always)]
pub fn check(holds: bool, parameter: &'static str, value: u64, rule: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::InvalidProblem { parameter, value, rule }) }
}

/// A number that kernels keep in 32 bits.
#[inline(always)]
pub fn size(parameter: &'static str, value: u64) -> Result<u64> {
    check(value < 1 << 31, parameter, value, "below 2^31").map(|()| value)
}

/// The signature of an operation for a type and one of some layouts, as a `&'static str`.
macro_rules! signature {
    ($operation:literal, $dtype:expr, $layout:expr, $layouts:tt) => {
        match $dtype {
            DType::F16 => signature!(@ $operation "f16" $layout, $layouts),
            DType::Bf16 => signature!(@ $operation "bf16" $layout, $layouts),
            DType::F32 => signature!(@ $operation "f32" $layout, $layouts),
            DType::Tf32 => signature!(@ $operation "tf32" $layout, $layouts),
            DType::F64 => signature!(@ $operation "f64" $layout, $layouts),
            DType::S8 => signature!(@ $operation "s8" $layout, $layouts),
            DType::E4m3 => signature!(@ $operation "e4m3" $layout, $layouts),
            DType::E5m2 => signature!(@ $operation "e5m2" $layout, $layouts),
            DType::S32 => signature!(@ $operation "s32" $layout, $layouts),
            _ => concat!($operation, " on this type"),
        }
    };
    ($operation:literal, $dtype:expr, $layout:expr) => {
        signature!($operation, $dtype, $layout, [TensorLayout::Nchw => "nchw", TensorLayout::Nhwc => "nhwc"])
    };
    (@ $operation:literal $dtype:literal $layout:expr, [$($pattern:pat => $name:literal),+]) => {
        match $layout {
            $($pattern => concat!($operation, "/", $dtype, "/", $name),)+
        }
    };
}
use signature;
