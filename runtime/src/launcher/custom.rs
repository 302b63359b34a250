//! What a user's operation needs beyond a built-in one: its own list of buffers, and constants.

use std::{
    collections::BTreeSet,
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Release},
    },
};

use super::{Launcher, driver::Driver};
use crate::{
    error::{Error, Result},
    format::Interface,
    planner::Plan,
};

impl<D: Driver> Launcher<D> {
    /// A user's interface, and the bits that say which of its constants have been set.
    fn interface(&self, signature: &'static str) -> Result<(&Interface, &AtomicU32)> {
        let (pack, index, interface) = self.planner.interface(signature)?;
        let bits = self.set_constants.get(pack).and_then(|operations| operations.get(index));
        Ok((interface, bits.ok_or(Error::UnknownSignature { signature, is_for_other_gpus: false })?))
    }

    /// The interface of a plan's operation, once all its constants have been set.
    pub(super) fn ready_interface(&self, plan: &Plan) -> Result<&Interface> {
        let (interface, set) = self.interface(plan.call.signature)?;
        if let Some(unset) = interface.constants.get(set.load(Acquire).trailing_ones() as usize) {
            return Err(Error::UnsetConstant {
                operation: interface.name.as_str(),
                name: unset.name.as_str(),
            });
        }
        Ok(interface)
    }

    /// Queues a copy to a constant of a user's operation. Each kernel is a module with a symbol of its own,
    /// so this loads all that the signature can launch.
    ///
    /// # Safety
    ///
    /// The pack is trusted.
    pub unsafe fn set_constant(
        &self,
        stream: &D::Stream,
        signature: &'static str,
        name: &str,
        bytes: &[u8],
    ) -> Result<()> {
        let ((interface, set), bound) = (self.interface(signature)?, self.planner.bound(signature)?);
        let found = interface.constants.iter().enumerate().find(|(_, one)| one.name.as_str() == name);
        let (bit, _) = found
            .filter(|(_, one)| u64::from(one.elements) * u64::from(one.dtype.bytes()) == bytes.len() as u64)
            .ok_or_else(|| {
                interface.mismatch(format_args!("no constant `{name}` of {} bytes", bytes.len()))
            })?;
        let launches = bound.runnable().flat_map(|configuration| configuration.launches());
        for kernel in launches.map(|launch| launch.kernel).collect::<BTreeSet<_>>() {
            // SAFETY: the caller trusts the pack, whose kernels take any values for their constants.
            unsafe {
                self.driver.write_symbol(stream, self.function(bound.offer.pack, kernel)?, name, bytes)?
            }
        }
        set.fetch_or(1 << bit, Release);
        Ok(())
    }
}
