//! Finding a function by its name and a CUDA version, as NVIDIA's Python bindings do.

use std::ffi::{c_char, c_void};
use std::ptr;

use libloading::Library;

use super::{Out, call, give, module::text};
use crate::driver::Code;

/// Values of `CUdriverProcAddressQueryResult`.
const FOUND: u32 = 0;
const NOT_FOUND: u32 = 1;

/// Functions whose prototypes have changed since CUDA 11, the latest first: each with the version that brought it.
/// Any other is its `_v2` where there is one.
const REVISIONS: [(&str, u32, &str); 4] = [
    ("cuCtxCreate", 12050, "_v4"),
    ("cuCtxCreate", 11040, "_v3"),
    ("cuCtxGetDevice", 13000, "_v2"),
    ("cuCtxSynchronize", 13000, "_v2"),
];

/// The flags choose which default stream null stands for. Both run their work at once here.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    function: Out<*const c_void>,
    version: u32,
    _flags: u64,
    status: Out<u32>,
) -> Code {
    call("cuGetProcAddress", || {
        // SAFETY: the name is a C string. This library is open already under that of the driver, so no code runs.
        let (name, this) = unsafe { (text(name)?, Library::new("libcuda.so").map_err(|_| Code::UNKNOWN)?) };
        // SAFETY: any symbol is an address, and whoever called this keeps the library open.
        let find =
            |suffix| unsafe { this.get::<*const c_void>(format!("{name}{suffix}")) }.ok().map(|one| *one);
        let found = match REVISIONS.iter().find(|(known, since, _)| *known == name && version >= *since) {
            _ if !name.starts_with("cu") => None,
            Some((.., suffix)) => find(*suffix),
            None => find("_v2").or_else(|| find("")),
        };
        status.map(|status| status.write(if found.is_some() { FOUND } else { NOT_FOUND }));
        give(function, || Ok(found.unwrap_or(ptr::null())))
    })
}
