//! Following a C program's pointers. Each is checked as far as it can be: for null, and for its alignment.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    path::Path,
    ptr, slice,
};

use crate::status::{Failure, Result, guard, kp_status};

/// No struct will grow beyond this, so a greater size was never initialised.
const MOST_STRUCT_BYTES: usize = 4096;

/// A struct that starts with its size as a `u32`, and may gain fields at its end.
///
/// # Safety
///
/// It starts so, has no padding, and is valid whatever its bytes are.
pub(crate) unsafe trait Growable: Copy {
    /// Its name in C.
    const NAME: &str;
}

#[inline]
pub(crate) fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    if !pointer.is_null() && pointer.is_aligned() {
        return Ok(());
    }
    let fault = if pointer.is_null() { "null" } else { "misaligned" };
    Err(Failure::argument(format_args!("`{name}` is a {fault} pointer")))
}

/// # Safety
///
/// Unless it is null, the pointer is to a live `T`.
#[inline]
pub(crate) unsafe fn reference<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: it was checked, and the caller vouches for the rest.
    check(pointer, name).map(|()| unsafe { &*pointer })
}

/// # Safety
///
/// Unless it is null, the pointer is to so many live elements.
#[inline]
pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::argument(format_args!("`{name}` cannot have {count} elements")));
    }
    // SAFETY: it was checked, and the caller vouches for the rest.
    check(pointer, name).map(|()| unsafe { slice::from_raw_parts(pointer, count) })
}

/// # Safety
///
/// Unless it is null, the pointer is to a live C string.
#[inline]
pub(crate) unsafe fn string<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: it was checked, and the caller vouches for the rest.
    check(pointer, name).map(|()| unsafe { CStr::from_ptr(pointer) })
}

/// # Safety
///
/// As for [`string`].
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise is passed on.
    let string = unsafe { string(pointer, name)? };
    string.to_str().map_err(|_| Failure::argument(format_args!("`{name}` is not UTF-8")))
}

/// # Safety
///
/// As for [`string`].
pub(crate) unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        cfg_select! {
            unix => {
                use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
                string(pointer, name).map(|bytes| Path::new(OsStr::from_bytes(bytes.to_bytes())))
            }
            _ => text(pointer, name).map(Path::new),
        }
    }
}

/// The size that a program's struct says it has.
///
/// # Safety
///
/// Unless it is null, the pointer is to a struct that starts with a size.
#[inline]
unsafe fn stated_size<T: Growable>(pointer: *const T) -> Result<usize> {
    check(pointer, T::NAME)?;
    // SAFETY: it was checked, and the caller vouches for the rest.
    let size = unsafe { pointer.cast::<u32>().read() } as usize;
    if size == 0 || size > MOST_STRUCT_BYTES || !size.is_multiple_of(align_of::<T>()) {
        let name = T::NAME;
        return Err(Failure::argument(format_args!("the size in a {name} is {size}, not sizeof({name})")));
    }
    Ok(size)
}

/// Lends a struct of any release as one of this release. Fields that an earlier program lacks are zero, and those
/// that only a later one has must be.
///
/// # Safety
///
/// Unless it is null, the pointer is to as many bytes as their start says.
#[inline]
pub(crate) unsafe fn with_struct<T: Growable, R>(
    pointer: *const T,
    work: impl FnOnce(&T) -> Result<R>,
) -> Result<R> {
    let mut padded;
    // SAFETY: no more is read than the stated size, and any bytes make a `T`.
    work(unsafe {
        let bytes = slice::from_raw_parts(pointer.cast::<u8>(), stated_size(pointer)?);
        match bytes.get(size_of::<T>()..) {
            Some(later) if later.iter().all(|&byte| byte == 0) => &*pointer,
            Some(_) => return Err(Failure::unrecognized(format_args!("a {} sets a later field", T::NAME))),
            None => {
                padded = MaybeUninit::<T>::zeroed();
                padded.as_mut_ptr().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
                padded.assume_init_ref()
            }
        }
    })
}

/// Fills a struct of any release, and keeps its size. Fields that only a later program has become zero.
///
/// # Safety
///
/// Unless it is null, the pointer is to as many writable bytes as their start says.
pub(crate) unsafe fn write_struct<T: Growable>(pointer: *mut T, value: &T) -> Result<()> {
    // SAFETY: no more is written than the stated size, and no more is read than a `T`.
    unsafe {
        let (size, bytes) = (stated_size(pointer)?, pointer.cast::<u8>());
        bytes.write_bytes(0, size);
        bytes.copy_from(ptr::from_ref(value).cast(), size.min(size_of::<T>()));
        pointer.cast::<u32>().write(size as u32);
    }
    Ok(())
}

/// The body of a function that makes a handle. After a failure the handle is null, so freeing it is harmless.
///
/// # Safety
///
/// Unless it is null, `result` is writable.
pub(crate) unsafe fn create<T>(
    result: *mut *mut T,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> kp_status {
    guard(|| {
        check(result, name)?;
        // SAFETY: it was checked, and the caller vouches for the rest.
        unsafe {
            result.write(ptr::null_mut());
            result.write(Box::into_raw(Box::new(make()?)));
        }
        Ok(())
    })
}

/// The body of a function that frees a handle.
///
/// # Safety
///
/// The handle is null, or came from [`create`] and is not used again.
pub(crate) unsafe fn free<T>(handle: *mut T, destroy: impl FnOnce(T)) {
    if !handle.is_null() {
        guard(|| {
            // SAFETY: `create` made it from a box.
            destroy(*unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}
