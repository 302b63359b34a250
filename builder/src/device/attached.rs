//! A GPU behind the CUDA driver.

use std::{
    mem,
    sync::{Arc, Mutex, OnceLock},
};

use cudarc::driver::{
    CudaContext, result,
    sys::{self, CUdevice_attribute as Attribute},
};
use kernelpack::{Gpu, Source, cuda, cudarc_0_19};

use super::{Loaded, Session};
use crate::{Context, Error, Result, support::lock};

/// What the builder calls beyond the runtime's own needs. cudarc would panic if one were missing.
const SYMBOLS: [&str; 26] = [
    "cuCtxSynchronize",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDeviceTotalMem_v2",
    "cuDriverGetVersion",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuGraphUpload",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemGetInfo_v2",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoH_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyHtoD_v2",
    "cuModuleGetGlobal_v2",
    "cuStreamBeginCapture_v2",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuStreamEndCapture",
];

/// `cuEventElapsedTime`. cudarc's newest bindings want a `_v2` that older drivers lack.
pub(super) type ElapsedTime =
    unsafe extern "C" fn(milliseconds: *mut f32, start: sys::CUevent, end: sys::CUevent) -> u32;

/// One of the GPUs that the driver offers; `CUDA_VISIBLE_DEVICES` narrows those.
#[derive(Clone, Debug)]
pub struct Attached {
    ordinal: usize,
    device: sys::CUdevice,
    /// Made on first use: a GPU in exclusive mode takes one process's context, and that may be a worker's.
    context: Arc<OnceLock<Arc<CudaContext>>>,
    gpu: Gpu,
    name: String,
    driver_version: i32,
    elapsed_time: ElapsedTime,
    /// By any of its sessions.
    loaded: Arc<Mutex<Loaded>>,
}

impl Attached {
    /// The first GPU, ready for work. Fails, and says why, on a machine without a driver or a GPU.
    pub fn open() -> Result<Self> {
        let first = Self::all()?.swap_remove(0);
        first.context()?;
        Ok(first)
    }

    /// Every GPU, and at least one. None is touched until it is given work.
    pub fn all() -> Result<Vec<Self>> {
        let library = cuda::driver_library().map_err(Error::failed)?;
        let lacks = |symbol| move |_| Error::failed(format!("the NVIDIA driver lacks {symbol}; update it"));
        for symbol in SYMBOLS {
            // SAFETY: the symbol is only looked for.
            unsafe { library.get::<*const ()>(symbol) }.map_err(lacks(symbol))?;
        }
        // SAFETY: the type is the documented prototype, and the library is never unloaded.
        let elapsed_time = unsafe { library.get::<ElapsedTime>("cuEventElapsedTime") };
        let elapsed_time = *elapsed_time.map_err(lacks("cuEventElapsedTime"))?;
        // By number: a stub of the driver has no words for its errors, and cudarc panics without them.
        result::init().map_err(|error| Error::failed(format!("cuInit gave {:?}", error.0)))?;
        let mut driver_version = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { sys::cuDriverGetVersion(&mut driver_version) }.result().or_failed("cuDriverGetVersion")?;
        let describe = |ordinal: i32| {
            let device = result::device::get(ordinal).or_failed("cuDeviceGet")?;
            let gpu = cuda::properties(device).map_err(Error::failed)?;
            let name = result::device::get_name(device).or_failed("cuDeviceGetName")?;
            let (ordinal, context) = (ordinal as usize, Arc::default());
            Ok(Self {
                ordinal,
                device,
                context,
                gpu,
                name,
                driver_version,
                elapsed_time,
                loaded: Arc::default(),
            })
        };
        match result::device::get_count().or_failed("cuDeviceGetCount")? {
            ..=0 => Err(Error::failed("the driver offers no GPU")),
            count => (0..count).map(describe).collect(),
        }
    }

    /// Its number among [`Attached::all`].
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Its properties.
    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    /// What the driver calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The newest CUDA version that the driver supports, such as `12.9`.
    pub fn driver_version(&self) -> String {
        format!("{}.{}", self.driver_version / 1000, self.driver_version % 1000 / 10)
    }

    /// What its timings are. The stand-in driver says in its device's name that it is one.
    pub fn source(&self) -> Source {
        if self.name.to_lowercase().contains("emulated") { Source::Emulated } else { Source::Measured }
    }

    pub(crate) fn attribute(&self, which: Attribute) -> Result<u32> {
        // SAFETY: the device is one that the driver gave.
        let value = unsafe { result::device::get_attribute(self.device, which) };
        value.map(i32::cast_unsigned).or_failed(format_args!("{which:?}"))
    }

    pub(crate) fn memory_bytes(&self) -> Result<u64> {
        // SAFETY: the device is one that the driver gave.
        unsafe { result::device::total_mem(self.device) }
            .map(|bytes| bytes as u64)
            .or_failed("cuDeviceTotalMem")
    }

    fn context(&self) -> Result<&Arc<CudaContext>> {
        if let Some(context) = self.context.get() {
            return Ok(context);
        }
        let context = cudarc_0_19::context(self.ordinal).map_err(Error::failed)?;
        // SAFETY: a session has one stream, which orders its work without events.
        unsafe { context.disable_event_tracking() };
        Ok(self.context.get_or_init(|| context))
    }

    pub(crate) fn session(&self) -> Result<Session> {
        let l2_bytes = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
        Session::new(self.context()?, self.source(), l2_bytes.into(), self.elapsed_time, self.loaded.clone())
    }

    pub(super) fn take_loaded(&self) -> Loaded {
        mem::take(&mut lock(&self.loaded))
    }
}
