//! Calling a pack's own operations. The functions that `build::embed` generates are thin wrappers of these.

use std::{fmt, sync::Arc};

use cudarc::driver::{CudaStream, SyncOnDrop, sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE};

use super::{Input, Kernels, Output, RawArgument, driver::failed, lend_workspace, room};
use crate::{
    element::Element,
    error::Result,
    format::{Access, Interface},
    problem::Custom,
};

/// One argument of [`Kernels::call`].
#[must_use]
pub struct Argument<'a>(Kind<'a>);

enum Kind<'a> {
    Scalar(RawArgument),
    Input(&'a dyn Input),
    Output(&'a mut dyn Output),
}

impl<'a> Argument<'a> {
    /// A number.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self(Kind::Scalar(RawArgument::scalar(value)))
    }

    /// A buffer that is only read.
    pub fn input(buffer: &'a impl Input) -> Self {
        Self(Kind::Input(buffer))
    }

    /// A buffer that is written.
    pub fn output(buffer: &'a mut impl Output) -> Self {
        Self(Kind::Output(buffer))
    }
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Argument").finish_non_exhaustive()
    }
}

impl Kernels {
    /// A user's operation at some sizes. See [`Planner::custom`](crate::Planner::custom).
    pub fn custom(&self, name: &str, sizes: &[usize]) -> Result<Custom<'_>> {
        self.planner().custom(name, sizes)
    }

    /// Checks the arguments of a user's operation, plans for their real alignments, and launches. It plans within
    /// the `workspace`; without one, any scratch memory is allocated on the stream.
    pub fn call<'a>(
        &self,
        stream: &Arc<CudaStream>,
        problem: &Custom,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        workspace: Option<&mut dyn Output>,
    ) -> Result<()> {
        self.enter(stream)?;
        let interface = problem.interface();
        let mut records = [const { None::<SyncOnDrop> }; Interface::MAX_BUFFERS];
        let (mut parameters, mut places) = (interface.parameters.iter(), records.iter_mut());
        let lend = |Argument(kind)| {
            let parameter = parameters.next().ok_or_else(|| interface.wrong_count())?;
            let (buffer, record) = match (kind, &parameter.buffer) {
                (Kind::Scalar(scalar), _) => return Ok(scalar),
                (Kind::Input(input), Some((Access::In, _))) => input.read(parameter.name.as_str(), stream)?,
                (Kind::Output(output), Some(_)) => output.write(parameter.name.as_str(), stream)?,
                _ => return Err(interface.wrong_argument(parameter)),
            };
            *places.next().ok_or_else(|| interface.wrong_count())? = Some(record);
            Ok(RawArgument::buffer(buffer))
        };
        let workspace = workspace.map(|given| lend_workspace(given, stream)).transpose()?;
        let (plan, buffers) =
            self.plan_call(problem, arguments.into_iter().map(lend), room(workspace.as_ref()))?;
        self.launch_or_allocate(stream, &plan, &buffers, workspace.as_ref())
    }

    /// Queues a copy of `values` to a `__constant__` symbol, for all later calls of the problem's operation
    /// that have the same compiled-in sizes. Calls on other streams are not ordered with it, and
    /// it cannot be captured in a graph.
    pub fn set_constant<T: Element>(
        &self,
        stream: &CudaStream,
        like: &Custom,
        name: &str,
        values: &[T],
    ) -> Result<()> {
        self.enter(stream)?;
        let interface = like.interface();
        // A graph would keep the address of the bytes below, and read it after they are freed.
        if stream.capture_status().map_err(failed("cuStreamIsCapturing"))? != CU_STREAM_CAPTURE_STATUS_NONE {
            return Err(interface.mismatch("its constants before a graph's capture, not during it"));
        }
        let constant = interface.constants.iter().find(|constant| constant.name.as_str() == name);
        let constant = constant.ok_or_else(|| interface.mismatch(format_args!("no constant `{name}`")))?;
        let (dtype, elements, given) = (constant.dtype, constant.elements, values.len());
        if (T::DTYPE, given) != (dtype, elements as usize) {
            let takes = format_args!("{elements} of {dtype} for `{name}`, not {given} of {}", T::DTYPE);
            return Err(interface.mismatch(takes));
        }
        let bytes =
            values.iter().flat_map(|value| value.bits().to_le_bytes().into_iter().take(size_of::<T>()));
        let (signature, bytes) = (interface.signature.as_str(), Vec::from_iter(bytes));
        self.launcher.driver().make_current()?;
        // SAFETY: binding vouched for the pack.
        unsafe { self.launcher.set_constant(&stream.cu_stream(), signature, name, &bytes) }
    }
}
