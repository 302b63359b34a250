//! Asking the driver where memory is, for `check_pointers`.

use std::ffi::c_void;

use kernelpack::cuda::{Context, driver_library, failure};

use crate::status::{Failure, KP_ERROR_NO_DRIVER, Result};

const GET_ATTRIBUTE: &str = "cuPointerGetAttribute";
/// Values of `CUpointer_attribute`. Both have 32 bits.
const MEMORY_TYPE: u32 = 2;
const DEVICE_ORDINAL: u32 = 9;
/// `CU_MEMORYTYPE_HOST`.
const HOST: i32 = 1;
/// `CUDA_ERROR_INVALID_VALUE`, which an address gets if the driver has neither allocated nor registered it.
const UNKNOWN_ADDRESS: u32 = 1;

/// Where an address is.
enum Location {
    Pageable,
    Pinned,
    Device(i32),
}

/// Tells whether a kernel, or the host, can follow a pointer.
pub(crate) struct PointerCheck(unsafe extern "C" fn(&mut i32, u32, u64) -> u32);

impl PointerCheck {
    pub fn new() -> Result<Self> {
        // SAFETY: the type is the documented prototype, and the driver is never unloaded.
        let found = unsafe { driver_library()?.get(GET_ATTRIBUTE) }.map(|function| Self(*function));
        found.map_err(|_| Failure::new(KP_ERROR_NO_DRIVER, format_args!("the driver lacks {GET_ATTRIBUTE}")))
    }

    /// Why a kernel in the context cannot follow it, if so.
    pub fn against_device(&self, pointer: *const c_void, context: &Context) -> Result<Option<String>> {
        let bound = context.device();
        Ok(match self.locate(pointer)? {
            Location::Pageable => Some("is in pageable host memory, or was freed".into()),
            Location::Device(gpu) if gpu != bound => Some(format!("is on GPU {gpu}, not on GPU {bound}")),
            Location::Pinned | Location::Device(_) => None,
        })
    }

    /// Why the host cannot follow it, if so.
    pub fn against_host(&self, pointer: *const c_void) -> Result<Option<String>> {
        Ok(match self.locate(pointer)? {
            Location::Device(gpu) => Some(format!("is on GPU {gpu}, but a scalar is read by the host")),
            Location::Pageable | Location::Pinned => None,
        })
    }

    fn locate(&self, pointer: *const c_void) -> Result<Location> {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the driver does not follow the address, and only writes the value.
            match unsafe { (self.0)(&mut value, which, pointer as u64) } {
                0 => Ok(Some(value)),
                UNKNOWN_ADDRESS => Ok(None),
                code => Err(failure(GET_ATTRIBUTE, code)),
            }
        };
        Ok(match attribute(MEMORY_TYPE)? {
            None => Location::Pageable,
            Some(HOST) => Location::Pinned,
            Some(_) => attribute(DEVICE_ORDINAL)?.map_or(Location::Pageable, Location::Device),
        })
    }
}
