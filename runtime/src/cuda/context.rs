//! A context, its streams, and the properties of its GPU.

use std::{
    ffi::c_void,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use super::library::{Api, Code, Handle, SUCCESS};
use crate::{
    error::{DriverError, Result},
    gpu::{Capability, Gpu},
};

/// Values of `CUdevice_attribute`.
const MAX_SHARED_MEMORY_PER_BLOCK: u32 = 8;
const MULTIPROCESSOR_COUNT: u32 = 16;
const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const COMPUTE_CAPABILITY_MINOR: u32 = 76;
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
const MEMORY_POOLS_SUPPORTED: u32 = 115;
/// `CU_STREAM_CAPTURE_STATUS_NONE`.
const NOT_CAPTURING: u32 = 0;

/// A `CUstream`, which it does not own. The default is the null stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub(super) Handle);

impl Stream {
    /// The stream with this handle. Whatever queues work on it is `unsafe`, and needs it to be live.
    pub const fn from_raw(handle: *mut c_void) -> Self {
        Self(Handle(handle))
    }
}

/// The driver in one context. Clones share it, and keep it alive.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    api: &'static Api,
    handle: Handle,
    device: i32,
    gpu: Gpu,
    /// The failure of a call in a destructor, until it has been reported.
    deferred: AtomicU32,
    /// Only ever dropped, so no panic can leave it in a state that anyone sees.
    _owner: AssertUnwindSafe<Box<dyn Send + Sync>>,
}

/// One count of a device's primary context.
struct Retained(&'static Api, i32);

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: the context was retained once for this value, and all that was made in it has been dropped.
        unsafe { (self.0.cuDevicePrimaryCtxRelease_v2)(self.1) };
    }
}

/// Makes a context current again when it is dropped.
#[must_use]
pub struct Restore<'a> {
    context: &'a Context,
    earlier: Option<Handle>,
}

impl Drop for Restore<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(earlier) = self.earlier {
            // SAFETY: it is null, or was this thread's current context a moment ago.
            self.context.defer(unsafe { (self.context.api().cuCtxSetCurrent)(earlier) });
        }
    }
}

impl Context {
    /// The context that is current on this thread, if there is one.
    ///
    /// # Safety
    ///
    /// Its owner keeps it alive for as long as the result, and all that is made in it.
    pub unsafe fn current() -> Result<Option<Self>> {
        const CALL: &str = "finding the current context";
        let (api, mut device, mut handle) = (Api::get()?, 0, Handle::default());
        // SAFETY: these only write their results, and the caller vouches for the context's life.
        unsafe {
            api.check(CALL, (api.cuInit)(0))?;
            api.check(CALL, (api.cuCtxGetCurrent)(&mut handle))?;
            if handle == Handle::default() {
                return Ok(None);
            }
            api.check(CALL, (api.cuCtxGetDevice)(&mut device))?;
            Self::from_raw(handle.0, device, ()).map(Some)
        }
    }

    /// The primary context of a GPU, which is the one that CUDA's runtime and the frameworks on it use.
    pub fn primary(ordinal: usize) -> Result<Self> {
        const CALL: &str = "opening the GPU";
        let (api, mut device, mut handle) = (Api::get()?, 0, Handle::default());
        // SAFETY: the driver checks the numbers, and the context lives until `Retained` releases it.
        unsafe {
            api.check(CALL, (api.cuInit)(0))?;
            api.check(CALL, (api.cuDeviceGet)(&mut device, ordinal.try_into().unwrap_or(i32::MAX)))?;
            api.check(CALL, (api.cuDevicePrimaryCtxRetain)(&mut handle, device))?;
            Self::from_raw(handle.0, device, Retained(api, device))
        }
    }

    /// A `CUcontext` of someone else's, on a `CUdevice`. `owner` is dropped after all that was made in the context.
    ///
    /// # Safety
    ///
    /// The context is on that device, and lives at least as long as `owner`.
    pub unsafe fn from_raw(
        handle: *mut c_void,
        device: i32,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let (api, gpu, handle) = (Api::get()?, properties(device)?, Handle(handle));
        Ok(Self(Arc::new(Inner {
            api,
            handle,
            device,
            gpu,
            deferred: SUCCESS.into(),
            _owner: AssertUnwindSafe(Box::new(owner)),
        })))
    }

