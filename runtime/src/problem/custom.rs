//! The description of a call of a user's operation.

use super::{Call, Problem, VECTOR_BYTES, alignment, check};
use crate::{
    error::{Error, Result},
    format::{Interface, Var},
};

/// One of a pack's own operations, at some sizes. [`Planner::custom`](crate::Planner::custom) makes one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Custom<'a> {
    interface: &'a Interface,
    sizes: [u64; Interface::MAX_DIMENSIONS],
    pub(crate) addresses: [u64; Interface::MAX_BUFFERS],
    pub(crate) scalars: [u64; Interface::MAX_SCALARS],
    workspace_limit: usize,
}

impl Interface {
    pub(crate) fn mismatch(&self, takes: impl ToString) -> Error {
        Error::WrongArguments { operation: self.name.as_str(), takes: takes.to_string() }
    }
}

impl<'a> Custom<'a> {
    #[doc(hidden)]
    pub fn new(interface: &'a Interface, sizes: impl IntoIterator<Item = u64>) -> Self {
        Self {
            interface,
            sizes: padded(sizes, 0),
            addresses: [VECTOR_BYTES; Interface::MAX_BUFFERS],
            scalars: [0; Interface::MAX_SCALARS],
            workspace_limit: usize::MAX,
        }
    }

    #[doc(hidden)]
    pub fn interface(&self) -> &'a Interface {
        self.interface
    }

    /// The bits of each scalar.
    #[doc(hidden)]
    pub fn scalars(self, bits: impl IntoIterator<Item = u64>) -> Self {
        Self { scalars: padded(bits, 0), ..self }
    }

    /// The address, or the alignment in bytes, of each buffer. Those left out are aligned to 16.
    pub fn alignments(self, addresses: impl IntoIterator<Item = u64>) -> Self {
        Self { addresses: padded(addresses, VECTOR_BYTES), ..self }
    }

    /// The most scratch memory that a plan may ask for. Unlike that of a [`Gemm`](crate::Gemm), it has no default limit.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes, ..self }
    }
}

fn padded<const N: usize>(values: impl IntoIterator<Item = u64>, rest: u64) -> [u64; N] {
    let mut values = values.into_iter().fuse();
    std::array::from_fn(|_| values.next().unwrap_or(rest))
}

// SAFETY: a launch takes the buffers' lengths from the interface in the pack.
unsafe impl Problem for Custom<'_> {
    fn lower(&self, call: &mut Call) -> Result<()> {
        let from = |first: Var| (first.0..Var::FIRST_DERIVED.0).map(Var);
        let sizes = self.interface.dimensions.iter().zip(self.sizes);
        for (var, (dimension, size)) in from(Interface::FIRST_DIMENSION).zip(sizes) {
            check(size < 1 << 62, dimension.name.as_str(), size, "below 2^62")?;
            call.set(var, size);
        }
        let buffers = self.interface.buffers().zip(self.addresses);
        for (var, ((buffer, ..), address)) in from(Interface::FIRST_ALIGNMENT).zip(buffers) {
            call.set(var, alignment(address).max(buffer.dtype.bytes().into()));
        }
        for (var, bits) in from(Interface::FIRST_SCALAR).zip(self.scalars) {
            call.frame.set(var, bits.cast_signed());
        }
        call.set(Var::WORKSPACE_LIMIT, self.workspace_limit as u64);
        call.signature = self.interface.signature.as_str();
        Ok(())
    }
}
