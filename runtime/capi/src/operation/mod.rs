//! The problems of C programs.
//!
//! A built-in operation is a file with its struct and its [`BuiltIn`]. Here it gets a kind, an arm in
//! [`with_operation`] and a place in `growable!`, and in `cbindgen.toml` its export and the macro for its head.

mod activation;
mod attention;
mod conv;
mod custom;
mod gemm;
mod pool;
mod rope;
mod rows;
mod transform;

use kernelpack::{
    Plan, Problem,
    cuda::{Kernels, RawOperands, Stream},
    format::Schema,
};

pub(crate) use self::custom::{Kept, with_named};
pub use self::{attention::*, conv::*, custom::kp_custom, gemm::*, pool::*, rope::*, rows::*, transform::*};
use crate::{
    arguments::Arguments,
    foreign::{self, Growable},
    status::{Failure, Result, guard, kp_status},
    values::kp_sizes,
};

/// Which struct a problem is.
pub type kp_kind = u32;
/// A kp_custom.
pub const KP_KIND_CUSTOM: kp_kind = 1;
/// A kp_gemm.
pub const KP_KIND_GEMM: kp_kind = 2;
/// A kp_conv.
pub const KP_KIND_CONV: kp_kind = 3;
/// A kp_pool.
pub const KP_KIND_POOL: kp_kind = 4;
/// A kp_transform.
pub const KP_KIND_TRANSFORM: kp_kind = 5;
/// A kp_attention.
pub const KP_KIND_ATTENTION: kp_kind = 6;
/// A kp_norm.
pub const KP_KIND_NORM: kp_kind = 7;
/// A kp_softmax.
pub const KP_KIND_SOFTMAX: kp_kind = 8;
/// A kp_arg_max.
pub const KP_KIND_ARG_MAX: kp_kind = 9;
/// A kp_gate.
pub const KP_KIND_GATE: kp_kind = 10;
/// A kp_embedding.
pub const KP_KIND_EMBEDDING: kp_kind = 11;
/// A kp_rope.
pub const KP_KIND_ROPE: kp_kind = 12;
/// A kp_quantize.
pub const KP_KIND_QUANTIZE: kp_kind = 13;

/// The first field of every problem, whose address stands for the whole. KP_GEMM_HEAD and its like fill it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_problem {
    /// The size of the whole struct.
    pub size: u32,
    /// Which struct that is.
    pub kind: kp_kind,
}

/// What can be done with any problem.
pub(crate) trait Operation {
    fn output_shape(&self) -> Result<kp_sizes>;

    fn prepare(&self, kernels: &Kernels) -> Result<()>;

    fn plan(&self, kernels: &Kernels, arguments: Arguments) -> Result<(Plan, Launch)>;

    /// # Safety
    ///
    /// As for [`Kernels::launch`].
    unsafe fn run(&self, kernels: &Kernels, arguments: Arguments, stream: Stream) -> Result<()>;
}

/// What a launch needs beside its plan.
pub(crate) enum Launch {
    BuiltIn(&'static Schema),
    Custom(Kept),
}

/// The struct of a built-in operation.
trait BuiltIn {
    fn schema(&self) -> &'static Schema;

    fn problem(&self) -> Result<impl Problem>;

    fn output_shape(&self) -> Result<kp_sizes>;
}

impl<T: BuiltIn> Operation for T {
    fn output_shape(&self) -> Result<kp_sizes> {
        BuiltIn::output_shape(self)
    }

    fn prepare(&self, kernels: &Kernels) -> Result<()> {
        Ok(kernels.prepare(&self.problem()?)?)
    }

    fn plan(&self, kernels: &Kernels, arguments: Arguments) -> Result<(Plan, Launch)> {
        let mut operands = RawOperands::NONE;
        arguments.place(self.schema(), &mut operands)?;
        Ok((kernels.plan_for(self.problem()?, &operands)?, Launch::BuiltIn(self.schema())))
    }

