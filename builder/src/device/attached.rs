//! A GPU behind the CUDA driver.

use std::{cell::RefCell, collections::BTreeMap, ptr, rc::Rc, sync::Arc};

use cudarc::driver::{CudaContext, result, sys};
use kernelpack::{
    DriverError, Gpu, Source,
    cudarc_0_19::{self, Cuda},
    driver::{Driver, EncodedTensorMap, Geometry, Image, Tiling},
};

use super::{Memory, POISON};
use crate::{Context, Error, Result, digest::Digest};

/// What the builder calls beyond the runtime's own needs. cudarc would panic if one were missing.
const SYMBOLS: [&str; 12] = [
    "cuCtxSynchronize",
    "cuDeviceGetName",
    "cuDriverGetVersion",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemGetInfo_v2",
    "cuMemcpyDtoH_v2",
    "cuMemcpyHtoD_v2",
];

/// `cuEventElapsedTime`. cudarc's newest bindings want a `_v2` that older drivers lack.
type ElapsedTime =
    unsafe extern "C" fn(milliseconds: *mut f32, start: sys::CUevent, end: sys::CUevent) -> u32;

/// The first GPU that the driver offers; `CUDA_VISIBLE_DEVICES` picks another.
#[derive(Clone, Debug)]
pub struct Attached {
    context: Arc<CudaContext>,
    gpu: Gpu,
    name: String,
    driver_version: i32,
    elapsed_time: ElapsedTime,
}

impl Attached {
    /// Fails, and says why, on a machine without a driver or a GPU.
    pub fn open() -> Result<Self> {
        let library = cudarc_0_19::driver_library().map_err(Error::failed)?;
        let lacks = |symbol| move |_| Error::failed(format!("the NVIDIA driver lacks {symbol}; update it"));
        for symbol in SYMBOLS {
            // SAFETY: the symbol is only looked for.
            unsafe { library.get::<*const ()>(symbol) }.map_err(lacks(symbol))?;
        }
        // SAFETY: the type is the documented prototype, and the library is never unloaded.
        let elapsed_time = unsafe { library.get::<ElapsedTime>("cuEventElapsedTime") };
        let elapsed_time = *elapsed_time.map_err(lacks("cuEventElapsedTime"))?;
        let context = cudarc_0_19::context(0).map_err(Error::failed)?;
        // SAFETY: all of the builder's work is on the null stream, which orders it without events.
        unsafe { context.disable_event_tracking() };
        let mut driver_version = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { sys::cuDriverGetVersion(&mut driver_version) }.result().or_failed("cuDriverGetVersion")?;
        let gpu = cudarc_0_19::properties(&context).map_err(Error::failed)?;
        Ok(Self {
            name: context.name().or_failed("cuDeviceGetName")?,
            context,
            gpu,
            driver_version,
            elapsed_time,
        })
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

    pub(crate) fn session(&self) -> Result<Session> {
        let cuda = Cuda::new(&self.context).map_err(Error::failed)?;
        cuda.make_current().map_err(Error::failed)?;
        let (allocations, functions) = Default::default();
        Ok(Session { cuda, elapsed_time: self.elapsed_time, allocations, functions })
    }
}

type Function = Rc<<Cuda as Driver>::Function>;

/// One thread's use of the GPU. It owns what it allocates and loads, and works on the null stream.
pub(crate) struct Session {
    cuda: Cuda,
    elapsed_time: ElapsedTime,
    allocations: RefCell<Vec<u64>>,
    /// By image, since the configurations of one kernel each come in a pack of their own.
    functions: RefCell<BTreeMap<Digest, Function>>,
}

impl Session {
    pub fn free_bytes(&self) -> Result<u64> {
        result::mem_get_info().map(|(free, _)| free as u64).or_failed("cuMemGetInfo")
    }

    pub fn free_all(&self) {
        for address in self.allocations.take() {
            // SAFETY: the address was allocated here and is freed once; the call waits for its users.
            // It fails only in a context that a fault has ruined, and that fault was reported.
            let _ = unsafe { result::free_sync(address) };
        }
    }

    /// Fills memory that this session allocated.
    pub fn poison(&self, address: u64, bytes: u64) -> Result<()> {
        // SAFETY: the host holds no reference into device memory, and the driver checks the range.
        unsafe { result::memset_d8_async(address, POISON, bytes as usize, ptr::null_mut()) }
            .or_failed("cuMemset")
    }

    /// Waits for all work. After a kernel's fault this fails for the rest of the process.
    pub fn synchronize(&self) -> Result<()> {
        self.cuda.context().synchronize().or_failed("cuCtxSynchronize")
    }

    /// The milliseconds that the GPU takes for what `queue` launches.
    pub fn time_ms(&self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (context, timed) = (self.cuda.context(), Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        let event = || context.new_event(timed).or_failed("cuEventCreate");
        let (start, end, stream) = (event()?, event()?, context.default_stream());
        start.record(&stream).or_failed("cuEventRecord")?;
        queue()?;
        end.record(&stream).and_then(|()| end.synchronize()).or_failed("waiting for a kernel")?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive and complete.
        match unsafe { (self.elapsed_time)(&mut milliseconds, start.cu_event(), end.cu_event()) } {
            0 => Ok(milliseconds.into()),
            code => Err(Error::failed(format!("cuEventElapsedTime gave error {code}"))),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.free_all();
    }
}

impl Driver for &Session {
    type Function = Function;
    type Stream = ();

    fn load(&self, image: Image<'_>, entry: &str) -> Result<Function, DriverError> {
        let (Image::Cubin(bytes) | Image::Ptx(bytes)) = image;
        let key = Digest::of_bytes([bytes, entry.as_bytes()]);
        if let Some(function) = self.functions.borrow().get(&key) {
            return Ok(function.clone());
        }
        let function = Rc::new(self.cuda.load(image, entry)?);
        self.functions.borrow_mut().insert(key, function.clone());
        Ok(function)
    }

    fn encode_tensor_map(&self, tiling: &Tiling<'_>) -> Result<EncodedTensorMap, DriverError> {
        self.cuda.encode_tensor_map(tiling)
    }

    unsafe fn launch(
        &self,
        (): &(),
        kernel: &Function,
        geometry: Geometry,
        args: &[&[u8]],
    ) -> Result<(), DriverError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cuda.launch(&ptr::null_mut(), kernel, geometry, args) }
    }

    unsafe fn zero(&self, (): &(), address: u64, bytes: usize) -> Result<(), DriverError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cuda.zero(&ptr::null_mut(), address, bytes) }
    }
}

impl Memory for &Session {
    const GUARD_BYTES: usize = 4096;

    fn alloc(&self, bytes: u64) -> Result<u64> {
        // SAFETY: the context is current, and the memory is filled before anything reads it.
        let address = unsafe { result::malloc_sync(bytes as usize) }.or_failed("cuMemAlloc")?;
        self.allocations.borrow_mut().push(address);
        self.poison(address, bytes).map(|()| address)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the copy is complete when the call returns, and the driver checks the device's range.
        unsafe { result::memcpy_htod_sync(address, bytes) }.or_failed("cuMemcpyHtoD")
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as for `write`.
        unsafe { result::memcpy_dtoh_sync(bytes, address) }.or_failed("cuMemcpyDtoH")
    }
}
