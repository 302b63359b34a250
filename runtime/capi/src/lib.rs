//! `libkernelpack`: the runtime for C and C++. See `docs/c.md`.
//!
//! cbindgen makes `include/kernelpack.h` from the public items here, so their comments speak to a C programmer.
//! All of that keeps working in later releases: fields are added at a struct's end, and leave no padding.
#![allow(non_camel_case_types, reason = "they are the header's names")]
#![allow(clippy::missing_safety_doc, reason = "the top of the header has the one contract of all functions")]

mod arguments;
mod foreign;
mod kernels;
mod operation;
mod pack;
mod plan;
mod pointers;
mod status;
mod values;
mod weights;

pub use self::{arguments::*, kernels::*, operation::*, pack::*, plan::*, status::*, values::*, weights::*};

/// The library's release, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn kp_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
