//! Opening packs.

use std::ffi::{c_char, c_void};

use kernelpack::Pack;

use crate::{foreign, status::kp_status};

/// An open pack. A pack is code: trust one as you would a library.
pub struct kp_pack(pub(crate) Pack);

/// Reads a pack's file, and checks all of it. It needs no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_pack_open(path: *const c_char, pack: *mut *mut kp_pack) -> kp_status {
    // SAFETY: the header's contract covers both pointers.
    unsafe { foreign::create(pack, "pack", || Ok(kp_pack(Pack::open(foreign::path(path, "path")?)?))) }
}

/// The same for a pack in memory, which it copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_pack_from_memory(
    data: *const c_void,
    bytes: usize,
    pack: *mut *mut kp_pack,
) -> kp_status {
    // SAFETY: the header's contract covers both pointers.
    unsafe {
        foreign::create(pack, "pack", || {
            Ok(kp_pack(Pack::from_bytes(foreign::array(data.cast::<u8>(), bytes, "data")?.to_vec())?))
        })
    }
}

/// Frees a pack, or nothing for NULL. Kernels that were bound from it keep what they need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_pack_free(pack: *mut kp_pack) {
    // SAFETY: the header's contract covers the handle.
    unsafe { foreign::free(pack, drop) }
}
