//! Calling a pack's own operations. The functions that `build::embed` generates are thin wrappers of these.

use std::{fmt, sync::Arc};

use cudarc::driver::{CudaStream, SyncOnDrop};

use super::{Input, Kernels, Output, RawArgument, operands::lend_workspace};
use crate::{
    cuda::Workspace,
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
        let raw_stream = self.enter(stream)?;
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
            self.report_deferred()?;
            *places.next().ok_or_else(|| interface.wrong_count())? = Some(record);
            Ok(RawArgument::buffer(buffer))
        };
        let workspace = workspace.map(|given| lend_workspace(given, stream)).transpose()?;
        self.report_deferred()?;
        let room = Workspace::or_allocated(workspace.as_ref().map(|(buffer, _)| *buffer));
        // SAFETY: all buffers are cudarc's, of this context, and borrowed as the interface uses them. cudarc orders
        // later uses and their release after the work on this stream.
        unsafe { self.bound.call(raw_stream, problem, arguments.into_iter().map(lend), room) }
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
        let stream = self.enter(stream)?;
        self.report_deferred()?;
        let bytes =
            values.iter().flat_map(|value| value.bits().to_le_bytes().into_iter().take(size_of::<T>()));
        // SAFETY: the stream is cudarc's, and of this context.
        unsafe { self.bound.set_constant(stream, like, name, T::DTYPE, &Vec::from_iter(bytes)) }
    }
}
