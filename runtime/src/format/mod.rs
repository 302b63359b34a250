//! What is in a pack, and how it is laid out in bytes.
//!
//! This module is the builder's interface to the runtime. The bytes stay readable from release to
//! release; these Rust types may change with any.

mod codec;
mod configuration;
mod expr;
mod file;
mod frame;
mod interface;
mod kernel;
mod program;
mod signature;
mod table;
mod tree;
mod write;

pub use codec::{decode_own, encode};
pub use configuration::{
    Argument, Configuration, Launch, MAX_ARGUMENTS, MAX_RANK, MAX_SCALARS, MAX_TENSOR_MAPS, Memory, Pointer,
    Step, TensorMap,
};
pub use expr::{Expr, Op, Token};
pub use file::{Directory, MAGIC, Section, Span, TableEntry, TunedGpu, VERSION};
pub use frame::{Frame, Value, Var};
pub use interface::{Access, Constant, Dimension, Interface, Name, Parameter};
pub use kernel::{Kernel, Target};
pub use signature::SignatureParts;
pub use table::{Evidence, Pin, Regret, Sample, Table};
pub use tree::{Feature, Node, Range, Tree, Turn};
pub use write::Contents;

pub(crate) use codec::decode;
pub(crate) use configuration::Needs;
pub(crate) use program::Program;

use crate::error::{Error, Result};

/// Refuses a pack in which `holds` does not.
fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(otherwise)) }
}
