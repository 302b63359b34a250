//! Our own arrays.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::{device::Device, foreign::Foreign, memory::Memory, view::View};

/// An array on a GPU. `asarray` and `empty` make one, and operations return one unless they are given `out`.
#[pyclass(frozen, weakref, module = "kernelpack")]
#[derive(Clone)]
pub struct Array {
    pub view: Box<View>,
    pub storage: Arc<Storage>,
}

/// What views of one array share.
pub enum Storage {
    Own(Memory),
    /// Another library's array. Each use imports `object` again, to learn the stream that its library is on.
    Borrowed {
        object: Py<PyAny>,
        device: &'static Device,
        first_import: Box<Foreign>,
    },
}

impl Array {
    /// `view` starts where the memory does, and lies within it.
    pub fn new(memory: Memory, mut view: Box<View>) -> Self {
        view.address = memory.address;
        Self { view, storage: Arc::new(Storage::Own(memory)) }
    }

    pub fn gpu(&self) -> &'static Device {
        match &*self.storage {
            Storage::Own(Memory { device, .. }) | Storage::Borrowed { device, .. } => device,
        }
    }

    pub fn is_read_only(&self) -> bool {
        matches!(&*self.storage, Storage::Borrowed { first_import, .. } if first_import.is_read_only)
    }
}
