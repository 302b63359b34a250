//! Launching on the buffers and streams of cudarc 0.19.
//!
//! ```no_run
//! use kernelpack::cudarc_0_19::{Kernels, context};
//! use kernelpack::{DType, Gemm};
//!
//! # fn example(pack: &'static kernelpack::Embedded) -> Result<(), Box<dyn std::error::Error>> {
//! let context = context(0)?;
//! let stream = context.default_stream();
//! let kernels = Kernels::bind(pack, &context)?;
//!
//! let (a, b) = (stream.clone_htod(&[1f32; 6])?, stream.clone_htod(&[1f32; 12])?);
//! let mut c = stream.alloc_zeros::<f32>(8)?;
//! kernels.gemm(&stream, &Gemm::new(DType::F32, 2, 4, 3), &a, &b, &mut c)?;
//! # Ok(())
//! # }
//! ```

mod custom;
mod driver;
mod library;
mod operands;
mod pool;
mod raw;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

/// The version of cudarc that this module works with.
pub use cudarc;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, sys::CUstream};
pub use custom::Argument;
#[doc(hidden)]
pub use driver::{Cuda, properties};
pub use library::context;
#[doc(hidden)]
pub use library::driver_library;
pub use operands::{Input, InputOf, Operands, Output, OutputOf};
pub use raw::{RawArgument, RawOperands};

use self::{
    operands::{Borrowed, Lent, lend_workspace},
    pool::LazyPool,
};
use crate::{
    error::{Error, Result},
    gpu::Match,
    launcher::{Buffer, Launcher},
    pack::{Embedded, Pack},
    planner::{Plan, Planner},
    problem::{
        Call, Conv, Gemm, Problem,
        operands::{PREPARED, WEIGHT},
    },
    recorder::Recorder,
};

/// Packs that are bound to one CUDA context. It is `Send` and `Sync`, and runs on the stream that each
/// call is given. It decodes a table and loads a kernel when that is first needed, or in
/// [`Kernels::prepare`]. Dropping it unloads them, so keep it as long as any graph that it was captured in.
pub struct Kernels {
    launcher: Launcher<Cuda>,
    recorder: OnceLock<Recorder>,
    pool: LazyPool,
}

impl Kernels {
    /// Binds an embedded pack to the context's GPU. One with a user's kernels needs [`Kernels::bind_trusted`].
    pub fn bind(pack: &'static Embedded, context: &Arc<CudaContext>) -> Result<Self> {
        Self::bind_all(&[pack], context)
    }

