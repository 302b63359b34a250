//! The description of a call of a user's operation.

use super::{Call, Problem, VECTOR_BYTES, alignment, check};
use crate::{
    Error, Pack, Planner, Result,
    format::{Dimension, Interface, Var},
};

/// One of a pack's own operations, at some sizes. [`Planner::custom`] makes one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Custom<'a> {
    interface: &'a Interface,
    sizes: [u64; Interface::MAX_DIMENSIONS],
    pub(crate) addresses: [u64; Interface::MAX_BUFFERS],
    pub(crate) scalars: [u64; Interface::MAX_SCALARS],
    workspace_limit: usize,
}

impl Planner {
    /// The operation that a profile declared under this name, with a size for each of its dimensions.
    pub fn custom(&self, name: &str, sizes: &[usize]) -> Result<Custom<'_>> {
        let mut refusal = None;
        for pack in self.packs().iter().filter(|pack| pack.interfaces(name).next().is_some()) {
            match pack.custom(name, sizes).and_then(|problem| self.require_own(&problem).map(|()| problem)) {
                Ok(problem) => return Ok(problem),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::UnknownOperation { name: name.to_owned() }))
    }

    /// Fails unless the problem's interface is that of the very pack whose kernels would run.
    pub(crate) fn require_own(&self, problem: &Custom) -> Result<()> {
        let (.., own) = self.interface(problem.interface.signature.as_str())?;
        if std::ptr::eq(own, problem.interface) { Ok(()) } else { Err(Error::ForeignPlan) }
    }

    /// The interface of a user's signature, after the positions of its pack and of itself in that.
    pub(crate) fn interface(&self, signature: &'static str) -> Result<(usize, usize, &Interface)> {
        let bound = self.bound(signature)?;
        let mut interfaces = bound.pack.directory().operations.iter().enumerate();
        match interfaces.find(|(_, (interface, _))| interface.signature.as_str() == signature) {
            Some((index, (interface, _))) => Ok((bound.offer.pack.into(), index, interface)),
            None => Err(Error::UnknownSignature { signature, is_for_other_gpus: false }),
        }
    }
}

impl Pack {
    /// As [`Planner::custom`], whatever the GPU.
    #[doc(hidden)]
    pub fn custom(&self, name: &str, sizes: &[usize]) -> Result<Custom<'_>> {
        let mut interfaces = self.interfaces(name);
        let first =
            interfaces.clone().next().ok_or_else(|| Error::UnknownOperation { name: name.to_owned() })?;
        if sizes.len() != first.dimensions.len() {
            return Err(first.mismatch(format_args!(
                "{} sizes, not {}",
                first.dimensions.len(),
                sizes.len()
            )));
        }
        let suits = |(dimension, &size): (&Dimension, &usize)| {
            dimension.compiled.is_none_or(|value| usize::try_from(value) == Ok(size))
        };
        match interfaces.find(|one| one.dimensions.iter().zip(sizes).all(suits)) {
            Some(interface) => Ok(Custom::new(interface, sizes.iter().map(|&size| size as u64))),
            None => Err(self.not_compiled(first, sizes.iter().copied())),
        }
    }

    /// The interfaces of an operation: one for each set of compiled-in values.
    fn interfaces(&self, name: &str) -> impl Iterator<Item = &Interface> + Clone {
        let all = &self.directory().operations;
        let start = all.partition_point(|(one, _)| one.name.as_str() < name);
        let end = all.partition_point(|(one, _)| one.name.as_str() <= name);
        all.get(start..end).unwrap_or_default().iter().map(|(interface, _)| interface)
    }

    /// `sizes` has one for each dimension of an operation `like` this.
    fn not_compiled(&self, like: &Interface, sizes: impl Iterator<Item = usize>) -> Error {
        let compiled = like.dimensions.iter().zip(sizes).filter(|(one, _)| one.compiled.is_some());
        let given: Vec<_> = compiled.map(|(one, size)| format!("{}={size}", one.name)).collect();
        let values = |one: &Interface| one.signature.as_str().rsplit('/').next().unwrap_or_default();
        let known: Vec<_> = self.interfaces(like.name.as_str()).map(values).collect();
        Error::NotCompiled {
            operation: like.name.as_str(),
            given: given.join(","),
            known: known.join(" or "),
        }
    }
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
