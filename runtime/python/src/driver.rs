//! The driver's functions for memory and events, which the runtime has no use for.

use std::ptr;

use kernelpack::{
    Error, Result,
    cuda::{self, Location},
};

const OUT_OF_MEMORY: u32 = 2;

/// A `CUstream`, which it does not own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Stream(usize);

impl Stream {
    /// The legacy default stream. It is never destroyed, and cannot be captured.
    pub const DEFAULT: Self = Self(0);
    /// The one handle that names another stream on each thread.
    pub const PER_THREAD: Self = Self(2);

    /// The default stream has two handles, which become one.
    pub fn from_handle(handle: usize) -> Self {
        if handle == 1 { Self::DEFAULT } else { Self(handle) }
    }

    pub fn handle(self) -> usize {
        self.0
    }

    /// Whether work that some thread has queued on `earlier` is sure to be in front of what this one queues.
    pub fn continues(self, earlier: Self) -> bool {
        self == earlier && self != Self::PER_THREAD
    }
}

impl From<Stream> for cuda::Stream {
    fn from(stream: Stream) -> Self {
        Self::from_raw(ptr::without_provenance_mut(stream.0))
    }
}

kernelpack::driver_functions! {
    fn cuCtxSynchronize();
    fn cuDeviceGetCount(count: &mut i32);
    fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32);
    fn cuEventCreate(event: &mut usize, flags: u32);
    fn cuEventDestroy_v2(event: usize);
    fn cuEventRecord(event: usize, stream: Stream);
    fn cuInit(flags: u32);
    fn cuMemAlloc_v2(address: &mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: usize, stream: Stream);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Stream);
    fn cuStreamSynchronize(stream: Stream);
    fn cuStreamWaitEvent(stream: Stream, event: usize, flags: u32);
}

pub fn is_out_of_memory(error: &Error) -> bool {
    matches!(error, Error::Driver(error) if error.code == OUT_OF_MEMORY)
}

/// The GPU whose memory holds an address, if any does.
pub fn device_of(address: u64) -> Result<Option<usize>> {
    // SAFETY: it may be called at any time.
    unsafe { cuInit(0)? };
    Ok(match Location::of(address)? {
        Location::Device(ordinal) => ordinal.try_into().ok(),
        Location::Pageable | Location::Pinned => None,
    })
}

/// A place in a stream, in the context that was current when it was made.
pub struct Event(usize);

impl Event {
    pub fn new() -> Result<Self> {
        const DISABLE_TIMING: u32 = 2;
        let mut handle = 0;
        // SAFETY: it only writes its result.
        unsafe { cuEventCreate(&mut handle, DISABLE_TIMING) }.map(|()| Self(handle))
    }

    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        unsafe { cuEventRecord(self.0, stream) }
    }

    /// Holds a stream's later work back until the place is reached.
    ///
    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn hold_back(&self, stream: Stream) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        unsafe { cuStreamWaitEvent(stream, self.0, 0) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live, and the driver keeps it for the waits that are queued. It fails only in a
        // ruined context, which the next call reports.
        _ = unsafe { cuEventDestroy_v2(self.0) };
    }
}
