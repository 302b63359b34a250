//! Working with other blocks and other launches: clusters, atomic counters, and dependent launch.

use kernelpack::format::Target;

use super::{
    Feature, GlobalAddress, Reg,
    function::{compute, emit, require},
};

/// Waits for all threads of the cluster that have not exited, and orders their memory accesses.
pub fn sync_cluster() {
    require(Feature::Clusters);
    emit(&["barrier.cluster.arrive"], &[]);
    emit(&["barrier.cluster.wait"], &[]);
}

/// The same, but it orders only the setting up of barriers, and so does not wait for memory.
pub fn sync_cluster_barriers() {
    require(Feature::Clusters);
    emit(&["fence.mbarrier_init.release.cluster"], &[]);
    emit(&["barrier.cluster.arrive.relaxed"], &[]);
    emit(&["barrier.cluster.wait"], &[]);
}

/// Waits until the launches that this one may overlap have ended, and their writes are visible.
pub fn wait_for_earlier_launches() {
    require(Feature::DependentLaunch);
    emit(&["griddepcontrol.wait"], &[]);
}

/// As far as this block goes, a dependent launch may start.
pub fn let_next_launch_start() {
    require(Feature::DependentLaunch);
    emit(&["griddepcontrol.launch_dependents"], &[]);
}

/// 64 bits of global memory that threads of several blocks access at once.
#[derive(Clone, Copy)]
pub struct Atomic(pub GlobalAddress);

impl Atomic {
    pub fn load(self) -> Reg<u64> {
        compute(&["ld.volatile.global.u64"], &[&self.0])
    }

    pub fn store(self, value: u64) {
        emit(&["st.volatile.global.u64"], &[&self.0, &Reg::new(value)]);
    }

    /// Stores `new` if it still holds `old`.
    pub fn replace(self, old: Reg<u64>, new: u64) {
        compute::<u64>(&["atom.global.cas.b64"], &[&self.0, &old, &new]);
    }

    /// Adds, and returns what it held. What came before each earlier addition is visible after this one.
    pub fn add_in_order(self, value: Reg<u64>, target: Target) -> Reg<u64> {
        if target.capability.major >= 7 {
            require(Feature::MemoryOrders);
            return compute(&["atom.acq_rel.gpu.global.add.u64"], &[&self.0, &value]);
        }
        emit(&["membar.gl"], &[]);
        let old = compute(&["atom.global.add.u64"], &[&self.0, &value]);
        emit(&["membar.gl"], &[]);
        old
    }
}
