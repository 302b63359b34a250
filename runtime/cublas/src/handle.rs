//! What a `cublasHandle_t` points to.

use std::{
    ffi::c_void,
    sync::{Mutex, MutexGuard, PoisonError},
};

use kernelpack::cuda::{Kernels, Stream, Workspace};

use crate::{
    binding,
    status::{Result, Status},
    types::MathMode,
};

/// Threads may share one, as they may in cuBLAS.
pub struct Handle {
    kernels: &'static Kernels,
    settings: Mutex<Settings>,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub stream: *mut c_void,
    pub workspace: Workspace,
    /// Whether alpha, beta and scalar results are in device memory.
    pub has_device_scalars: bool,
    pub math: MathMode,
    /// These two are only kept: no kernel adds floats atomically, or leaves multiprocessors free.
    pub allows_atomics: bool,
    pub multiprocessor_target: i32,
}

/// All that one call needs of its handle.
pub struct Queue {
    pub kernels: &'static Kernels,
    pub settings: Settings,
}

impl Handle {
    /// One for the thread's context.
    pub fn new() -> Result<Self> {
        let settings = Settings {
            stream: std::ptr::null_mut(),
            workspace: Workspace::Allocated,
            has_device_scalars: false,
            math: MathMode::default(),
            allows_atomics: false,
            multiprocessor_target: 0,
        };
        Ok(Self { kernels: binding::current()?, settings: settings.into() })
    }

    /// A program's argument, which may be null.
    pub fn given(handle: Option<&Self>) -> Result<&Self> {
        handle.ok_or_else(|| Status::NOT_INITIALIZED.because("the handle is a null pointer"))
    }

    pub fn multiprocessors(&self) -> u32 {
        self.kernels.context().gpu().multiprocessors
    }

    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `work` queue launches in the handle's context. The thread keeps any other that it has.
    #[inline]
    pub fn queue(handle: Option<&Self>, work: impl FnOnce(&Queue) -> Result) -> Result {
        let handle = Self::given(handle)?;
        let queue = Queue { kernels: handle.kernels, settings: *handle.settings() };
        let _restore = handle.kernels.context().restore_after();
        work(&queue)
    }
}

impl Queue {
    pub fn stream(&self) -> Stream {
        Stream::from_raw(self.settings.stream)
    }
}
