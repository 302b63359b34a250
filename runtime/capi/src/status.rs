//! How a call fails: with a status, and a message for its thread.

use std::{
    any::Any,
    cell::RefCell,
    ffi::{CStr, CString, c_char},
    fmt,
    panic::{self, AssertUnwindSafe},
};

use kernelpack::Error;

/// KP_OK, or what kind of thing went wrong. kp_last_error() has the cause. Later releases may add kinds.
pub type kp_status = u32;
/// Success.
pub const KP_OK: kp_status = 0;
/// A pointer is null, a field is not set, or an argument is unknown, repeated or of the wrong role.
pub const KP_ERROR_ARGUMENT: kp_status = 1;
/// A value or a field is not one of this release. It may be one of a later release.
pub const KP_ERROR_UNRECOGNIZED: kp_status = 2;
/// A size, a stride, a geometry or a combination of types is impossible.
pub const KP_ERROR_PROBLEM: kp_status = 3;
/// A buffer is missing, unexpected, too short, too long, misaligned or of the wrong type.
pub const KP_ERROR_BUFFER: kp_status = 4;
/// The problem is valid, but the packs have no kernel for it.
pub const KP_ERROR_NO_KERNEL: kp_status = 5;
/// The packs do not run on this GPU, or match it worse than was required.
pub const KP_ERROR_GPU: kp_status = 6;
/// The bytes are no pack, a damaged one, or one that needs a later release.
pub const KP_ERROR_PACK: kp_status = 7;
/// A file could not be read or written.
pub const KP_ERROR_FILE: kp_status = 8;
/// The NVIDIA driver is missing or too old.
pub const KP_ERROR_NO_DRIVER: kp_status = 9;
/// No CUDA context is current on this thread.
pub const KP_ERROR_NO_CONTEXT: kp_status = 10;
/// The driver refused a call.
pub const KP_ERROR_DRIVER: kp_status = 11;
/// A bug in kernelpack.
pub const KP_ERROR_INTERNAL: kp_status = 12;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// Boxed, so that a success is returned in registers.
pub(crate) struct Failure(Box<(kp_status, String)>);

impl Failure {
    #[cold]
    pub fn new(status: kp_status, message: impl fmt::Display) -> Self {
        Self(Box::new((status, message.to_string())))
    }

    #[cold]
    pub fn argument(message: impl fmt::Display) -> Self {
        Self::new(KP_ERROR_ARGUMENT, message)
    }

    #[cold]
    pub fn unrecognized(what: impl fmt::Display) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        Self::new(KP_ERROR_UNRECOGNIZED, format_args!("{what}, which kernelpack {version} does not know"))
    }

    /// Says which of a call's arguments is meant.
    #[cold]
    pub fn in_argument(self, name: &CStr) -> Self {
        let (status, message) = *self.0;
        Self::new(status, format_args!("in the argument `{}`, {message}", name.to_string_lossy()))
    }

    #[cold]
    fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(KP_ERROR_INTERNAL, format_args!("a bug in kernelpack: {text}"))
    }

    #[cold]
    fn report(self) -> kp_status {
        let (status, message) = *self.0;
        // A call from a destructor may come after the thread's storage is gone, and then has only its status.
        _ = MESSAGE.try_with(|last| last.replace(c_string(&message)));
        status
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        use Error::*;
        let status = match error {
            WrongArguments { .. } | UnsetConstant { .. } | ForeignPlan => KP_ERROR_ARGUMENT,
            MissingBuffer { .. } | UnexpectedBuffer { .. } | WrongType { .. } => KP_ERROR_BUFFER,
            ShortBuffer { .. } | LongBuffer { .. } | Misaligned { .. } => KP_ERROR_BUFFER,
            UnknownSignature { .. } | UnknownOperation { .. } | NotCompiled { .. } => KP_ERROR_NO_KERNEL,
            OutdatedTable { .. } | NoConfiguration { .. } => KP_ERROR_NO_KERNEL,
            UnsupportedGpu { .. } | PoorMatch { .. } => KP_ERROR_GPU,
            NotAPack | Damaged { .. } | NewerFormat { .. } | UnknownFeatures { .. } => KP_ERROR_PACK,
            Io { .. } => KP_ERROR_FILE,
            NoDriver { .. } => KP_ERROR_NO_DRIVER,
            Load { .. } | Driver(_) => KP_ERROR_DRIVER,
            // The rest are the ways in which operations refuse a problem, and each new operation brings more.
            _ => KP_ERROR_PROBLEM,
        };
        Self::new(status, error)
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The body of every function that can fail. No panic gets past it.
#[inline]
pub(crate) fn guard(call: impl FnOnce() -> Result<()>) -> kp_status {
    // What calls share is written once or under a lock, so a panic leaves nothing half done.
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    outcome.unwrap_or_else(|payload| Err(Failure::panicked(payload))).map_or_else(Failure::report, |()| KP_OK)
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Why this thread's latest failed call failed, or "" if none has. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn kp_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("{} went\0wrong", size_of::<u8>())), KP_ERROR_INTERNAL);
        assert_eq!(MESSAGE.take().as_c_str(), c"a bug in kernelpack: 1 went wrong");
    }
}
