//! Finding a user's operation among the packs.

use super::Planner;
use crate::{
    error::{Error, Result},
    format::{Dimension, Interface, SignatureParts},
    pack::Pack,
    problem::Custom,
};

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
        let (.., own) = self.interface(problem.interface().signature.as_str())?;
        if std::ptr::eq(own, problem.interface()) { Ok(()) } else { Err(Error::ForeignPlan) }
    }

    /// The interface of a user's signature, after the positions of its pack and of itself in that.
    pub(crate) fn interface(&self, signature: &'static str) -> Result<(usize, usize, &Interface)> {
        let bound = self.bound(signature)?;
        match bound.pack.directory().interface(signature) {
            Some((index, interface)) => Ok((bound.offer.pack.into(), index, interface)),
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
        let values = |one: &Interface| SignatureParts::of(one.signature.as_str()).layout;
        let known: Vec<_> = self.interfaces(like.name.as_str()).map(values).collect();
        Error::NotCompiled {
            operation: like.name.as_str(),
            given: given.join(","),
            known: known.join(" or "),
        }
    }
}
