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

mod driver;
mod library;
mod operands;

use std::{fmt, sync::Arc};

/// The version of cudarc that this module works with.
pub use cudarc;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtrMut, sys::CUstream};
#[doc(hidden)]
pub use driver::{Cuda, properties};
pub use library::context;
#[doc(hidden)]
pub use library::driver_library;
pub use operands::{GemmOperands, Input, Output};

use crate::{
    Buffer, Embedded, Error, Gemm, Pack, Plan, Planner, Problem, Result, driver::Launcher, format::Call,
};

/// A pack that is bound to one CUDA context. It is `Send` and `Sync`, runs on the stream that each
/// call is given, and loads a kernel when that is first needed.
pub struct Kernels {
    launcher: Launcher<Cuda>,
}

impl Kernels {
    /// Binds an embedded pack to the context's GPU.
    pub fn bind(pack: &'static Embedded, context: &Arc<CudaContext>) -> Result<Self> {
        // SAFETY: an embedded pack is part of the program, like any of its code.
        unsafe { Self::bind_opened(&pack.open()?, context) }
    }

    /// Binds a pack that was opened at run time.
    ///
    /// # Safety
    ///
    /// A pack is code, and can do anything to the context's memory. It must come from
    /// `kernelpack build` through hands that you trust. Its checksums catch accidents, not forgery.
    pub unsafe fn bind_opened(pack: &Pack, context: &Arc<CudaContext>) -> Result<Self> {
        let planner = Planner::new(pack, properties(context)?)?;
        Ok(Self { launcher: Launcher::new(planner, Cuda::new(context)?) })
    }

    /// The planner, which also says how well the pack matches the GPU.
    pub fn planner(&self) -> &Planner {
        self.launcher.planner()
    }

    /// Decides all about a problem's launches. See [`Planner::plan`].
    pub fn plan(&self, problem: &impl Problem) -> Result<Plan> {
        self.planner().plan(problem)
    }

    /// Loads all kernels for problems of this one's operation, type and layout. After that, no
    /// launch of such a problem loads anything, so it can be captured in a graph.
    pub fn prepare(&self, like: &impl Problem) -> Result<()> {
        self.launcher.prepare(Call::new(like, &self.planner().gpu())?.signature)
    }

    /// Queues `C = activation(alpha * A B + beta * C)`. This is [`Kernels::run`] without a bias.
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
        self.run(stream, gemm, GemmOperands::new(a, b, c))
    }

    /// Plans for the operands' real alignments, allocates any workspace on the stream, and launches.
    pub fn run(&self, stream: &Arc<CudaStream>, gemm: &Gemm, operands: GemmOperands<'_>) -> Result<()> {
        self.enter(stream)?;
        let borrowed = operands.borrow(stream)?;
        let [a, b, c] = borrowed.matrix_addresses();
        let plan = self.plan(&gemm.alignments(a, b, c))?;
        let mut workspace = match plan.workspace_bytes() {
            0 => None,
            // SAFETY: kernels write the workspace before they read it, and the host never does.
            bytes => {
                Some(unsafe { stream.alloc(bytes) }.map_err(driver::failed("allocating the workspace"))?)
            }
        };
        self.launch_borrowed(stream, &plan, &borrowed.buffers, workspace.as_mut())
    }

    /// Checks the buffers against a plan and queues it, without allocating. The workspace must hold
    /// [`Plan::workspace_bytes`].
    pub fn launch(
        &self,
        stream: &CudaStream,
        plan: &Plan,
        operands: GemmOperands<'_>,
        workspace: Option<&mut CudaSlice<u8>>,
    ) -> Result<()> {
        self.enter(stream)?;
        self.launch_borrowed(stream, plan, &operands.borrow(stream)?.buffers, workspace)
    }

    /// As [`Kernels::launch`], for memory and streams that cudarc does not own. A GEMM's buffers are
    /// A, B and C, then optionally the bias and the scales of A and B.
    ///
    /// # Safety
    ///
    /// The stream and the buffers belong to the bound context. Each buffer is what it claims to be
    /// until the work has run, and nothing else touches C or the workspace until then.
    pub unsafe fn launch_raw(
        &self,
        stream: CUstream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<Buffer>,
    ) -> Result<()> {
        self.launcher.driver().make_current()?;
        // SAFETY: binding vouched for the pack, and the caller does for the rest.
        unsafe { self.launcher.launch(&stream, plan, buffers, workspace) }
    }

    fn enter(&self, stream: &CudaStream) -> Result<()> {
        if stream.context().cu_ctx() == self.launcher.driver().context().cu_ctx() {
            Ok(())
        } else {
            Err(Error::WrongContext { what: "the stream" })
        }
    }

    /// `buffers` are borrowed for `stream`, which is of the bound context.
    fn launch_borrowed(
        &self,
        stream: &CudaStream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<&mut CudaSlice<u8>>,
    ) -> Result<()> {
        let (workspace, _record) = match workspace {
            Some(workspace) => {
                operands::same_context("the workspace", workspace.context(), stream)?;
                let bytes = workspace.len();
                let (address, record) = workspace.device_ptr_mut(stream);
                (Some(Buffer::workspace(address, bytes)), Some(record))
            }
            None => (None, None),
        };
        // SAFETY: all buffers are cudarc's, of this context, and borrowed as they are used. cudarc
        // orders later uses and their release after the work on this stream.
        unsafe { self.launch_raw(stream.cu_stream(), plan, buffers, workspace) }
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernels")
            .field("pack", self.planner().pack())
            .field("gpu", &self.planner().gpu())
            .finish()
    }
}
