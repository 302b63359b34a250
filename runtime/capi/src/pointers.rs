//! Whether a kernel, or the host, can follow a pointer: `check_pointers`.

use std::ffi::c_void;

use kernelpack::cuda::{Context, Location};

use crate::status::Result;

/// Why a kernel in the context cannot follow it, if so.
pub(crate) fn against_device(pointer: *const c_void, context: &Context) -> Result<Option<String>> {
    let bound = context.device();
    Ok(match Location::of(pointer as u64)? {
        Location::Pageable => Some("is in pageable host memory, or was freed".into()),
        Location::Device(gpu) if gpu != bound => Some(format!("is on GPU {gpu}, not on GPU {bound}")),
        Location::Pinned | Location::Device(_) => None,
    })
}

/// Why the host cannot follow it, if so.
pub(crate) fn against_host(pointer: *const c_void) -> Result<Option<String>> {
    Ok(match Location::of(pointer as u64)? {
        Location::Device(gpu) => Some(format!("is on GPU {gpu}, but a scalar is read by the host")),
        Location::Pageable | Location::Pinned => None,
    })
}
