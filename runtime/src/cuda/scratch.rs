//! Workspace for calls that bring none.
//!
//! A device's default pool gives its memory back at every synchronisation, and its settings are the application's.
//! So the workspace comes from a pool of our own. Its functions are looked up here: old drivers lack them.

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, OnceLock},
};

use cudarc::driver::{
    CudaContext, CudaStream,
    sys::{CUresult, CUstream, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE},
};

use super::{driver::failed, driver_library};
use crate::{error::Result, launcher::Buffer, problem::Conv};

/// What the pool keeps across a synchronisation, at most: the largest workspace that is planned by default.
const KEPT_BYTES: u64 = Conv::DEFAULT_WORKSPACE_BYTES as u64;
/// `CU_MEM_ALLOCATION_TYPE_PINNED`, `CU_MEM_LOCATION_TYPE_DEVICE` and `CU_MEMPOOL_ATTR_RELEASE_THRESHOLD`.
const PINNED: u32 = 1;
const ON_DEVICE: u32 = 1;
const RELEASE_THRESHOLD: u32 = 4;

/// `CUmemPoolProps`, whose fields after the location differ between cudarc's bindings. Zeros are their defaults.
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    device: i32,
    rest: [u64; 9],
}

type Handle = *mut c_void;
type Create = unsafe extern "C" fn(pool: *mut Handle, properties: *const Properties) -> CUresult;
type SetAttribute = unsafe extern "C" fn(pool: Handle, attribute: u32, value: *const u64) -> CUresult;
type Destroy = unsafe extern "C" fn(pool: Handle) -> CUresult;
type Allocate =
    unsafe extern "C" fn(address: *mut u64, bytes: usize, pool: Handle, stream: CUstream) -> CUresult;
type Free = unsafe extern "C" fn(address: u64, stream: CUstream) -> CUresult;

/// A pool that is made when it is first needed. It holds `None` where the driver or the device has no pools.
#[derive(Default)]
pub(super) struct LazyPool(OnceLock<Option<Pool>>);

impl LazyPool {
    /// Workspace for what is queued on the stream until it is dropped. `None` if there is no pool.
    pub fn allocate<'a>(&'a self, stream: &'a CudaStream, bytes: usize) -> Result<Option<Allocation<'a>>> {
        // A graph owns what is allocated in its capture, so that is no time to make a pool.
        if self.0.get().is_none()
            && stream.capture_status().map_err(failed("cuStreamIsCapturing"))?
                != CU_STREAM_CAPTURE_STATUS_NONE
        {
            return Ok(None);
        }
        let Some(pool) = self.0.get_or_init(|| Pool::new(stream.context())) else { return Ok(None) };
        let mut address = 0;
        // SAFETY: the pool and the stream are live, and the pointer is to a live integer.
        let code = unsafe { (pool.allocate)(&mut address, bytes, pool.handle, stream.cu_stream()) };
        code.result().map_err(failed("allocating scratch memory"))?;
        Ok(Some(Allocation { buffer: Buffer::workspace(address, bytes), pool, stream }))
    }
}

struct Pool {
    handle: Handle,
    allocate: Allocate,
    free: Free,
    destroy: Destroy,
    context: Arc<CudaContext>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Pool {}
// SAFETY: as above, and the driver locks the pool.
unsafe impl Sync for Pool {}

impl Pool {
    fn new(context: &Arc<CudaContext>) -> Option<Self> {
        let (library, mut handle) = (driver_library().ok()?, ptr::null_mut());
        let device = context.ordinal().try_into().ok()?;
        let properties = Properties {
            allocation_type: PINNED,
            handle_types: 0,
            location_type: ON_DEVICE,
            device,
            rest: [0; 9],
        };
        // SAFETY: each type is the documented prototype, the library is never unloaded, and the pointers are to
        // live values.
        unsafe {
            let create = *library.get::<Create>("cuMemPoolCreate").ok()?;
            let set_attribute = *library.get::<SetAttribute>("cuMemPoolSetAttribute").ok()?;
            let allocate = *library.get("cuMemAllocFromPoolAsync").ok()?;
            let free = *library.get("cuMemFreeAsync").ok()?;
            let destroy = *library.get("cuMemPoolDestroy").ok()?;
            create(&mut handle, &properties).result().ok()?;
            let pool = Self { handle, allocate, free, destroy, context: context.clone() };
            set_attribute(handle, RELEASE_THRESHOLD, &KEPT_BYTES).result().ok().map(|()| pool)
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.context.record_err(self.context.bind_to_thread());
        // SAFETY: the pool is live. The driver keeps its memory until the frees that are queued have run.
        self.context.record_err(unsafe { (self.destroy)(self.handle) }.result());
    }
}

/// Memory of the pool, which goes back to it in the stream's order.
pub(super) struct Allocation<'a> {
    pub buffer: Buffer,
    pool: &'a Pool,
    stream: &'a CudaStream,
}

impl Drop for Allocation<'_> {
    fn drop(&mut self) {
        // SAFETY: the memory was allocated on this stream, and all work that uses it is queued there.
        let code = unsafe { (self.pool.free)(self.buffer.address(), self.stream.cu_stream()) };
        self.stream.context().record_err(code.result());
    }
}
