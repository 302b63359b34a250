//! The driver's functions that the runtime has no use for.

use std::ffi::c_void;

use kernelpack::cuda::{Context, driver_library, failure};

use crate::status::{Result, Status};

/// `CU_POINTER_ATTRIBUTE_MEMORY_TYPE`.
const MEMORY_TYPE: u32 = 2;
/// `CUDA_ERROR_INVALID_VALUE`.
const INVALID_VALUE: u32 = 1;

/// Looks a function up by its name, and gives the `CUresult` of a call. The arguments must have its very types.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        let function = driver_library()?.get::<unsafe extern "C" fn($(call!(@inferred $argument)),*) -> u32>(stringify!($name));
        let function = function.map_err(|_| {
            Status::NOT_INITIALIZED.because(concat!("the NVIDIA driver lacks ", stringify!($name), "; it needs CUDA 12"))
        })?;
        (stringify!($name), function($($argument),*))
    }};
    (@inferred $argument:expr) => { _ };
}

fn check((call, code): (&'static str, u32)) -> Result {
    if code == 0 { Ok(()) } else { Err(failure(call, code).into()) }
}

/// A number that no other context has, or will have. A handle may be used again once its context is destroyed.
pub fn context_id(context: &Context) -> Result<u64> {
    let mut id = 0_u64;
    // SAFETY: the context is live, and the driver only writes the number.
    check(unsafe { call!(cuCtxGetId(context.as_raw(), &raw mut id)) })?;
    Ok(id)
}

/// Whether an address is in ordinary host memory, which the driver has neither allocated nor registered.
pub fn is_pageable(address: u64) -> Result<bool> {
    let mut kind = 0_u32;
    // SAFETY: the driver does not follow the address, and this attribute has 32 bits.
    match unsafe { call!(cuPointerGetAttribute(&raw mut kind, MEMORY_TYPE, address)) } {
        (_, INVALID_VALUE) => Ok(true),
        outcome => check(outcome).map(|()| false),
    }
}

/// Copies bytes to the host once the stream's work has run, and waits for that.
///
/// # Safety
///
/// The stream is live, and of the current context. Both ranges are whole.
pub unsafe fn download(to: *mut c_void, from: u64, bytes: usize, stream: *mut c_void) -> Result {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        check(call!(cuMemcpyDtoHAsync_v2(to, from, bytes, stream)))?;
        check(call!(cuStreamSynchronize(stream)))
    }
}
