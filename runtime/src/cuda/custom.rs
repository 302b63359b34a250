//! Calling a user's operation, on addresses.

use super::{Kernels, Stream, Workspace};
use crate::{
    element::Element,
    error::{Error, Result},
    format::{Access, Interface, Parameter},
    launcher::Buffer,
    planner::Plan,
    problem::Custom,
    types::DType,
};

/// One argument of `Kernels::call_raw`.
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

    /// A number of a type, in the low bytes of `bits`.
    #[doc(hidden)]
    pub fn scalar_bits(dtype: DType, bits: u64) -> Self {
        Self(Kind::Scalar(dtype, bits))
    }

    /// A buffer, whether it is read or written.
    pub fn buffer(buffer: Buffer) -> Self {
        Self(Kind::Buffer(buffer))
    }

    /// That of a buffer.
    #[doc(hidden)]
    pub fn address(self) -> Option<u64> {
        match self.0 {
            Kind::Buffer(buffer) => Some(buffer.address()),
            Kind::Scalar(..) => None,
        }
    }
}

impl Interface {
    pub(crate) fn wrong_count(&self) -> Error {
        self.mismatch(format_args!("{} arguments", self.parameters.len()))
    }

    pub(crate) fn wrong_argument(&self, Parameter { name, dtype, buffer }: &Parameter) -> Error {
        match buffer {
            None => self.mismatch(format_args!("a scalar {dtype} for `{name}`")),
            Some((Access::In, _)) => self.mismatch(format_args!("an input for `{name}`")),
            Some(_) => self.mismatch(format_args!("an output for `{name}`")),
        }
    }
}

impl Kernels {
    /// Checks the arguments of a user's operation, plans for their real alignments, and launches. An argument that
    /// is an error ends the call before anything is queued.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::launch`], with every buffer that the operation writes as an output.
    pub unsafe fn call(
        &self,
        stream: Stream,
        problem: &Custom,
        arguments: impl Iterator<Item = Result<RawArgument>>,
        workspace: Workspace,
    ) -> Result<()> {
        let (plan, buffers) = self.plan_call(problem, arguments, workspace.bytes())?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.queue(stream, &plan, &buffers, workspace) }
    }

    /// Queues a copy to a `__constant__` symbol of the problem's kernels. `bytes` are elements of `dtype`.
    ///
    /// # Safety
    ///
    /// The stream is live, and of the context.
    pub unsafe fn set_constant(
        &self,
        stream: Stream,
        like: &Custom,
        name: &str,
        dtype: DType,
        bytes: &[u8],
    ) -> Result<()> {
        let interface = like.interface();
        self.context().make_current()?;
        // A graph would keep the address of the bytes, and read it after they are freed.
        // SAFETY: the caller's promise is passed on.
        if unsafe { self.context().is_capturing(stream)? } {
            return Err(interface.mismatch("its constants before a graph's capture, not during it"));
        }
        let constant = interface.constants.iter().find(|constant| constant.name.as_str() == name);
        let constant = constant.ok_or_else(|| interface.mismatch(format_args!("no constant `{name}`")))?;
        let (needed, elements, given) =
            (constant.dtype, constant.elements, bytes.len() / dtype.bytes() as usize);
        if (dtype, given) != (needed, elements as usize) {
            return Err(interface
                .mismatch(format_args!("{elements} of {needed} for `{name}`, not {given} of {dtype}")));
        }
        // SAFETY: binding vouched for the pack.
        unsafe { self.launcher.set_constant(&stream, interface.signature.as_str(), name, bytes) }
    }

    /// Checks the arguments of a user's operation against its interface, and plans for their real alignments.
    fn plan_call(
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
            None => Ok((self.planner().plan_within(&problem, workspace_bytes, 0)?, buffers)),
            Some(_) => Err(count()),
        }
    }
}
