//! A user's operation.

use std::ffi::c_char;

use kernelpack::{
    Buffer, Custom, Plan,
    cuda::{Kernels, Stream, Workspace},
};

use super::{KP_KIND_CUSTOM, Launch, Operation, SetIf, kp_problem};
use crate::{
    arguments::Arguments,
    foreign,
    status::{Failure, Result},
    values::{kp_optional_size, kp_sizes},
};

/// An operation that a profile declared in a `[[custom]]` group.
///
/// Arguments: the buffers and the scalars that its caller passes, by their names in the profile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_custom {
    /// KP_CUSTOM_HEAD.
    pub head: kp_problem,
    /// Its name in the profile. Required.
    pub name: *const c_char,
    /// A size for each of its dimensions, in their order.
    pub sizes: kp_sizes,
    /// The most workspace, in bytes, that a plan may ask for. By default there is no limit.
    pub workspace_limit: kp_optional_size,
}

/// A `kp_custom` that has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    name: &'a str,
    sizes: &'a [usize],
    workspace_limit: Option<usize>,
}

/// The same, in a plan. Scalars are a part of the runtime's plans, so each launch plans again with its own.
pub(crate) struct Kept {
    name: String,
    sizes: Vec<usize>,
    workspace_bytes: usize,
}

/// Lends a problem that must be a user's.
///
/// # Safety
///
/// As for [`with_operation`](super::with_operation).
pub(crate) unsafe fn with_named<R>(
    problem: *const kp_problem,
    work: impl FnOnce(Named) -> Result<R>,
) -> Result<R> {
    // SAFETY: the kind says which struct it is, and the caller vouches for the rest.
    unsafe {
        if foreign::reference(problem, "problem")?.kind != KP_KIND_CUSTOM {
            return Err(Failure::argument("the problem is no kp_custom"));
        }
        foreign::with_struct(problem.cast(), |custom: &kp_custom| {
            work(Named {
                name: foreign::text(custom.name, "name")?,
                sizes: custom.sizes.optional("sizes")?.unwrap_or_default(),
                workspace_limit: custom.workspace_limit.get("workspace_limit")?,
            })
        })
    }
}

impl Named<'_> {
    pub fn problem(self, kernels: &Kernels) -> Result<Custom<'_>> {
        Ok(kernels
            .planner()
            .custom(self.name, self.sizes)?
            .set_if(self.workspace_limit, Custom::workspace_limit))
    }

    /// # Safety
    ///
    /// As for [`Kernels::call`].
    unsafe fn call(
        self,
        kernels: &Kernels,
        arguments: Arguments,
        stream: Stream,
        workspace: fn(Option<Buffer>) -> Workspace,
    ) -> Result<()> {
        let problem = self.problem(kernels)?;
        let ordered = arguments.order(problem.interface())?;
        let (values, workspace) = (ordered.complete()?.map(Ok), workspace(ordered.workspace));
        // SAFETY: the caller's promise is passed on.
        unsafe { kernels.call(stream, &problem, values, workspace) }.map_err(Failure::from)
    }
}

impl Operation for Named<'_> {
    fn output_shape(&self) -> Result<kp_sizes> {
        Err(Failure::argument(format_args!(
            "`{}` is a user's operation, whose buffers have no shapes",
            self.name
        )))
    }

    fn prepare(&self, kernels: &Kernels) -> Result<()> {
        Ok(kernels.prepare(&self.problem(kernels)?)?)
    }

    fn plan(&self, kernels: &Kernels, arguments: Arguments) -> Result<(Plan, Launch)> {
        let problem = self.problem(kernels)?;
        let ordered = arguments.order(problem.interface())?;
        let room = Workspace::or_allocated(ordered.workspace).bytes();
        let plan = kernels.planner().plan_within(&problem.alignments(ordered.addresses()), room, 0)?;
        let kept = Kept {
            name: self.name.into(),
            sizes: self.sizes.into(),
            workspace_bytes: plan.workspace_bytes(),
        };
        Ok((plan, Launch::Custom(kept)))
    }

    unsafe fn run(&self, kernels: &Kernels, arguments: Arguments, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.call(kernels, arguments, stream, Workspace::or_allocated) }
    }
}

impl Kept {
    /// # Safety
    ///
    /// As for [`Kernels::call`].
    pub unsafe fn launch(&self, kernels: &Kernels, arguments: Arguments, stream: Stream) -> Result<()> {
        let named =
            Named { name: &self.name, sizes: &self.sizes, workspace_limit: Some(self.workspace_bytes) };
        // SAFETY: the caller's promise is passed on.
        unsafe { named.call(kernels, arguments, stream, Workspace::Given) }
    }
}