    unsafe fn run(&self, kernels: &Kernels, arguments: Arguments, stream: Stream) -> Result<()> {
        let mut operands = RawOperands::NONE;
        arguments.place(self.schema(), &mut operands)?;
        let plan = kernels.plan_for(self.problem()?, &operands)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { kernels.launch_or_allocate(stream, &plan, &operands) }.map_err(Failure::from)
    }
}

/// Lends the struct that a head is the start of.
///
/// # Safety
///
/// Unless it is null, the pointer is to such a struct, whose own pointers are live or null.
#[inline]
pub(crate) unsafe fn with_operation<R>(
    problem: *const kp_problem,
    work: impl FnOnce(&dyn Operation) -> Result<R>,
) -> Result<R> {
    // SAFETY: the kind says which struct it is, and the caller vouches for the rest.
    unsafe {
        match foreign::reference(problem, "problem")?.kind {
            KP_KIND_CUSTOM => with_named(problem, |named| work(&named)),
            KP_KIND_GEMM => foreign::with_struct(problem.cast(), |gemm: &kp_gemm| work(gemm)),
            KP_KIND_CONV => foreign::with_struct(problem.cast(), |conv: &kp_conv| work(conv)),
            KP_KIND_POOL => foreign::with_struct(problem.cast(), |pool: &kp_pool| work(pool)),
            KP_KIND_TRANSFORM => foreign::with_struct(problem.cast(), |it: &kp_transform| work(it)),
            KP_KIND_ATTENTION => foreign::with_struct(problem.cast(), |it: &kp_attention| work(it)),
            KP_KIND_NORM => foreign::with_struct(problem.cast(), |it: &kp_norm| work(it)),
            KP_KIND_SOFTMAX => foreign::with_struct(problem.cast(), |it: &kp_softmax| work(it)),
            KP_KIND_ARG_MAX => foreign::with_struct(problem.cast(), |it: &kp_arg_max| work(it)),
            KP_KIND_GATE => foreign::with_struct(problem.cast(), |it: &kp_gate| work(it)),
            KP_KIND_EMBEDDING => foreign::with_struct(problem.cast(), |it: &kp_embedding| work(it)),
            KP_KIND_ROPE => foreign::with_struct(problem.cast(), |it: &kp_rope| work(it)),
            KP_KIND_QUANTIZE => foreign::with_struct(problem.cast(), |it: &kp_quantize| work(it)),
            0 => Err(Failure::argument("the problem's `head` is not set; use KP_GEMM_HEAD or its like")),
            kind => Err(Failure::unrecognized(format_args!("the problem's `kind` is {kind}"))),
        }
    }
}

/// Calls one of a problem's methods if there is a value for it, so that defaults stay the runtime's.
trait SetIf: Sized {
    #[inline(always)]
    fn set_if<V>(self, value: Option<V>, set: impl FnOnce(Self, V) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T: Problem> SetIf for T {}

/// The value of a field in which 0 asks for the default.
#[inline(always)]
pub(crate) fn given<T: Default + PartialEq>(field: T) -> Option<T> {
    (field != T::default()).then_some(field)
}

/// The fields `pages` and `page_size`, which are set together or not at all.
fn paging<T: Growable>(pages: usize, page_size: usize) -> Result<Option<[usize; 2]>> {
    match (pages, page_size) {
        (0, 0) => Ok(None),
        (1.., 1..) => Ok(Some([pages, page_size])),
        _ => Err(Failure::argument(format_args!("a paged {} needs both `pages` and `page_size`", T::NAME))),
    }
}

/// The field `reserved` fills what would be padding, and a later release may give it a meaning.
#[inline]
pub(crate) fn refuse_reserved<T: Growable>(reserved: u32) -> Result<()> {
    if reserved != 0 {
        return Err(Failure::unrecognized(format_args!("a {} sets `reserved`", T::NAME)));
    }
    Ok(())
}

macro_rules! growable {
    ($($problem:ident),+) => {$(
        // SAFETY: it starts with a head, and has only numbers and raw pointers. A test finds any padding.
        unsafe impl Growable for $problem {
            const NAME: &str = stringify!($problem);
        }
    )+};
}

growable!(kp_custom, kp_gemm, kp_conv, kp_pool, kp_transform);
growable!(kp_attention, kp_norm, kp_softmax, kp_arg_max, kp_gate, kp_embedding, kp_rope, kp_quantize);

/// The shape of a built-in operation's output. That of a GEMM is `[m, n]`, or `[batch, m, n]` if a batch is set, and
/// that of an image is `[N, C, ...]` whatever the layout. It needs no pack and no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_output_shape(problem: *const kp_problem, shape: *mut kp_sizes) -> kp_status {
    guard(|| {
        foreign::check(shape, "shape")?;
        // SAFETY: the header's contract covers both pointers.
        unsafe { shape.write(with_operation(problem, |operation| operation.output_shape())?) };
        Ok(())
    })
}