    /// The `CUcontext`.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.handle.0
    }

    /// The properties of its GPU.
    pub fn gpu(&self) -> Gpu {
        self.0.gpu
    }

    /// Makes the context this thread's, as a launch needs it to be. It also reports a failure to free something.
    pub fn make_current(&self) -> Result<(), DriverError> {
        if self.0.deferred.load(Relaxed) != SUCCESS {
            self.api().check("freeing memory or a module", self.0.deferred.swap(SUCCESS, Relaxed))?;
        }
        self.api().check("cuCtxSetCurrent", self.set_current())
    }

    /// For a call from a program that may have another context current, and expects to keep it. On a thread
    /// that has none, one of the first GPU stays current, which is the GPU that CUDA's runtime takes there too.
    #[inline]
    pub fn restore_after(&self) -> Restore<'_> {
        let mut current = Handle::default();
        // SAFETY: it only writes its result. If it fails, so does the call that follows.
        unsafe { (self.api().cuCtxGetCurrent)(&mut current) };
        let is_another = current != self.0.handle && (current != Handle::default() || self.0.device != 0);
        Restore { context: self, earlier: is_another.then_some(current) }
    }

    /// Whether what is queued on a stream goes into a graph.
    ///
    /// # Safety
    ///
    /// The stream is live, and of this context, which is current.
    pub unsafe fn is_capturing(&self, stream: Stream) -> Result<bool, DriverError> {
        let (api, mut status) = (self.api(), NOT_CAPTURING);
        // SAFETY: the caller vouches for the stream.
        api.check("cuStreamIsCapturing", unsafe { (api.cuStreamIsCapturing)(stream.0, &mut status) })?;
        Ok(status != NOT_CAPTURING)
    }

    pub(super) fn api(&self) -> &'static Api {
        self.0.api
    }

    /// The `CUdevice`.
    pub fn device(&self) -> i32 {
        self.0.device
    }

    pub(super) fn has_memory_pools(&self) -> bool {
        attribute(self.api(), self.0.device, MEMORY_POOLS_SUPPORTED).is_ok_and(|value| value != 0)
    }

    /// As `make_current`, for a destructor.
    pub(super) fn set_current(&self) -> Code {
        let (api, mut current) = (self.api(), Handle::default());
        // SAFETY: the context is live while its owner is.
        unsafe {
            match (api.cuCtxGetCurrent)(&mut current) {
                SUCCESS if current != self.0.handle => (api.cuCtxSetCurrent)(self.0.handle),
                code => code,
            }
        }
    }

    /// Keeps a destructor's failure for the next launch to report.
    pub(super) fn defer(&self, code: Code) {
        if code != SUCCESS {
            self.0.deferred.store(code, Relaxed);
        }
    }
}

/// The properties of a `CUdevice`, which take no context on it.
pub fn properties(device: i32) -> Result<Gpu> {
    let api = Api::get()?;
    let get = |which| attribute(api, device, which);
    let capability =
        Capability::new(get(COMPUTE_CAPABILITY_MAJOR)? as u8, get(COMPUTE_CAPABILITY_MINOR)? as u8);
    let multiprocessors = get(MULTIPROCESSOR_COUNT)?;
    // GPUs before Volta have nothing to opt in to.
    let shared_bytes = get(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(get(MAX_SHARED_MEMORY_PER_BLOCK)?);
    Ok(Gpu::new(capability, multiprocessors, shared_bytes))
}

fn attribute(api: &Api, device: i32, which: u32) -> Result<u32, DriverError> {
    let mut value = 0;
    // SAFETY: a device is only a number, which the driver checks.
    api.check("cuDeviceGetAttribute", unsafe { (api.cuDeviceGetAttribute)(&mut value, which, device) })?;
    Ok(value.cast_unsigned())
}
