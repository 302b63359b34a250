//! The process in which candidates run.
//!
//! A kernel's fault ruins its process's context for good, and nothing but the end of the process stops one that
//! hangs. So a sweep or a verification has the GPU only through a child, which it can kill and replace. The child is this same
//! program, run as `PROGRAM worker ORDINAL`; that must call [`serve`].

mod process;
mod protocol;
mod serve;

pub use self::serve::serve;
pub(crate) use self::{
    process::{Loss, SETTING_UP, Worker},
    protocol::{Order, Reply},
};
