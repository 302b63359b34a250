//! Making contexts, and choosing the current one.

use std::ffi::c_void;

use super::{CONTEXTS, Out, call, current, give, in_current, on_gpu};
use crate::driver::{Answer, Code, Handle, driver, lock};

/// Replaces the current context, or with `keeps` puts another above it. Null only removes it.
fn make_current(context: Handle, keeps: bool) {
    _ = CONTEXTS.try_with(|stack| {
        let mut stack = stack.borrow_mut();
        stack.pop_if(|_| !keeps);
        stack.extend((context != Handle::NULL).then_some(context));
    });
}

/// Counts a call on a context's GPU, without waiting for that context's work.
fn about(function: &str, context: Handle, body: impl FnOnce() -> Answer) -> Code {
    call(function, || {
        let (gpu, _) = driver().context(context)?;
        gpu.call(function, body)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Code {
    on_gpu("cuDevicePrimaryCtxRetain", device, |gpu| {
        give(context, || {
            let mut primary = lock(&gpu.primary);
            let (handle, retained) = primary.get_or_insert_with(|| (driver().new_context(gpu), 0));
            *retained += 1;
            Ok(*handle)
        })
    })
}

/// The last release destroys the context, which is the way to recover from a fault.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Code {
    on_gpu("cuDevicePrimaryCtxRelease", device, |gpu| {
        let mut primary = lock(&gpu.primary);
        let (handle, retained) = primary.ok_or(Code::INVALID_CONTEXT)?;
        *primary = (retained > 1).then_some((handle, retained - 1));
        if retained == 1 { driver().destroy_context(handle) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Handle>, _flags: u32, device: i32) -> Code {
    on_gpu("cuCtxCreate", device, |gpu| {
        give(context, || {
            let handle = driver().new_context(gpu);
            make_current(handle, true);
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    context: Out<Handle>,
    _affinities: *const c_void,
    _count: i32,
    flags: u32,
    device: i32,
) -> Code {
    cuCtxCreate_v2(context, flags, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(context: Out<Handle>, _params: *const c_void, flags: u32, device: i32) -> Code {
    cuCtxCreate_v2(context, flags, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> Code {
    about("cuCtxDestroy", context, || {
        if current() == context {
            make_current(Handle::NULL, false);
        }
        driver().destroy_context(context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Code {
    call("cuCtxGetCurrent", || give(context, || driver().require_initialised().map(|()| current())))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Code {
    let code =
        if context == Handle::NULL { Code::SUCCESS } else { about("cuCtxSetCurrent", context, || Ok(())) };
    if code == Code::SUCCESS {
        make_current(context, false);
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Code {
    about("cuCtxPushCurrent", context, || {
        make_current(context, true);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Code {
    about("cuCtxPopCurrent", current(), || {
        context.map(|out| out.write(current()));
        make_current(Handle::NULL, false);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<i32>) -> Code {
    in_current("cuCtxGetDevice", |context| give(device, || Ok(context.gpu.ordinal as i32)))
}

/// No handle is used twice here, so it serves as the number.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetId(context: Handle, id: Out<Handle>) -> Code {
    let context = if context == Handle::NULL { current() } else { context };
    about("cuCtxGetId", context, || give(id, || Ok(context)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Code {
    in_current("cuCtxSynchronize", |context| {
        context.forbid_capture("a wait for the context", true)?;
        context.synchronise()
    })
}

/// The flags choose how the host waits, and it never has to.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetFlags(_flags: u32) -> Code {
    in_current("cuCtxSetFlags", |_| Ok(()))
}

/// Streams have one priority, which the driver reports as 0 at both ends.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Code {
    in_current("cuCtxGetStreamPriorityRange", |_| {
        [least, greatest].into_iter().flatten().for_each(|out| _ = out.write(0));
        Ok(())
    })
}
