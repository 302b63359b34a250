//! What the examples share: a GPU with the shipped packs bound to it, and a clock.

use std::{
    error::Error,
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DeviceRepr, ValidAsZeroBits,
    sys::{CUevent, CUevent_flags, CUresult},
};
use kernelpack::{
    DType, Element, Embedded, Pack, Plan, Source, TensorLayout, Transform,
    cudarc_0_19::{Kernels, Operands, context},
};
use libloading::Library;

/// An example reports any error in the same way.
pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Puts a file's name before an error.
pub fn at<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

/// A type that a network computes in.
pub trait Number: Element + DeviceRepr + ValidAsZeroBits {}
impl<T: Element + DeviceRepr + ValidAsZeroBits> Number for T {}

/// An application would embed only the packs for its users' GPUs.
static PACKS: &[&Embedded] = &[
    #[cfg(feature = "turing")]
    &kernelpack_turing::PACK,
    #[cfg(feature = "ampere")]
    &kernelpack_ampere::PACK,
    #[cfg(feature = "ada")]
    &kernelpack_ada::PACK,
    #[cfg(feature = "hopper")]
    &kernelpack_hopper::PACK,
    #[cfg(feature = "blackwell")]
    &kernelpack_blackwell::PACK,
    #[cfg(feature = "portable")]
    &kernelpack_portable::PACK,
];

/// The first GPU, ready to launch on.
pub struct Session {
    /// The packs.
    pub kernels: Kernels,
    /// Where all work is queued.
    pub stream: Arc<CudaStream>,
}

impl Session {
    /// Fails if there is no driver, or no GPU.
    pub fn open() -> Result<Self> {
        Self::bind(|context| Kernels::bind_all(PACKS, context))
    }

    /// As [`Session::open`], with these packs in place of the shipped ones.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::bind_trusted`].
    pub unsafe fn with_packs(packs: &[Pack]) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        Self::bind(|context| unsafe { Kernels::bind_trusted(packs, context) })
    }

    /// With the packs in these files or, if there are none, with the shipped ones.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::bind_trusted`].
    pub unsafe fn with_files(files: &[PathBuf]) -> Result<Self> {
        let packs = files.iter().map(Pack::open).collect::<kernelpack::Result<Vec<_>>>()?;
        // SAFETY: the caller's promise is passed on.
        if packs.is_empty() { Self::open() } else { unsafe { Self::with_packs(&packs) } }
    }

    fn bind(kernels: impl FnOnce(&Arc<CudaContext>) -> kernelpack::Result<Kernels>) -> Result<Self> {
        let context = context(0)?;
        // SAFETY: one stream orders all the work, so buffers need no events, which would slow launches down.
        unsafe { context.disable_event_tracking() };
        // The default stream cannot be captured in a graph.
        Ok(Self { kernels: kernels(&context)?, stream: context.new_stream()? })
    }

    /// The GPU, and where the times come from.
    pub fn describe(&self) -> Result<String> {
        let (name, source) = (self.stream.context().name()?, self.timing_source()?);
        let caveat = if source == Source::Emulated { ", and say nothing about a GPU" } else { "" };
        Ok(format!("{name}; times are {source}{caveat}"))
    }

    /// Whether [`Session::time`] reads a GPU's clock, or the stand-in's.
    pub fn timing_source(&self) -> Result<Source> {
        let is_emulated = self.stream.context().name()?.contains("emulated");
        Ok(if is_emulated { Source::Emulated } else { Source::Measured })
    }

    /// The configuration that a plan launches.
    pub fn kernel(&self, plan: &Plan) -> &str {
        self.kernels.planner().params(plan.choice()).unwrap_or_default()
    }

    /// Brings a tensor as PyTorch stores it to the GPU, which converts its type and layout.
    pub fn upload<T: Number>(
        &self,
        values: &[f32],
        shape: &[usize],
        layout: TensorLayout,
    ) -> Result<CudaSlice<T>> {
        let (given, mut converted) =
            (self.stream.clone_htod(values)?, self.stream.alloc_zeros(values.len())?);
        let transform = Transform::new(DType::F32, TensorLayout::Nchw, shape).to(T::DTYPE, layout);
        self.kernels.run(&self.stream, &transform, Operands::unary(&given, &mut converted))?;
        Ok(converted)
    }

    /// The way back.
    pub fn download<T: Number>(
        &self,
        tensor: &CudaSlice<T>,
        shape: &[usize],
        layout: TensorLayout,
    ) -> Result<Vec<f32>> {
        let mut converted = self.stream.alloc_zeros::<f32>(tensor.len())?;
        let transform = Transform::new(T::DTYPE, layout, shape).to(DType::F32, TensorLayout::Nchw);
        self.kernels.run(&self.stream, &transform, Operands::unary(tensor, &mut converted))?;
        Ok(self.stream.clone_dtoh(&converted)?)
    }

    /// One workspace that is large enough for each of some plans.
    pub fn workspace<'a>(&self, plans: impl Iterator<Item = &'a Plan>) -> Result<CudaSlice<u8>> {
        Ok(self.stream.alloc_zeros(plans.map(Plan::workspace_bytes).fold(1, usize::max))?)
    }

    /// Queues all steps in order, `runs` times over, and gives each step's least time in milliseconds.
    /// The first run includes loading the kernels.
    pub fn time(
        &self,
        runs: u32,
        steps: usize,
        mut queue: impl FnMut(usize) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let new_event = |_| self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let events = (0..=steps).map(new_event).collect::<std::result::Result<Vec<_>, _>>()?;
        let mut least = vec![f32::INFINITY; steps];
        for _ in 0..runs {
            events[0].record(&self.stream)?;
            for (step, end) in events[1..].iter().enumerate() {
                queue(step)?;
                end.record(&self.stream)?;
            }
            self.stream.synchronize()?;
            for (least, pair) in least.iter_mut().zip(events.windows(2)) {
                *least = least.min(elapsed_ms(pair[0].cu_event(), pair[1].cu_event())?);
            }
        }
        Ok(least)
    }
}

/// cudarc's own asks for a `_v2` that older drivers lack, and then panics.
fn elapsed_ms(start: CUevent, end: CUevent) -> Result<f32> {
    type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
    let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    let mut milliseconds = 0.0;
    // SAFETY: the driver is open already, this is the function's type in all its versions, and both
    // events are alive.
    unsafe { Library::new(name)?.get::<Elapsed>("cuEventElapsedTime")?(&mut milliseconds, start, end) }
        .result()?;
    Ok(milliseconds)
}
