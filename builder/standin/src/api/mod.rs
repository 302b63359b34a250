//! The exported C functions. Each has the name, the arguments and the contract that NVIDIA documents for it.

#![allow(non_snake_case)]

mod context;
mod control;
mod device;
mod entry_points;
mod launch;
mod memory;
mod module;
mod pool;
mod stream;
mod tensor_map;

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::driver::{Answer, Code, Context, Gpu, Handle, driver, lock};

/// A pointer for a result; it may be null.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    /// This thread's stack of contexts; the last is current.
    static CONTEXTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

fn current() -> Handle {
    // Destructors of other thread-local values may call the driver after this one is gone.
    CONTEXTS.try_with(|stack| stack.borrow().last().copied()).ok().flatten().unwrap_or_default()
}

/// Computes a result only if there is somewhere to put it.
fn give<T>(out: Out<T>, value: impl FnOnce() -> Answer<T>) -> Answer {
    out.ok_or(Code::INVALID_VALUE)?.write(value()?);
    Ok(())
}

/// # Safety
/// `pointer` is null, or points to `count` values.
unsafe fn array<'a, T>(pointer: *const T, count: usize) -> Answer<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(Code::INVALID_VALUE.because("a null pointer for an array")),
        // SAFETY: promised by the caller.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// Writes as much of a text as fits, and a NUL.
///
/// # Safety
/// `to` has room for `capacity` bytes.
unsafe fn write_text(text: &str, to: *mut u8, capacity: usize) {
    let Some(room) = capacity.checked_sub(1) else { return };
    let bytes = [&text.as_bytes()[..text.len().min(room)], &[0]].concat();
    // SAFETY: promised by the caller.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}

/// Runs the body of a C function. A panic must not unwind into the caller.
fn call(function: &str, body: impl FnOnce() -> Answer) -> Code {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Code::SUCCESS,
        Ok(Err(refusal)) => refusal.print(function),
        Err(_) => Code::UNKNOWN,
    }
}

fn on_gpu(function: &str, ordinal: i32, body: impl FnOnce(&Arc<Gpu>) -> Answer) -> Code {
    call(function, || {
        let gpu = driver().gpu(ordinal)?;
        gpu.call(function, || body(&gpu))
    })
}

/// Runs in the context that owns `object`, or in the current one for a null or default handle.
fn in_owner(function: &str, object: Handle, body: impl FnOnce(&mut Context) -> Answer) -> Code {
    call(function, || with_context(function, object, body))
}

fn with_context(function: &str, object: Handle, body: impl FnOnce(&mut Context) -> Answer) -> Answer {
    let handle = if object.context() == Handle::NULL { current() } else { object.context() };
    let (gpu, context) = driver().context(handle)?;
    gpu.call(function, || {
        let mut context = lock(&context);
        context.poison.map_or_else(|| body(&mut context), |code| Err(code.into()))
    })
}

fn in_current(function: &str, body: impl FnOnce(&mut Context) -> Answer) -> Code {
    in_owner(function, Handle::NULL, body)
}
