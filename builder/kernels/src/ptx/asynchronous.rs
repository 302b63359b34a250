//! Copies that run beside the thread: `cp.async`, and TMA with its barriers.

use super::{
    Declaration, Feature, GlobalAddress, Param, Reg, SharedAddress, Val,
    function::{Braces, compute, emit, require},
    repeat,
};

/// Starts to copy 4, 8 or 16 bytes. Only the first `valid_bytes` are read; the rest become zeros.
pub fn copy_async(to: SharedAddress, from: GlobalAddress, bytes: u32, valid_bytes: Reg<u32>) {
    require(Feature::AsyncCopies);
    // Only whole vectors can bypass L1, where a tile that is read once has no business.
    let cache = if bytes == 16 { "cg" } else { "ca" };
    emit(&["cp.async", cache, "shared.global"], &[&to, &from, &bytes, &valid_bytes]);
}

/// Makes a group of this thread's copies since the last one.
pub fn commit_copies() {
    emit(&["cp.async.commit_group"], &[]);
}

/// Waits until only the newest `groups` groups of this thread's copies may be in flight.
pub fn wait_for_copies(groups: u32) {
    emit(&["cp.async.wait_group"], &[&groups]);
}

/// Makes this thread's earlier writes to shared memory visible to TMA and `wgmma`.
pub fn fence_async_proxy() {
    require(Feature::ProxyFence);
    emit(&["fence.proxy.async.shared::cta"], &[]);
}

/// A barrier in shared memory that counts arrivals and bytes. Its phase flips when both are in.
#[derive(Clone, Copy)]
pub struct Mbarrier(pub SharedAddress);

impl Mbarrier {
    pub const BYTES: u32 = 8;

    pub fn init(self, arrivals: u32) {
        require(Feature::Mbarrier);
        emit(&["mbarrier.init.shared::cta.b64"], &[&self.0, &arrivals]);
    }

    pub fn arrive(self) {
        emit(&["mbarrier.arrive.shared::cta.b64"], &[&"_", &self.0]);
    }

    /// Arrives, and makes the phase wait for this many bytes of TMA copies too.
    pub fn arrive_expecting(self, bytes: u32) {
        require(Feature::Tma);
        emit(&["mbarrier.arrive.expect_tx.shared::cta.b64"], &[&"_", &self.0, &bytes]);
    }

    /// Waits until the phase with this parity is over. On a new barrier, 1 counts as over.
    pub fn wait(self, parity: Reg<u32>) {
        require(Feature::MbarrierTryWait);
        repeat(|| !compute::<bool>(&["mbarrier.try_wait.parity.shared::cta.b64"], &[&self.0, &parity]));
    }
}

/// A `CUtensorMap` among the kernel's parameters.
#[derive(Clone, Copy)]
pub struct TensorMap(Reg<u64>);

impl Param<TensorMap> {
    pub fn map_declaration(self) -> Declaration {
        Declaration { name: self.0, scalar: None }
    }

    pub fn map(self) -> TensorMap {
        let address = compute::<u64>(&["mov.b64"], &[&self.0]);
        TensorMap(compute(&["cvta.param.u64"], &[&address]))
    }
}

impl TensorMap {
    /// Starts to copy the box at these coordinates, innermost first. `done` counts its bytes.
    pub fn load(self, to: SharedAddress, coordinates: &[Val<u32>], done: Mbarrier) {
        require(Feature::Tma);
        // Within one block `shared::cluster` means `shared::cta`, which needs a much newer driver.
        let rank = format!("{}d", coordinates.len());
        emit(
            &["cp.async.bulk.tensor", &rank, "shared::cluster.global.mbarrier::complete_tx::bytes"],
            &[&to, &format_args!("[{}, {}]", self.0, Braces(coordinates)), &done.0],
        );
    }
}
