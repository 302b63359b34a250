//! What all operations have in common, as the planner sees them.

use crate::{DType, Result, format::Frame};

pub(crate) const MAX_OPERANDS: usize = 8;
pub(crate) const MAX_SCALARS: usize = 4;

/// The description of one call of an operation, such as a [`Gemm`](crate::Gemm).
///
/// Only this crate implements it.
pub trait Problem {
    /// Checks the problem and writes it into a default `call`.
    #[doc(hidden)]
    fn lower(&self, call: &mut Call) -> Result<()>;
}

/// A problem in the terms of a pack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Call {
    /// Which tables apply.
    pub signature: &'static str,
    /// The integers that trees, guards and launches read.
    pub frame: Frame,
    /// The floating-point arguments, which never affect the choice.
    pub scalars: [f64; MAX_SCALARS],
    /// The buffers, in the operation's order.
    pub operands: [Option<Operand>; MAX_OPERANDS],
}

impl Call {
    /// The call that a GPU would be asked for.
    pub fn new(problem: &impl Problem, gpu: &crate::Gpu) -> Result<Self> {
        let mut call = Self::default();
        call.describe(problem, gpu)?;
        Ok(call)
    }

    /// As `new`, in place: a call is too large to move around on the hot path.
    #[inline]
    pub(crate) fn describe(&mut self, problem: &impl Problem, gpu: &crate::Gpu) -> Result<()> {
        use crate::format::Var;
        self.frame.set(Var::MULTIPROCESSORS, gpu.multiprocessors.into());
        self.frame.set(Var::SHARED_BYTES, gpu.shared_bytes.into());
        problem.lower(self)
    }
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
