//! Making handles, and their settings.

use std::ffi::c_void;

use kernelpack::{Buffer, cuda::Workspace};

use super::{Out, give};
use crate::{
    handle::Handle,
    status::{Result, Status, null},
    types::MathMode,
};

const WORKSPACE_ALIGNMENT: u64 = 256;

/// A mode that is 0 or 1.
fn flag(what: &str, mode: i32) -> Result<bool> {
    match mode {
        0 | 1 => Ok(mode == 1),
        _ => Err(Status::INVALID_VALUE.because(format_args!("{mode} is no {what}"))),
    }
}

export! {
    fn cublasCreate_v2(out: Out<Box<Handle>>) {
        let out = out.ok_or_else(|| null("the place for the handle"))?;
        let handle = Handle::new().map_err(|failure| match failure.status {
            Status::ALLOC_FAILED | Status::ARCH_MISMATCH => failure,
            _ => failure.into_status(Status::NOT_INITIALIZED),
        })?;
        out.write(Box::new(handle));
        Ok(())
    }

    fn cublasDestroy_v2(handle: Option<Box<Handle>>) {
        Handle::given(handle.as_deref()).map(drop)
    }

    fn cublasSetStream_v2(handle: Option<&Handle>, stream: *mut c_void) {
        let mut settings = Handle::given(handle)?.settings();
        // Work on the old stream may still be using the workspace.
        (settings.stream, settings.workspace) = (stream, Workspace::Allocated);
        Ok(())
    }

    fn cublasGetStream_v2(handle: Option<&Handle>, out: Out<*mut c_void>) {
        give(out, Handle::given(handle)?.settings().stream)
    }

    fn cublasSetWorkspace_v2(handle: Option<&Handle>, address: u64, bytes: usize) {
        let mut settings = Handle::given(handle)?.settings();
        if !address.is_multiple_of(WORKSPACE_ALIGNMENT) {
            let cause = format_args!("the workspace is at {address:#x}, which is no multiple of {WORKSPACE_ALIGNMENT}");
            return Err(Status::INVALID_VALUE.because(cause));
        }
        settings.workspace = Workspace::Given((address != 0).then_some(Buffer::workspace(address, bytes)));
        Ok(())
    }

    fn cublasSetPointerMode_v2(handle: Option<&Handle>, mode: i32) {
        let mut settings = Handle::given(handle)?.settings();
        flag("pointer mode", mode).map(|is_device| settings.has_device_scalars = is_device)
    }

    fn cublasGetPointerMode_v2(handle: Option<&Handle>, out: Out<i32>) {
        give(out, Handle::given(handle)?.settings().has_device_scalars.into())
    }

    fn cublasSetMathMode(handle: Option<&Handle>, mode: i32) {
        let mut settings = Handle::given(handle)?.settings();
        MathMode::new(mode).map(|mode| settings.math = mode)
    }

    fn cublasGetMathMode(handle: Option<&Handle>, out: Out<i32>) {
        give(out, Handle::given(handle)?.settings().math.0)
    }

    fn cublasSetAtomicsMode(handle: Option<&Handle>, mode: i32) {
        let mut settings = Handle::given(handle)?.settings();
        flag("atomics mode", mode).map(|is_allowed| settings.allows_atomics = is_allowed)
    }

    fn cublasGetAtomicsMode(handle: Option<&Handle>, out: Out<i32>) {
        give(out, Handle::given(handle)?.settings().allows_atomics.into())
    }

    fn cublasSetSmCountTarget(handle: Option<&Handle>, target: i32) {
        let handle = Handle::given(handle)?;
        let most = handle.multiprocessors();
        if !u32::try_from(target).is_ok_and(|target| target <= most) {
            return Err(Status::INVALID_VALUE.because(format_args!("the target is {target}, but must be 0 to {most}")));
        }
        handle.settings().multiprocessor_target = target;
        Ok(())
    }

    fn cublasGetSmCountTarget(handle: Option<&Handle>, out: Out<i32>) {
        give(out, Handle::given(handle)?.settings().multiprocessor_target)
    }
}
