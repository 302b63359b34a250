//! Workspace for calls that bring none.
//!
//! A device's default pool gives its memory back at every synchronisation, and its settings are the application's.
//! So the workspace comes from a pool of our own, where the driver and the device have pools.

use std::sync::OnceLock;

use super::{
    Context, Stream,
    library::{Code, Handle, PoolProperties, SUCCESS},
};
use crate::{error::Result, launcher::Buffer, problem::Conv};

/// What the pool keeps across a synchronisation, at most: the largest workspace that is planned by default.
const KEPT_BYTES: u64 = Conv::DEFAULT_WORKSPACE_BYTES as u64;
/// `CU_MEM_ALLOCATION_TYPE_PINNED`, `CU_MEM_LOCATION_TYPE_DEVICE` and `CU_MEMPOOL_ATTR_RELEASE_THRESHOLD`.
const PINNED: u32 = 1;
const ON_DEVICE: u32 = 1;
const RELEASE_THRESHOLD: u32 = 4;

/// A pool that is made when it is first needed. It holds `None` where that fails.
#[derive(Default)]
pub(super) struct Scratch(OnceLock<Option<Pool>>);

impl Scratch {
    /// Workspace for what is queued on the stream until it is dropped.
    ///
    /// # Safety
    ///
    /// The context is current, and the same in every call. The stream is of it, and outlives the result.
    pub unsafe fn allocate<'a>(
        &self,
        context: &'a Context,
        stream: Stream,
        bytes: usize,
    ) -> Result<Allocation<'a>> {
        // A graph owns what is allocated in its capture, so that is no time to make a pool.
        // SAFETY: the caller's promise is passed on.
        let is_too_late = self.0.get().is_none() && unsafe { context.is_capturing(stream)? };
        let pool = if is_too_late { None } else { self.0.get_or_init(|| Pool::new(context)).as_ref() };
        let (api, mut address) = (context.api(), 0);
        let free_in_order = api.cuMemFreeAsync.filter(|_| pool.is_some() || context.has_memory_pools());
        // SAFETY: the pool and the stream are live.
        let code = unsafe {
            match (free_in_order, pool.zip(api.cuMemAllocFromPoolAsync), api.cuMemAllocAsync) {
                (Some(_), Some((pool, allocate)), _) => allocate(&mut address, bytes, pool.handle, stream.0),
                (Some(_), None, Some(allocate)) => allocate(&mut address, bytes, stream.0),
                _ => (api.cuMemAlloc_v2)(&mut address, bytes),
            }
        };
        api.check("allocating scratch memory", code)?;
        Ok(Allocation { buffer: Buffer::workspace(address, bytes), context, stream, free_in_order })
    }
}

struct Pool {
    handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Code,
    context: Context,
}

impl Pool {
    fn new(context: &Context) -> Option<Self> {
        let (api, mut handle, device) = (context.api(), Handle::default(), context.device());
        let (create, set_attribute, destroy) =
            (api.cuMemPoolCreate?, api.cuMemPoolSetAttribute?, api.cuMemPoolDestroy?);
        let properties = PoolProperties {
            allocation_type: PINNED,
            handle_types: 0,
            location_type: ON_DEVICE,
            device,
            rest: [0; 9],
        };
        // SAFETY: the driver checks the properties, and the threshold is a 64-bit number.
        unsafe {
            let pool = (create(&mut handle, &properties) == SUCCESS).then(|| Self {
                handle,
                destroy,
                context: context.clone(),
            })?;
            (set_attribute(handle, RELEASE_THRESHOLD, &KEPT_BYTES) == SUCCESS).then_some(pool)
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.context.defer(self.context.set_current());
        // SAFETY: the pool is live. The driver keeps its memory until the frees that are queued have run.
        self.context.defer(unsafe { (self.destroy)(self.handle) });
    }
}

/// Memory that is freed once the work on its stream has run.
pub(super) struct Allocation<'a> {
    pub buffer: Buffer,
    context: &'a Context,
    stream: Stream,
    /// Without this, the host must wait for the stream.
    free_in_order: Option<unsafe extern "C" fn(u64, Handle) -> Code>,
}

impl Drop for Allocation<'_> {
    fn drop(&mut self) {
        let (api, address, stream) = (self.context.api(), self.buffer.address(), self.stream.0);
        // SAFETY: the stream is live, and all work that uses the memory is queued there.
        unsafe {
            if let Some(free) = self.free_in_order {
                self.context.defer(free(address, stream));
            } else {
                self.context.defer((api.cuStreamSynchronize)(stream));
                self.context.defer((api.cuMemFree_v2)(address));
            }
        }
    }
}
