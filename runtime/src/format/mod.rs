//! What is in a pack, and how it is laid out in bytes.
//!
//! The bytes stay readable from release to release; these Rust types may change with any. `file` has the header
//! and the directory, `v1` and `v2` turn each version's records into the types here, and `write` writes the newest.

mod codec;
mod configuration;
mod contract;
mod expr;
mod features;
mod file;
mod filter;
mod frame;
mod interface;
mod kernel;
mod launch;
mod program;
mod race;
mod signature;
mod table;
mod tensor_map;
mod tree;
mod v1;
mod v2;
mod write;

pub use codec::{decode_own, encode};
pub use configuration::{Configuration, Verified};
pub use contract::{Contract, TableOperand};
pub use expr::{Expr, Op, Token};
pub use features::Features;
pub use file::{Directory, MAGIC, PassedOver, Section, Span, TableEntry, TunedGpu, VERSION};
pub use filter::Filter;
pub use frame::{Frame, Value, Var};
pub use interface::{Access, Constant, Dimension, Interface, Name, Parameter};
pub use kernel::{Kernel, Target};
pub use launch::{
    Argument, Attribute, Launch, MAX_AGGREGATE_BYTES, MAX_ARGUMENTS, MAX_SCALARS, MAX_TENSOR_MAPS, Memory,
    Pointer, Step,
};
pub use race::{Course, Entrant, Race};
pub use signature::SignatureParts;
pub use table::{Evidence, Pin, Regret, Sample, Table};
pub use tensor_map::{Fill, L2Promotion, MAX_RANK, TensorMap, Traversal};
pub use tree::{Feature, Node, Range, Tree, Turn};
pub use v2::{Record, StoredDirectory, StoredTable};
pub use write::{Contents, Stored};

pub(crate) use configuration::Needs;
pub(crate) use program::{Extent, Program};

use crate::error::{Error, Result};

/// Refuses a pack in which `holds` does not.
fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(otherwise)) }
}
