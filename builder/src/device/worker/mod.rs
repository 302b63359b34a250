//! The process in which kernels run on a GPU.
//!
//! A kernel's fault ruins its process's context for good, and nothing but the end of the process stops one that
//! hangs. So a sweep or a verification has the GPU only through a child, which it can kill and replace. The child
//! is this same program, run as `PROGRAM SERVICE ORDINAL`; that must start a [`Server`].

mod process;
mod protocol;
mod server;

pub(crate) use self::{
    process::{Loss, SETTING_UP, Worker},
    protocol::Reply,
    server::Server,
};