    /// Binds several embedded packs. [`Planner::with_packs`] says which of them serves a signature.
    pub fn bind_all(packs: &[&'static Embedded], context: &Arc<CudaContext>) -> Result<Self> {
        let packs = packs.iter().map(|pack| pack.open()).collect::<Result<Vec<_>>>()?;
        if packs.iter().any(|pack| !pack.directory().operations.is_empty()) {
            return Err(Error::CustomKernels);
        }
        // SAFETY: an embedded pack is part of the program, like any of its code, and its kernels are built in.
        unsafe { Self::bind_trusted(&packs, context) }
    }

    /// Binds any packs: files from [`Pack::open`], and embedded ones from [`Embedded::open`], with or without a
    /// user's kernels.
    ///
    /// # Safety
    ///
    /// A pack is code, and can do anything to the context's memory. It must come from `kernelpack build`
    /// through hands that you trust. Its checksums catch accidents, not forgery.
    ///
    /// At any sizes, and with any values in their arguments, a user's kernels must keep to what their profile
    /// declares: they stay within each buffer's `length`, and write to no buffer that is declared `in`.
    /// Verification tries only some sizes and data.
    pub unsafe fn bind_trusted(packs: &[Pack], context: &Arc<CudaContext>) -> Result<Self> {
        let planner = Planner::on_demand(packs, properties(context.cu_device())?)?;
        let launcher = Launcher::new(planner, Cuda::new(context)?);
        Ok(Self { launcher, recorder: OnceLock::new(), pool: LazyPool::default() })
    }

    /// The same kernels, but strict, as in [`Planner::require`]. To know at start-up that a signature is
    /// served, [prepare](Kernels::prepare) it.
    pub fn require(self, required: Match) -> Result<Self> {
        Ok(Self { launcher: self.launcher.require(required)?, ..self })
    }

    /// The same kernels, but a scale, a bias or a residual with more values than its problem takes is an
    /// [`Error::LongBuffer`]. That catches a bias for each row, or for each output.
    pub fn require_exact_lengths(self) -> Self {
        Self { launcher: self.launcher.require_exact_lengths(), ..self }
    }

    /// The planner, which also says how well the packs match the GPU, and what a choice is.
    pub fn planner(&self) -> &Planner {
        self.launcher.planner()
    }

    /// Counts the shape of every launch from now on, and returns the counts so far. A launch then takes a
    /// lock and allocates, and the replays of a graph are not seen.
    pub fn record(&self) -> &Recorder {
        self.recorder.get_or_init(Recorder::default)
    }

    /// Decides all about a problem's launches. See [`Planner::plan`].
    pub fn plan(&self, problem: &impl Problem) -> Result<Plan> {
        self.planner().plan(problem)
    }

    /// Loads all kernels for problems of this one's operation, type and layout, in every pack that can serve
    /// them. After that, no launch of such a problem loads anything, so it can be captured in a graph.
    pub fn prepare(&self, like: &impl Problem) -> Result<()> {
        let signature = Call::new(like, &self.planner().gpu())?.signature;
        // SAFETY: binding vouched for the packs.
        unsafe { self.launcher.prepare(signature) }
    }

    /// Queues `C = activation(alpha * A B + beta * C)`. This is [`Kernels::run`] on three buffers.
    ///
    /// The output is taken by `&mut`, so it cannot also be an input:
    ///
    /// ```compile_fail,E0502
    /// # use kernelpack::{Gemm, cudarc_0_19::{Kernels, cudarc::driver::*}};
    /// # fn f(kernels: Kernels, stream: std::sync::Arc<CudaStream>, gemm: Gemm, mut a: CudaSlice<f32>) {
    /// kernels.gemm(&stream, &gemm, &a, &a, &mut a);
    /// # }
    /// ```
    pub fn gemm(
        &self,
        stream: &Arc<CudaStream>,
        gemm: &Gemm,
        a: &impl Input,
        b: &impl Input,
        c: &mut impl Output,
    ) -> Result<()> {
        self.run(stream, gemm, Operands::new(a, b, c))
    }

    /// Plans for the operands' real alignments, and launches. With a [workspace](Operands::workspace) it plans
    /// within that and allocates nothing; without one, it allocates on the stream what the plan needs, from a
    /// pool that keeps the memory for the next call until `self` is dropped.
    pub fn run(
        &self,
        stream: &Arc<CudaStream>,
        problem: &(impl Problem + Clone),
        operands: Operands<'_>,
    ) -> Result<()> {
        self.enter(stream)?;
        let borrowed = operands.borrow(stream)?;
        let room = room(borrowed.workspace.as_ref());
        let plan = self.planner().plan_within(&problem.clone().at(borrowed.addresses()), room)?;
        plan.require_built_in()?;
        self.launch_or_allocate(stream, &plan, &borrowed.buffers, borrowed.workspace.as_ref())
    }

    /// Plans a convolution, and queues the filter transform or offset tables that it may need.
    pub fn prepare_conv(
        &self,
        stream: &Arc<CudaStream>,
        conv: &Conv,
        weight: &impl Input,
    ) -> Result<PreparedConv> {
        self.enter(stream)?;
        let plan = self.plan(&conv.prepared())?;
        let mut data = allocate(stream, plan.prepared_bytes())?;
        if let Some(data) = &mut data {
            let mut borrowed = Borrowed::default();
            borrowed.read(WEIGHT, weight, stream)?;
            borrowed.write(PREPARED, data, stream)?;
            // SAFETY: as in `launch_lent`.
            unsafe { self.queue_preparation(stream.cu_stream(), &plan, &borrowed.buffers)? };
        }
        Ok(PreparedConv { plan, data })
    }

    /// As [`Kernels::launch`], for a prepared convolution. The weight must still have the values
    /// that it had then.
    pub fn launch_conv(
        &self,
        stream: &CudaStream,
        conv: &PreparedConv,
        operands: Operands<'_>,
    ) -> Result<()> {
        self.enter(stream)?;
        let mut borrowed = operands.borrow(stream)?;
        if let Some(data) = &conv.data {
            borrowed.read(PREPARED, data, stream)?;
        }
        self.launch_lent(stream, &conv.plan, &borrowed.buffers, borrowed.workspace.as_ref())
    }

    /// Checks the buffers against a plan and queues it, without allocating. Unless [`Plan::workspace_bytes`] is
    /// 0, the operands must have a [workspace](Operands::workspace) of that size.
    pub fn launch(&self, stream: &CudaStream, plan: &Plan, operands: Operands<'_>) -> Result<()> {
        self.enter(stream)?;
        plan.require_built_in()?;
        let borrowed = operands.borrow(stream)?;
        self.launch_lent(stream, plan, &borrowed.buffers, borrowed.workspace.as_ref())
    }

    /// The one way to the launcher. `buffers` are in the order of the operation's operands or parameters.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::launch_raw`].
    unsafe fn queue(
        &self,
        stream: CUstream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<Buffer>,
    ) -> Result<()> {
        self.launcher.driver().make_current()?;
        // SAFETY: binding vouched for the pack, and the caller does for the rest.
        unsafe { self.launcher.launch(&stream, plan, buffers, workspace)? };
        self.recorder.get().inspect(|recorder| recorder.add(self.planner(), plan));
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Kernels::prepare_conv_raw`].
    unsafe fn queue_preparation(
        &self,
        stream: CUstream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
    ) -> Result<()> {
        self.launcher.driver().make_current()?;
        // SAFETY: binding vouched for the pack, and the caller does for the rest.
        unsafe { self.launcher.launch_preparation(&stream, plan, buffers) }
    }

    fn enter(&self, stream: &CudaStream) -> Result<()> {
        if stream.context().cu_ctx() == self.launcher.driver().context().cu_ctx() {
            Ok(())
        } else {
            Err(Error::WrongContext { what: "the stream" })
        }
    }

    /// As `launch_lent`, but allocates a workspace that is needed and not given.
    fn launch_or_allocate(
        &self,
        stream: &Arc<CudaStream>,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<&Lent>,
    ) -> Result<()> {
        if workspace.is_some() || plan.workspace_bytes() == 0 {
            return self.launch_lent(stream, plan, buffers, workspace);
        }
        self.launcher.driver().make_current()?;
        if let Some(pooled) = self.pool.allocate(stream, plan.workspace_bytes())? {
            // SAFETY: as in `launch_lent`, and the workspace is this call's alone until its work has run.
            return unsafe { self.queue(stream.cu_stream(), plan, buffers, Some(pooled.buffer)) };
        }
        let mut own = allocate(stream, plan.workspace_bytes())?;
        let own = own.as_mut().map(|own| lend_workspace(own, stream)).transpose()?;
        self.launch_lent(stream, plan, buffers, own.as_ref())
    }

    /// `buffers` are borrowed for `stream`, which is of the bound context, and as the plan uses them.
    fn launch_lent(
        &self,
        stream: &CudaStream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<&Lent>,
    ) -> Result<()> {
        // SAFETY: all buffers are cudarc's, of this context, and borrowed as they are used. cudarc
        // orders later uses and their release after the work on this stream.
        unsafe { self.queue(stream.cu_stream(), plan, buffers, workspace.map(|(buffer, _)| *buffer)) }
    }
}

/// A convolution's plan, with what was computed once for it. Kernels trust the offsets in that
/// data, so the two are never parted.
#[derive(Debug)]
pub struct PreparedConv {
    plan: Plan,
    data: Option<CudaSlice<u8>>,
}

impl PreparedConv {
    /// The plan, which says how much workspace a launch needs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

/// The bytes that a plan may ask for, where a workspace that is not given is allocated.
fn room(workspace: Option<&Lent>) -> u64 {
    workspace.map_or(u64::MAX, |(buffer, _)| buffer.bytes())
}

/// Scratch memory, unless none is needed.
fn allocate(stream: &Arc<CudaStream>, bytes: usize) -> Result<Option<CudaSlice<u8>>> {
    // SAFETY: kernels write such memory before they read it, and the host never does.
    let allocation = (bytes > 0).then(|| unsafe { stream.alloc(bytes) });
    Ok(allocation.transpose().map_err(driver::failed("allocating scratch memory"))?)
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernels")
            .field("packs", &self.planner().packs())
            .field("gpu", &self.planner().gpu())
            .finish()
    }
}
