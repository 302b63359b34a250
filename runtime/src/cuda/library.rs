//! Finding the driver library. cudarc panics when it, or one of its symbols, is missing.

use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use libloading::Library;

use super::driver::failed;
use crate::error::{Error, Result};

/// In cudarc's order, so that both find the same library.
const NAMES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

/// What opening a context, binding, launching and reporting an error call.
const SYMBOLS: &[&str] = &[
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDevicePrimaryCtxRelease_v2",
    "cuDevicePrimaryCtxRetain",
    "cuFuncGetAttribute",
    "cuFuncSetAttribute",
    "cuGetErrorString",
    "cuInit",
    "cuLaunchKernel",
    "cuMemcpyHtoDAsync_v2",
    "cuMemsetD8Async",
    "cuModuleGetFunction",
    "cuModuleGetGlobal_v2",
    "cuModuleLoadDataEx",
    "cuModuleUnload",
    "cuStreamIsCapturing",
];

/// The driver, if it has all that this crate needs.
pub fn driver_library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    // SAFETY: loading the NVIDIA driver has no preconditions, and it is never unloaded once in use.
    let library = NAMES.iter().find_map(|name| unsafe { Library::new(*name) }.ok());
    let library =
        library.ok_or_else(|| Error::NoDriver { cause: format!("{} was not found", NAMES.join(" or ")) })?;
    // SAFETY: the symbols are only looked for, not used.
    if let Some(name) = SYMBOLS.iter().find(|name| unsafe { library.get::<*const ()>(**name) }.is_err()) {
        return Err(Error::NoDriver { cause: format!("it lacks {name}") });
    }
    Ok(LIBRARY.get_or_init(|| library))
}

/// The primary context of a GPU, like `CudaContext::new`, but an error and no panic on a machine
/// without the driver.
pub fn context(ordinal: usize) -> Result<Arc<CudaContext>> {
    driver_library()?;
    Ok(CudaContext::new(ordinal).map_err(failed("opening the GPU"))?)
}
