//! The driver's functions that the runtime has no use for.

use std::ffi::c_void;

kernelpack::driver_functions! {
    fn cuCtxGetId(context: *mut c_void, id: &mut u64);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: *mut c_void);
    fn cuStreamSynchronize(stream: *mut c_void);
}
