//! One thread's memory, kernels and stream on an attached GPU.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, Mutex},
};

use cudarc::driver::{
    CudaContext,
    result::{self, stream::StreamKind},
    sys,
};
use kernelpack::{
    DriverError, Source,
    cuda::{self, Stream},
    cudarc_0_19::driver_context,
    driver::{Driver, EncodedTensorMap, Geometry, Image, MapArguments},
};

use super::{Loaded, Memory, POISON, Stopwatch, attached::ElapsedTime};
use crate::{
    Context, Error, Result,
    support::{Digest, lock},
};

type Function = Rc<cuda::Function>;

/// It owns what it allocates and loads.
pub(crate) struct Session {
    /// What timings that are taken here are.
    pub source: Source,
    pub l2_bytes: u64,
    pub stopwatch: Stopwatch,
    /// Not the null stream, which cannot be captured. It is a blocking one, so the synchronous copies, which
    /// are on the null stream, stay in order with it.
    stream: sys::CUstream,
    allocations: RefCell<Vec<u64>>,
    /// By image, since the configurations of one kernel each come in a pack of their own.
    functions: RefCell<BTreeMap<Digest, Function>>,
    loaded: Arc<Mutex<Loaded>>,
    cuda: cuda::Context,
    context: Arc<CudaContext>,
}

impl Session {
    pub(super) fn new(
        context: &Arc<CudaContext>,
        source: Source,
        l2_bytes: u64,
        elapsed_time: ElapsedTime,
        loaded: Arc<Mutex<Loaded>>,
    ) -> Result<Self> {
        let cuda = driver_context(context).map_err(Error::failed)?;
        cuda.make_current().map_err(Error::failed)?;
        let stream = result::stream::create(StreamKind::Default).or_failed("cuStreamCreate")?;
        let (stopwatch, (allocations, functions)) =
            (Stopwatch::new(stream, elapsed_time), Default::default());
        Ok(Self {
            source,
            l2_bytes,
            stopwatch,
            stream,
            allocations,
            functions,
            loaded,
            cuda,
            context: context.clone(),
        })
    }

    /// Where all of its work is queued.
    pub fn stream(&self) -> sys::CUstream {
        self.stream
    }

    /// What may be allocated. The rest is for modules, local memory and rounding to pages.
    pub fn spare_bytes(&self) -> Result<u64> {
        result::mem_get_info().map(|(free, _)| free as u64 / 16 * 15).or_failed("cuMemGetInfo")
    }

    pub fn free_all(&self) {
        // These fail only in a context that a fault has ruined, and that fault was reported.
        let _ = self.synchronize();
        for address in self.allocations.take() {
            // SAFETY: the address was allocated here and is freed once, and its users have finished.
            let _ = unsafe { result::free_sync(address) };
        }
    }

    /// Unloads the kernels that no launcher holds.
    pub fn unload_unused(&self) {
        self.functions.borrow_mut().retain(|_, function| Rc::strong_count(function) > 1);
    }

    /// Fills memory that this session allocated.
    pub fn poison(&self, address: u64, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the host holds no reference into device memory, and the driver checks the range.
        unsafe { result::memset_d8_async(address, POISON, bytes as usize, self.stream()) }
            .or_failed("cuMemset")
    }

    /// Queues a copy between two ranges of its memory that do not overlap.
    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: as for `poison`.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, self.stream()) }
            .or_failed("cuMemcpyDtoD")
    }

    /// Waits for all work. After a kernel's fault this fails for the rest of the process.
    pub fn synchronize(&self) -> Result<()> {
        self.context.synchronize().or_failed("cuCtxSynchronize")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.free_all();
        // SAFETY: the stream was made here, and nothing is queued on it from now on.
        let _ = unsafe { result::stream::destroy(self.stream) };
    }
}

impl Driver for &Session {
    type Function = Function;
    type Stream = ();

    unsafe fn load(&self, image: Image<'_>, entry: &str) -> Result<Function, DriverError> {
        let (Image::Cubin(bytes) | Image::Ptx(bytes)) = image;
        let key = Digest::of_bytes([bytes, entry.as_bytes()]);
        if let Some(function) = self.functions.borrow().get(&key) {
            return Ok(function.clone());
        }
        // SAFETY: the caller's promise is passed on.
        let function = unsafe { self.cuda.load(image, entry) };
        lock(&self.loaded).add(image, function.as_ref().err());
        let function = Rc::new(function?);
        self.functions.borrow_mut().insert(key, function.clone());
        Ok(function)
    }

    fn encode_tensor_map(&self, map: &MapArguments) -> Result<EncodedTensorMap, DriverError> {
        self.cuda.encode_tensor_map(map)
    }

    unsafe fn launch(
        &self,
        (): &(),
        kernel: &Function,
        geometry: Geometry,
        args: &[&[u8]],
    ) -> Result<(), DriverError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cuda.launch(&Stream::from_raw(self.stream.cast()), kernel, geometry, args) }
    }

    unsafe fn zero(&self, (): &(), address: u64, bytes: usize) -> Result<(), DriverError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cuda.zero(&Stream::from_raw(self.stream.cast()), address, bytes) }
    }

    unsafe fn write_symbol(
        &self,
        (): &(),
        kernel: &Function,
        name: &str,
        bytes: &[u8],
    ) -> Result<(), DriverError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cuda.write_symbol(&Stream::from_raw(self.stream.cast()), kernel, name, bytes) }
    }
}

impl Memory for &Session {
    const GUARD_BYTES: usize = 4096;

    fn alloc(&self, bytes: u64) -> Result<u64> {
        // SAFETY: the context is current, and the memory is filled before anything reads it.
        let address = unsafe { result::malloc_sync(bytes.max(1) as usize) }.or_failed("cuMemAlloc")?;
        self.allocations.borrow_mut().push(address);
        self.poison(address, bytes).map(|()| address)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver has taken the bytes when the call returns, and checks the device's range.
        unsafe { result::memcpy_htod_sync(address, bytes) }.or_failed("cuMemcpyHtoD")
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the copy is complete when the call returns, and the driver checks the device's range.
        unsafe { result::memcpy_dtoh_sync(bytes, address) }.or_failed("cuMemcpyDtoH")
    }
}
