//! Launching on memory and streams that cudarc does not own, such as another framework's.

use cudarc::driver::sys::CUstream;

use super::{Kernels, RawArgument, RawOperands};
use crate::{
    cuda::Workspace,
    error::Result,
    launcher::Buffer,
    planner::Plan,
    problem::{Custom, operands},
};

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
        let stream = self.enter_raw(stream)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.bound.launch(stream, plan, &operands) }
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
        let stream = self.enter_raw(stream)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.bound.launch_preparation(stream, plan, &operands) }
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
        let stream = self.enter_raw(stream)?;
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.bound.call(stream, problem, arguments.into_iter().map(Ok), Workspace::Given(workspace))
        }
    }
}
