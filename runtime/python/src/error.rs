//! Which exception each failure becomes.

use std::io;

use pyo3::{
    exceptions::{PyMemoryError, PyTypeError, PyValueError},
    prelude::*,
};

use crate::driver::is_out_of_memory;

pub mod exception {
    pyo3::create_exception!(
        kernelpack,
        Error,
        pyo3::exceptions::PyRuntimeError,
        "The driver or a pack failed, or no pack has a kernel for the problem."
    );
}

pub type Result<T> = std::result::Result<T, Failure>;

/// An exception that the runtime's errors convert into. Making one does not need the GIL.
pub struct Failure(Box<PyErr>);

/// Returns an exception of a class, with a formatted message.
macro_rules! raise {
    ($class:ident, $($message:tt)+) => {
        return Err(pyo3::exceptions::$class::new_err(format!($($message)+)).into())
    };
}
pub(crate) use raise;

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(Box::new(error))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        *failure.0
    }
}

impl From<kernelpack::ParseError> for Failure {
    fn from(error: kernelpack::ParseError) -> Self {
        PyValueError::new_err(error.to_string()).into()
    }
}

impl From<kernelpack::DriverError> for Failure {
    fn from(error: kernelpack::DriverError) -> Self {
        kernelpack::Error::from(error).into()
    }
}

impl From<kernelpack::Error> for Failure {
    fn from(error: kernelpack::Error) -> Self {
        use kernelpack::Error::*;
        let message = error.to_string();
        Self::from(match error {
            Io { source, .. } => io::Error::new(source.kind(), message).into(),
            WrongType { .. } | UnsupportedType { .. } | UnsupportedTypes { .. } | UnsupportedBias { .. } => {
                PyTypeError::new_err(message)
            }
            InvalidProblem { .. }
            | UndividedK { .. }
            | InvalidWeights { .. }
            | InexactEpilogue { .. }
            | InvalidEpilogue { .. }
            | NotCompiled { .. }
            | WrongArguments { .. }
            | UnexpectedBuffer { .. }
            | ShortBuffer { .. }
            | LongBuffer { .. } => PyValueError::new_err(message),
            _ if is_out_of_memory(&error) => PyMemoryError::new_err(message),
            _ => exception::Error::new_err(message),
        })
    }
}
