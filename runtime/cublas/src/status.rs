//! cuBLAS's statuses, and the messages that say more than they can.

use std::{
    collections::BTreeSet,
    ffi::CStr,
    fmt::Display,
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, PoisonError},
};

use kernelpack::{DriverError, Error};

/// `CUDA_ERROR_OUT_OF_MEMORY`.
const OUT_OF_MEMORY: u32 = 2;

/// A `cublasStatus_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(i32);

macro_rules! statuses {
    ($($name:ident = $number:literal, $meaning:literal;)+) => {
        #[allow(dead_code, reason = "a program may ask for the name of any")]
        impl Status {
            $(pub const $name: Self = Self($number);)+

            /// Its name, and what it means.
            pub fn texts(self) -> [&'static CStr; 2] {
                let texts = match self {
                    $(Self::$name => [concat!("CUBLAS_STATUS_", stringify!($name), "\0"), concat!($meaning, "\0")],)+
                    _ => ["unknown status\0"; 2],
                };
                texts.map(|text| CStr::from_bytes_with_nul(text.as_bytes()).unwrap_or_default())
            }
        }
    };
}

statuses! {
    SUCCESS = 0, "success";
    NOT_INITIALIZED = 1, "there is no handle, or none could be made";
    ALLOC_FAILED = 3, "the GPU is out of memory";
    INVALID_VALUE = 7, "an argument is invalid";
    ARCH_MISMATCH = 8, "no kernel runs on this GPU";
    MAPPING_ERROR = 11, "device memory could not be reached";
    EXECUTION_FAILED = 13, "a kernel could not be launched";
    INTERNAL_ERROR = 14, "internal error";
    NOT_SUPPORTED = 15, "kernelpack, which stands in for cuBLAS here, does not compute this";
    LICENSE_ERROR = 16, "licence error";
}

/// A status other than success, with its cause.
#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    cause: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Status {
    #[cold]
    pub fn because(self, cause: impl Display) -> Failure {
        Failure { status: self, cause: cause.to_string() }
    }
}

impl Failure {
    /// The same cause under another status.
    pub fn into_status(self, status: Status) -> Self {
        Self { status, ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Driver(DriverError { code: OUT_OF_MEMORY, .. }) => Status::ALLOC_FAILED,
            Error::Driver(_) | Error::Load { .. } => Status::EXECUTION_FAILED,
            Error::Misaligned { .. } => Status::INVALID_VALUE,
            Error::UnsupportedGpu { .. } | Error::UnknownSignature { .. } => Status::ARCH_MISMATCH,
            // The arguments have passed cuBLAS's rules, so these are our own limits.
            Error::InvalidProblem { .. } | Error::InexactEpilogue { .. } | Error::NoConfiguration { .. } => {
                Status::NOT_SUPPORTED
            }
            _ => Status::INTERNAL_ERROR,
        };
        status.because(error)
    }
}

/// Refuses a size that is below its least value, or beyond the kernels' 31 bits.
#[inline]
pub fn at_least(name: &str, value: i64, least: i64) -> Result<usize> {
    let (status, rule, bound) = match value {
        _ if value < least => (Status::INVALID_VALUE, "at least", least),
        0x8000_0000.. => (Status::NOT_SUPPORTED, "at most", i32::MAX.into()),
        _ => return Ok(value as usize),
    };
    Err(status.because(format_args!("{name} is {value}, but must be {rule} {bound}")))
}

#[cold]
pub fn null(name: &str) -> Failure {
    Status::INVALID_VALUE.because(format_args!("{name} is a null pointer"))
}

/// Runs the body of a C function. A panic must not unwind into the caller.
#[inline]
pub fn answer(function: &str, body: impl FnOnce() -> Result) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    match outcome
        .unwrap_or_else(|_| Err(Status::INTERNAL_ERROR.because("it panicked, which is a bug in kernelpack")))
    {
        Ok(()) => Status::SUCCESS,
        Err(Failure { status, cause }) => {
            say_once(format!("{function}: {cause}"));
            status
        }
    }
}

/// A program may ignore a status, and call again for ever.
#[cold]
pub fn say_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let line = format!("kernelpack: {message}\n");
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message) {
        // A closed standard error must not fail the call.
        _ = io::stderr().write_all(line.as_bytes());
    }
}
