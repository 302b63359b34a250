//! Which cuBLAS this is, and the texts of its statuses.

use std::{
    ffi::{CStr, c_char, c_void},
    mem::MaybeUninit,
};

use super::{Out, give};
use crate::status::Status;

/// The major version, the minor version and the patch level: those of the name that the library was loaded under.
fn version() -> [i32; 3] {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: where the address is in a loaded object, the result is filled in, with that object's name as a C string.
    let is_13 = unsafe {
        libc::dladdr(version as *const c_void, found.as_mut_ptr()) != 0
            && CStr::from_ptr(found.assume_init().dli_fname).to_bytes().ends_with(b".so.13")
    };
    if is_13 { [13, 0, 0] } else { [12, 9, 0] }
}

export! {
    fn cublasGetVersion_v2(_handle: *const c_void, out: Out<i32>) {
        let [major, minor, patch] = version();
        give(out, major * 10_000 + minor * 100 + patch)
    }

    fn cublasGetProperty(property: u32, out: Out<i32>) {
        let unknown = || Status::INVALID_VALUE.because(format_args!("{property} is no property"));
        give(out, *version().get(property as usize).ok_or_else(unknown)?)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetCudartVersion() -> usize {
    let [major, minor, _] = version();
    (major * 1000 + minor * 10) as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: Status) -> *const c_char {
    status.texts()[0].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: Status) -> *const c_char {
    status.texts()[1].as_ptr()
}
