//! What is not computed. Each function resolves, so that a program loads, and fails only if it is called.

use crate::status::{Status, answer};

/// A caller's arguments are never looked at, so one prototype serves them all.
macro_rules! refuse {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            refusal(stringify!($name))
        }
    )+};
}

include!(concat!(env!("OUT_DIR"), "/refused.rs"));

#[inline(never)]
fn refusal(function: &str) -> Status {
    answer(function, || Err(Status::NOT_SUPPORTED.because("this function of cuBLAS is not supported")))
}
