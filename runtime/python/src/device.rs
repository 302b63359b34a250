//! A GPU's primary context, which is the one that PyTorch, CuPy and JAX use, and the streams in it.

use std::{ffi::CStr, sync::OnceLock};

use kernelpack::cuda::Context;
use pyo3::prelude::*;

use crate::{
    driver::{self, Event, Stream},
    error::{Result, raise},
};

pub const MOST_DEVICES: usize = 64;

static DEVICES: [OnceLock<Device>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];

/// It stays open until the process ends.
pub struct Device {
    pub ordinal: usize,
    pub context: Context,
}

impl Device {
    pub fn open(py: Python, ordinal: usize) -> Result<&'static Self> {
        if let Some(device) = DEVICES.get(ordinal).and_then(OnceLock::get) {
            return Ok(device);
        }
        py.detach(|| {
            let mut count = 0;
            // SAFETY: these only write their results.
            unsafe { driver::cuInit(0).and_then(|()| driver::cuDeviceGetCount(&mut count))? };
            let Some(place) = DEVICES.get(ordinal).filter(|_| ordinal < count as usize) else {
                raise!(PyValueError, "there is no GPU {ordinal}: the driver has {count}");
            };
            let context = Context::primary(ordinal)?;
            Ok(place.get_or_init(|| Self { ordinal, context }))
        })
    }

    pub fn all_open() -> impl Iterator<Item = &'static Self> {
        DEVICES.iter().filter_map(OnceLock::get)
    }

    /// Does some work on a stream without the GIL, and leaves the caller's context current.
    ///
    /// # Safety
    ///
    /// The stream is of this device's context, and lives until the work returns.
    pub unsafe fn enter<T: Send>(
        &'static self,
        py: Python,
        stream: Stream,
        work: impl FnOnce(&Queue) -> Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| {
            let _restore = self.context.restore_after();
            self.context.make_current()?;
            // SAFETY: the context is current, and the caller vouches for the stream.
            let is_capturing =
                stream != Stream::DEFAULT && unsafe { self.context.is_capturing(stream.into())? };
            work(&Queue { device: self, stream, is_capturing })
        })
    }

    /// As `enter`, on the default stream.
    pub fn enter_default<T: Send>(
        &'static self,
        py: Python,
        work: impl FnOnce(&Queue) -> Result<T> + Send,
    ) -> Result<T> {
        // SAFETY: every context has that stream.
        unsafe { self.enter(py, Stream::DEFAULT, work) }
    }
}

/// A live stream, whose context is current.
#[non_exhaustive]
pub struct Queue {
    pub device: &'static Device,
    pub stream: Stream,
    pub is_capturing: bool,
}

impl Queue {
    /// Holds this stream's later work back until another's has run.
    ///
    /// # Safety
    ///
    /// The other stream is live, and of the same context.
    pub unsafe fn follow(&self, other: Stream) -> Result<()> {
        // SAFETY: both streams are live.
        unsafe { order(other, self.stream) }
    }

    /// The reverse of `follow`.
    ///
    /// # Safety
    ///
    /// As for `follow`.
    pub unsafe fn lead(&self, other: Stream) -> Result<()> {
        // SAFETY: both streams are live.
        unsafe { order(self.stream, other) }
    }
}

/// # Safety
///
/// Both streams are live, and of the current context.
unsafe fn order(first: Stream, second: Stream) -> Result<()> {
    let event = Event::new()?;
    // SAFETY: the caller's promise is passed on.
    Ok(unsafe { event.record(first).and_then(|()| event.hold_back(second)) }?)
}

/// Waits for all the work that is queued on a GPU.
#[pyfunction]
#[pyo3(signature = (device = 0))]
pub fn synchronize(py: Python, device: usize) -> Result<()> {
    // SAFETY: a context is current.
    Device::open(py, device)?.enter_default(py, |_| Ok(unsafe { driver::cuCtxSynchronize() }?))
}

/// The driver's name for a GPU. Those of the stand-in driver say "emulated".
#[pyfunction]
#[pyo3(signature = (device = 0))]
pub fn device_name(py: Python, device: usize) -> Result<String> {
    let (device, mut name) = (Device::open(py, device)?.context.device(), [0; 256]);
    // SAFETY: there is room for so many bytes.
    unsafe { driver::cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device)? };
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}
