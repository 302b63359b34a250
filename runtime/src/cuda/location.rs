//! Asking the driver where an address is.

use super::library::INVALID_VALUE;
use crate::error::{Error, Result};

/// Values of `CUpointer_attribute`. Both have 32 bits.
const MEMORY_TYPE: u32 = 2;
const DEVICE_ORDINAL: u32 = 9;
/// `CU_MEMORYTYPE_HOST`.
const HOST: i32 = 1;

driver_functions! {
    fn cuPointerGetAttribute(value: &mut i32, attribute: u32, address: u64);
}

/// Which memory holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// None that the driver has allocated or registered. If any, it is the host's ordinary memory.
    Pageable,
    /// The host's, where kernels can reach it.
    Pinned,
    /// That of this `CUdevice`.
    Device(i32),
}

impl Location {
    /// The driver must have been started.
    pub fn of(address: u64) -> Result<Self> {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the driver does not follow the address, and only writes the value.
            match unsafe { cuPointerGetAttribute(&mut value, which, address) } {
                Err(Error::Driver(error)) if error.code == INVALID_VALUE => Ok(None),
                outcome => outcome.map(|()| Some(value)),
            }
        };
        Ok(match attribute(MEMORY_TYPE)? {
            None => Self::Pageable,
            Some(HOST) => Self::Pinned,
            Some(_) => attribute(DEVICE_ORDINAL)?.map_or(Self::Pageable, Self::Device),
        })
    }
}
