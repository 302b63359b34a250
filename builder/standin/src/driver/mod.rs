//! The driver's state: GPUs, and the contexts on them.

mod capture;
mod clock;
mod context;
mod cubin;
mod gpu;
mod pool;
mod status;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use capture::{HostBuffer, Work, exchange_thread_mode};
pub use context::{Context, Event, Function, Handle, Object, Stream};
pub use gpu::Gpu;
pub use pool::Pools;
pub use status::{Answer, Code, Refusal};

use crate::Settings;
use crate::protocol::{GPUS_VARIABLE, SETTINGS_VARIABLE};

const DEFAULT_GPU: &str = "a100";

/// Locks are taken in this order: a context or a primary context's count, the driver, a GPU's state.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Driver {
    pub gpus: Vec<Arc<Gpu>>,
    pub is_initialised: bool,
    contexts: BTreeMap<Handle, (Arc<Gpu>, Arc<Mutex<Context>>)>,
    contexts_made: u32,
}

pub fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: Mutex<Driver> = Mutex::new(Driver {
        gpus: Vec::new(),
        is_initialised: false,
        contexts: BTreeMap::new(),
        contexts_made: 0,
    });
    lock(&DRIVER)
}

impl Driver {
    /// Adds a GPU with the settings in the environment, and returns its ordinal.
    pub fn add_gpu(&mut self, name: &str, is_shared: bool) -> Result<usize, String> {
        let settings = match std::env::var(SETTINGS_VARIABLE) {
            Ok(json) => {
                serde_json::from_str(&json).map_err(|error| format!("{SETTINGS_VARIABLE}: {error}"))?
            }
            Err(_) => Settings::default(),
        };
        self.gpus.push(Arc::new(Gpu::new(self.gpus.len(), name, is_shared, settings)?));
        Ok(self.gpus.len() - 1)
    }

    /// The environment chooses the GPUs, unless a test has added its own.
    pub fn discover_gpus(&mut self) -> Answer {
        if self.gpus.is_empty() {
            let names = std::env::var(GPUS_VARIABLE).unwrap_or_else(|_| DEFAULT_GPU.into());
            let mut names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
            if let Err(cause) = names.try_for_each(|name| self.add_gpu(name, true).map(drop)) {
                self.gpus.clear();
                return Err(
                    Code::NO_DEVICE.because(format!("cannot play the GPUs of {GPUS_VARIABLE}: {cause}"))
                );
            }
        }
        if self.gpus.is_empty() { Err(Code::NO_DEVICE.into()) } else { Ok(()) }
    }

    pub fn require_initialised(&self) -> Answer {
        if self.is_initialised { Ok(()) } else { Err(Code::NOT_INITIALIZED.into()) }
    }

    pub fn gpu(&self, ordinal: i32) -> Answer<Arc<Gpu>> {
        self.require_initialised()?;
        usize::try_from(ordinal)
            .ok()
            .and_then(|index| self.gpus.get(index))
            .cloned()
            .ok_or(Code::INVALID_DEVICE.into())
    }

    pub fn new_context(&mut self, gpu: &Arc<Gpu>) -> Handle {
        self.contexts_made += 1;
        let handle = Handle::of_context(self.contexts_made);
        let context = Context::new(handle, gpu.clone(), self.contexts_made as u8);
        self.contexts.insert(handle, (gpu.clone(), Arc::new(Mutex::new(context))));
        handle
    }

    pub fn destroy_context(&mut self, handle: Handle) -> Answer {
        self.contexts.remove(&handle).map(drop).ok_or(Code::INVALID_CONTEXT.into())
    }

    pub fn all_contexts(&self) -> Answer<Vec<Arc<Mutex<Context>>>> {
        self.require_initialised()
            .map(|()| self.contexts.values().map(|(_, context)| context.clone()).collect())
    }

    pub fn context(&self, handle: Handle) -> Answer<(Arc<Gpu>, Arc<Mutex<Context>>)> {
        self.require_initialised()?;
        self.contexts.get(&handle).cloned().ok_or(Code::INVALID_CONTEXT.into())
    }
}
