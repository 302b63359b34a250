//! The process in which candidates run.
//!
//! A kernel's fault ruins its process's context for good, and nothing but the end of the process stops one that
//! hangs. So a sweep has the GPU only through a child, which it can kill and replace. The child is this same
//! program, run as `PROGRAM worker ORDINAL`; that must call [`serve`]. It knows no operation.

mod process;
mod protocol;
mod serve;

pub use self::serve::serve;
pub(crate) use self::{
    process::{Loss, Worker},
    protocol::{Order, Reply},
};
