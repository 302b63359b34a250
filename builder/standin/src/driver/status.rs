//! The driver's result codes.

use std::ffi::CStr;
use std::io::Write;

use kernelpack_emulator::{Error, FaultKind};

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Code(pub u32);

macro_rules! codes {
    ($($name:ident = $number:literal, $text:literal;)+) => {
        impl Code {
            $(pub const $name: Self = Self($number);)+

            /// What `cuGetErrorName` and `cuGetErrorString` give.
            pub fn texts(self) -> Option<[&'static CStr; 2]> {
                match self {
                    Self::SUCCESS => Some([c"CUDA_SUCCESS", c"no error"]),
                    $(Self::$name => {
                        let name = concat!("CUDA_ERROR_", stringify!($name), "\0");
                        Some([CStr::from_bytes_with_nul(name.as_bytes()).ok()?, $text])
                    })+
                    _ => None,
                }
            }
        }
    };
}

codes! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"initialization error";
    STUB_LIBRARY = 34, c"the CUDA driver is a stub library";
    NO_DEVICE = 100, c"no CUDA-capable device is detected";
    INVALID_DEVICE = 101, c"invalid device ordinal";
    INVALID_IMAGE = 200, c"device kernel image is invalid";
    INVALID_CONTEXT = 201, c"invalid device context";
    NO_BINARY_FOR_GPU = 209, c"no kernel image is available for execution on the device";
    INVALID_PTX = 218, c"a PTX JIT compilation failed";
    UNSUPPORTED_PTX_VERSION = 222, c"the provided PTX was compiled with an unsupported toolchain";
    FILE_NOT_FOUND = 301, c"file not found";
    INVALID_HANDLE = 400, c"invalid resource handle";
    ILLEGAL_STATE = 401, c"the operation cannot be performed in the present state";
    NOT_FOUND = 500, c"named symbol not found";
    ILLEGAL_ADDRESS = 700, c"an illegal memory access was encountered";
    LAUNCH_OUT_OF_RESOURCES = 701, c"too many resources requested for launch";
    LAUNCH_TIMEOUT = 702, c"the launch timed out and was terminated";
    ILLEGAL_INSTRUCTION = 715, c"an illegal instruction was encountered";
    MISALIGNED_ADDRESS = 716, c"misaligned address";
    LAUNCH_FAILED = 719, c"unspecified launch failure";
    NOT_SUPPORTED = 801, c"operation not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"operation not permitted when stream is capturing";
    STREAM_CAPTURE_INVALIDATED = 901, c"operation failed due to a previous error during capture";
    STREAM_CAPTURE_MERGE = 902, c"operation would result in a merge of separate capture sequences";
    STREAM_CAPTURE_UNMATCHED = 903, c"capture was not ended in the same stream as it began";
    STREAM_CAPTURE_UNJOINED = 904, c"capturing stream has unjoined work";
    STREAM_CAPTURE_ISOLATION = 905, c"dependency created on uncaptured work in another stream";
    STREAM_CAPTURE_IMPLICIT = 906, c"operation would make the legacy stream depend on a capturing blocking stream";
    CAPTURED_EVENT = 907, c"operation not permitted on an event last recorded in a capturing stream";
    STREAM_CAPTURE_WRONG_THREAD = 908, c"attempt to terminate a capture sequence from another thread";
    INVALID_CLUSTER_SIZE = 912, c"the launch has a cluster that is not possible";
    UNKNOWN = 999, c"unknown error";
}

impl Code {
    pub const SUCCESS: Self = Self(0);

    pub fn because(self, cause: impl Into<String>) -> Refusal {
        Refusal { code: self, cause: Some(cause.into()) }
    }
}

/// A code, with an explanation where the code does not say enough.
pub struct Refusal {
    pub code: Code,
    pub cause: Option<String>,
}

impl Refusal {
    pub fn print(self, function: &str) -> Code {
        if let Some(cause) = self.cause {
            // A closed standard error is no reason to fail differently.
            _ = writeln!(std::io::stderr(), "kernelpack stand-in: {function}: {cause}");
        }
        self.code
    }
}

pub type Answer<T = ()> = Result<T, Refusal>;

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self { code, cause: None }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Ptx { .. } => {
                return Code::INVALID_PTX.because(format!("the emulator cannot run {error}"));
            }
            Error::Target { .. } => Code::INVALID_PTX,
            Error::NotFound(_) => Code::NOT_FOUND,
            Error::OutOfMemory { .. } => Code::OUT_OF_MEMORY,
            Error::Fault(fault) => match fault.kind {
                FaultKind::OutOfBounds => Code::ILLEGAL_ADDRESS,
                FaultKind::Misaligned => Code::MISALIGNED_ADDRESS,
                FaultKind::Deadlock | FaultKind::Endless => Code::LAUNCH_TIMEOUT,
                FaultKind::Undefined => Code::ILLEGAL_INSTRUCTION,
                _ => Code::LAUNCH_FAILED,
            },
            _ => Code::INVALID_VALUE,
        };
        let is_unread = matches!(error, Error::Ptx { .. });
        code.because(if is_unread {
            format!("the emulator lacks this, or it is not valid: {error}")
        } else {
            error.to_string()
        })
    }
}
