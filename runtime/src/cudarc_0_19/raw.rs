//! Launching on memory and streams that cudarc does not own, such as another framework's.

use cudarc::driver::sys::CUstream;

use super::Kernels;
use crate::{
    element::Element,
    error::{Error, Result},
    format::{Access, Interface, Parameter},
    launcher::Buffer,
    planner::Plan,
    problem::{Custom, MAX_OPERANDS, operands},
    types::DType,
};

/// The buffers of one call, as [`Operands`](super::Operands) has them, but by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RawOperands {
    buffers: [Option<Buffer>; MAX_OPERANDS],
    workspace: Option<Buffer>,
}

impl RawOperands {
    const NONE: Self = Self { buffers: [None; MAX_OPERANDS], workspace: None };

    /// A GEMM's A, B and C, or a convolution's input, weight and output.
    pub fn new(a: Buffer, b: Buffer, output: Buffer) -> Self {
        Self::unary(a, output).with(operands::WEIGHT, b)
    }

    /// The input and the output of a pooling or a transform.
    pub fn unary(input: Buffer, output: Buffer) -> Self {
        Self::NONE.with(operands::INPUT, input).with(operands::OUTPUT, output)
    }

    /// As [`Operands::bias`](super::Operands::bias).
    pub fn bias(self, bias: Buffer) -> Self {
        self.with(operands::BIAS, bias)
    }

    /// As [`Operands::residual`](super::Operands::residual).
    pub fn residual(self, residual: Buffer) -> Self {
        self.with(operands::RESIDUAL, residual)
    }

    /// As [`Operands::scale_a`](super::Operands::scale_a).
    pub fn scale_a(self, scale: Buffer) -> Self {
        self.with(operands::INPUT_SCALE, scale)
    }

    /// As [`Operands::scale_b`](super::Operands::scale_b).
    pub fn scale_b(self, scale: Buffer) -> Self {
        self.with(operands::WEIGHT_SCALE, scale)
    }

    /// As [`Operands::workspace`](super::Operands::workspace).
    pub fn workspace(self, workspace: Buffer) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    /// What [`Kernels::prepare_conv_raw`] wrote.
    pub fn prepared(self, data: Buffer) -> Self {
        self.with(operands::PREPARED, data)
    }

    fn with(mut self, index: u8, buffer: Buffer) -> Self {
        if let Some(place) = self.buffers.get_mut(usize::from(index)) {
            *place = Some(buffer);
        }
        self
    }
}

/// One argument of [`Kernels::call_raw`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RawArgument(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Scalar(DType, u64),
    Buffer(Buffer),
}

impl RawArgument {
    /// A number.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self(Kind::Scalar(T::DTYPE, value.bits()))
    }

    /// A buffer, whether it is read or written.
    pub fn buffer(buffer: Buffer) -> Self {
        Self(Kind::Buffer(buffer))
    }
}

impl Interface {
    pub(super) fn wrong_count(&self) -> Error {
        self.mismatch(format_args!("{} arguments", self.parameters.len()))
    }

    pub(super) fn wrong_argument(&self, Parameter { name, dtype, buffer }: &Parameter) -> Error {
        match buffer {
            None => self.mismatch(format_args!("a scalar {dtype} for `{name}`")),
            Some((Access::In, _)) => self.mismatch(format_args!("an input for `{name}`")),
            Some(_) => self.mismatch(format_args!("an output for `{name}`")),
        }
    }
}

impl Kernels {
    /// As [`Kernels::launch`], for a stream and buffers that cudarc does not own. The buffers' types, lengths
    /// and alignments are still checked against the plan.
    ///
    /// # Safety
    ///
    /// The stream and the buffers belong to the bound context. Each buffer is what it claims to be
    /// until the work has run, and nothing else touches the output or the workspace until then.
    /// Prepared data is what [`Kernels::prepare_conv_raw`] wrote for this very plan.
    pub unsafe fn launch_raw(&self, stream: CUstream, plan: &Plan, operands: RawOperands) -> Result<()> {
        plan.require_built_in()?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.queue(stream, plan, &operands.buffers, operands.workspace) }
    }

    /// Queues what the plan of a [prepared](crate::Conv::prepared) convolution computes once. `data` must
    /// hold [`Plan::prepared_bytes`].
    ///
    /// # Safety
    ///
    /// As for [`Kernels::launch_raw`], with `data` as the output.
    pub unsafe fn prepare_conv_raw(
        &self,
        stream: CUstream,
        plan: &Plan,
        weight: Buffer,
        data: Buffer,
    ) -> Result<()> {
        let operands = RawOperands::NONE.with(operands::WEIGHT, weight).prepared(data);
        // SAFETY: the caller's promise is passed on.
        unsafe { self.queue_preparation(stream, plan, &operands.buffers) }
    }

    /// As [`Kernels::call`], for a stream and buffers that cudarc does not own. It allocates no scratch
    /// memory, and plans within the `workspace`.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::launch_raw`], with every buffer that the operation writes as an output.
    pub unsafe fn call_raw(
        &self,
        stream: CUstream,
        problem: &Custom,
        arguments: impl IntoIterator<Item = RawArgument>,
        workspace: Option<Buffer>,
    ) -> Result<()> {
        let (plan, buffers) = self.plan_call(
            problem,
            arguments.into_iter().map(Ok),
            workspace.map_or(0, |given| given.bytes()),
        )?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.queue(stream, &plan, &buffers, workspace) }
    }

    /// Checks the arguments of a user's operation against its interface, and plans for their real alignments.
    pub(super) fn plan_call(
        &self,
        problem: &Custom,
        mut arguments: impl Iterator<Item = Result<RawArgument>>,
        workspace_bytes: u64,
    ) -> Result<(Plan, [Option<Buffer>; Interface::MAX_BUFFERS])> {
        // Which buffers may be written must be the word of the pack that was vouched for.
        self.planner().require_own(problem)?;
        let (mut problem, interface) = (*problem, problem.interface());
        let mut buffers = [None; Interface::MAX_BUFFERS];
        let mut places = buffers.iter_mut().zip(&mut problem.addresses);
        let mut scalars = problem.scalars.iter_mut();
        let count = || interface.wrong_count();
        for parameter in &interface.parameters {
            match (arguments.next().ok_or_else(count)??.0, &parameter.buffer) {
                (Kind::Scalar(dtype, bits), None) if dtype == parameter.dtype => {
                    *scalars.next().ok_or_else(count)? = bits;
                }
                (Kind::Buffer(buffer), Some(_)) => {
                    let (place, address) = places.next().ok_or_else(count)?;
                    (*place, *address) = (Some(buffer), buffer.address());
                }
                _ => return Err(interface.wrong_argument(parameter)),
            }
        }
        match arguments.next() {
            None => Ok((self.planner().plan_within(&problem, workspace_bytes)?, buffers)),
            Some(_) => Err(count()),
        }
    }
}
