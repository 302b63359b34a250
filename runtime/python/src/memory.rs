//! The device memory of our own arrays.
//!
//! Python drops an array at any time: during someone's graph capture, or after the stream that it was used on has
//! been destroyed. So dropping calls no driver. The memory waits in a cache for the next array on the same stream.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{
            AtomicUsize,
            Ordering::{Acquire, Release},
        },
    },
};

use pyo3::prelude::*;

use crate::{
    device::{Device, MOST_DEVICES, Queue},
    driver::{self, Event, Stream},
    error::Result,
};

/// A cache that holds more than this, and has nothing for a request, is emptied.
const MOST_CACHED_BYTES: usize = 1 << 30;

/// By the stream of their last use, and their bytes.
type Cache = BTreeMap<(Stream, usize), Vec<(u64, Option<Event>)>>;

static CACHES: [Mutex<Cache>; MOST_DEVICES] = [const { Mutex::new(Cache::new()) }; MOST_DEVICES];

/// For data that no panic leaves half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Memory {
    pub device: &'static Device,
    pub address: u64,
    bytes: usize,
    /// The handle of the stream that it was last used on. That may no longer exist, unless it is the default one.
    last_stream: AtomicUsize,
    /// The end of that use, on any stream but the default one.
    last_event: Mutex<Option<Event>>,
    /// It was allocated during a capture. Nothing tells us when that graph has run for the last time.
    is_kept_for_ever: bool,
}

impl Memory {
    pub fn allocate(queue: &Queue, bytes: usize) -> Result<Self> {
        if queue.is_capturing {
            return Ok(queue.device.context.outside_capture(|| Self::new(queue, bytes))??);
        }
        if let Some(memory) = Self::cached(queue.device, queue.stream, bytes) {
            return Ok(memory);
        }
        let cached = |cache: &Cache| cache.iter().map(|((_, bytes), all)| bytes * all.len()).sum::<usize>();
        if cached(&lock(&CACHES[queue.device.ordinal])) > MOST_CACHED_BYTES {
            release(queue)?;
        }
        match Self::new(queue, bytes) {
            Err(error) if driver::is_out_of_memory(&error) => release(queue)?,
            result => return Ok(result?),
        }
        Ok(Self::new(queue, bytes)?)
    }

    /// It calls no driver.
    pub fn cached(device: &'static Device, stream: Stream, bytes: usize) -> Option<Self> {
        let bytes = size_class(bytes);
        let (address, event) = lock(&CACHES[device.ordinal]).get_mut(&(stream, bytes))?.pop()?;
        let (last_stream, last_event) = (stream.handle().into(), event.into());
        Some(Self { device, address, bytes, last_stream, last_event, is_kept_for_ever: false })
    }

    fn new(&Queue { device, stream, is_capturing, .. }: &Queue, bytes: usize) -> kernelpack::Result<Self> {
        let (mut address, bytes) = (0, size_class(bytes));
        // SAFETY: it only writes its result.
        unsafe { driver::cuMemAlloc_v2(&mut address, bytes)? };
        let (last_stream, last_event) = (stream.handle().into(), None.into());
        Ok(Self { device, address, bytes, last_stream, last_event, is_kept_for_ever: is_capturing })
    }

    fn last_stream(&self) -> Stream {
        Stream::from_handle(self.last_stream.load(Acquire))
    }

    /// Puts the queue's next work behind the memory's last use. A graph cannot wait for work outside it.
    #[inline]
    pub fn before_use(&self, queue: &Queue) -> Result<()> {
        match self.last_stream() {
            last if queue.is_capturing || queue.stream.continues(last) => Ok(()),
            // SAFETY: the default stream is always live.
            Stream::DEFAULT => unsafe { queue.follow(Stream::DEFAULT) },
            // SAFETY: a queue's stream is live.
            _ => Ok(lock(&self.last_event)
                .iter()
                .try_for_each(|event| unsafe { event.hold_back(queue.stream) })?),
        }
    }

    /// Notes that the queue's work so far is the last to use the memory.
    #[inline]
    pub fn after_use(&self, queue: &Queue) -> Result<()> {
        if queue.is_capturing {
            return Ok(());
        }
        if queue.stream != Stream::DEFAULT {
            let mut place = lock(&self.last_event);
            let event = place.take().map_or_else(Event::new, Ok)?;
            // SAFETY: a queue's stream is live.
            unsafe { place.insert(event).record(queue.stream)? };
        }
        self.last_stream.store(queue.stream.handle(), Release);
        Ok(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let event = self.last_event.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        if self.is_kept_for_ever {
            mem::forget(event);
        } else {
            let mut cache = lock(&CACHES[self.device.ordinal]);
            cache.entry((self.last_stream(), self.bytes)).or_default().push((self.address, event));
        }
    }
}

/// Rounds up by an eighth at most, so that arrays of similar sizes can share memory.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(256))
}

/// Gives the cache of the queue's device back to the driver.
fn release(queue: &Queue) -> Result<()> {
    let cache = mem::take(&mut *lock(&CACHES[queue.device.ordinal]));
    // SAFETY: no array has this memory, and after the wait no kernel has it either.
    unsafe {
        driver::cuCtxSynchronize()?;
        Ok(cache.into_values().flatten().try_for_each(|(address, _)| driver::cuMemFree_v2(address))?)
    }
}

/// Waits for the GPUs, and gives the memory of dropped arrays back to the driver.
#[pyfunction]
pub fn empty_cache(py: Python) -> Result<()> {
    Device::all_open().try_for_each(|device| device.enter_default(py, release))
}
