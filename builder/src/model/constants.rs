//! The model's fitted constants, and what is known of each before fitting.

use std::{path::Path, sync::LazyLock};

use kernelpack_kernels::Transfer;
use kernelpack_profiles::GpuSpec;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result, support::files};

/// What hardware documentation and microbenchmarks suggest for a constant. A fit never leaves the range.
pub(super) struct Prior {
    pub name: &'static str,
    pub least: f64,
    pub likely: f64,
    pub most: f64,
}

macro_rules! constants {
    ($($(#[doc = $doc:literal])+ $name:ident: $least:literal < $likely:literal < $most:literal,)+) => {
        /// What the model cannot count.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Constants {
            $($(#[doc = $doc])+ pub(super) $name: f64,)+
        }

        pub(super) const PRIORS: &[Prior] =
            &[$(Prior { name: stringify!($name), least: $least, likely: $likely, most: $most }),+];

        impl Constants {
            /// Takes the values in the order of [`PRIORS`].
            pub(super) fn from_values([$($name),+]: [f64; PRIORS.len()]) -> Self {
                Self { $($name),+ }
            }

            pub(super) fn values(&self) -> [f64; PRIORS.len()] {
                [$(self.$name),+]
            }
        }
    };
}

constants! {

    /// The share of their peak that the math units reach when nothing else holds them up.
    math_efficiency: 0.8 < 0.97 < 1.0,
    /// Issue slots for one copy from global memory, with its address and predicate.
    copy_slots: 1.0 < 4.0 < 16.0,
    /// Cycles of the load unit for one copy, besides moving its bytes.
    copy_cycles: 0.25 < 2.0 < 12.0,
    /// Issue slots for the loop's own counting and branching in one K step.
    loop_slots: 8.0 < 22.0 < 80.0,
    /// Issue slots to find a block's tile and set up its addresses.
    prologue_slots: 120.0 < 250.0 < 800.0,
    /// Issue slots in which Triton scales, converts and stages one accumulator. It enters no estimate of ours.
    epilogue_slots: 1.0 < 3.0 < 12.0,
    /// Extra issue slots for each instruction of a loop that has outgrown the instruction cache.
    fetch_slots: 0.05 < 0.5 < 3.0,
    /// Cycles of the load unit for each spilled register of a warp in one K step.
    spill_cycles: 1.0 < 6.0 < 60.0,
    /// Cycles from the barrier of a K step until the first product starts.
    barrier_cycles: 10.0 < 60.0 < 300.0,

    /// Cycles from one instruction of a warp to its next, math aside, as most wait for the one before.
    lone_issue_cycles: 1.0 < 2.5 < 6.0,
    /// Cycles in which a block starts and ends without using any unit, besides waiting for memory.
    block_cycles: 50.0 < 500.0 < 4000.0,
    /// The latency of a load that hits L2.
    l2_latency_ns: 140.0 < 220.0 < 500.0,
    /// What a miss adds to it.
    dram_latency_ns: 160.0 < 250.0 < 700.0,
    /// The share of a K step's work that has passed when Triton issues its copies. It enters no estimate of ours.
    copy_delay: 0.1 < 0.5 < 1.5,
    /// Bytes a cycle that one multiprocessor can draw from L2.
    port_bytes_per_cycle: 24.0 < 48.0 < 64.0,
    /// Bytes a cycle that each multiprocessor of an A100 gets when all draw on L2.
    l2_bytes_per_cycle: 20.0 < 32.0 < 48.0,
    /// What each request for a cache line costs L2, as bytes.
    l2_request_bytes: 1.0 < 12.0 < 100.0,
    /// How much more L2 an operand costs whose rows do not start on a sector, as a share.
    misalignment: 0.05 < 0.5 < 1.5,
    /// The share of L2 that keeps data for reuse. Partitions hold copies of each other's lines.
    l2_share: 0.2 < 0.5 < 1.0,
    /// How far the blocks of a wave drift apart, as a share of the sum's length.
    drift: 0.002 < 0.015 < 0.5,
    /// The share of their common reads that blocks repeat once they are further apart than L2 holds.
    drift_loss: 0.2 < 0.7 < 1.0,
    /// The share of the power limit that saturated tensor cores draw by themselves, at the sustained clock.
    math_power: 0.3 < 0.7 < 1.0,
    /// The energy of a byte from L2, in cycles of one multiprocessor's saturated tensor cores.
    l2_byte_energy: 0.001 < 0.006 < 0.04,

    /// The share of its peak that DRAM reaches on long runs of addresses.
    dram_efficiency: 0.7 < 0.88 < 0.95,
    /// How much more DRAM runs of half a line cost, as a share. It falls with the square of the length.
    short_runs: 0.02 < 0.2 < 1.0,
    /// How badly other instructions fill the gaps between math instructions.
    issue_leak: 0.05 < 0.3 < 0.95,
    /// How badly shared-memory traffic overlaps with issuing.
    shared_leak: 0.05 < 0.3 < 0.95,
    /// How badly a block's work hides its own latencies.
    latency_leak: 0.05 < 0.2 < 0.95,
    /// How badly resident blocks fill each other's idle time.
    block_leak: 0.05 < 0.3 < 0.95,
    /// How badly traffic to L2 and DRAM overlaps with the multiprocessors' work.
    memory_leak: 0.05 < 0.2 < 0.95,

    /// What a dependent launch takes on a busy stream, beside its blocks.
    dependent_launch_us: 0.1 < 1.5 < 3.0,
    /// What is left of the leaks within a block, where a producer feeds it by TMA.
    tma_leak_share: 0.02 < 1.0 < 3.0,
    /// What TMA draws through a multiprocessor's port, relative to its threads.
    tma_port_share: 0.5 < 1.0 < 2.5,
    /// What a line that TMA writes costs shared memory, in wavefronts.
    tma_wavefronts: 0.05 < 1.0 < 2.0,
    /// Cycles from a warpgroup's last product until it can use the sums.
    drain_cycles: 20.0 < 66.0 < 400.0,
    /// Cycles of a barrier that orders a cluster's memory accesses.
    cluster_barrier_cycles: 60.0 < 180.0 < 2500.0,
    /// Cycles for one batch of loads from another block's shared memory.
    cluster_load_cycles: 60.0 < 180.0 < 1500.0,
    /// Trips to L2 in which a part of a split tile counts itself in: its stores land, and its addition returns.
    counter_round_trips: 1.0 < 2.0 < 10.0,
    /// What a byte costs that TMA stores in rows shorter than a line, relative to one in whole lines.
    narrow_store_cost: 0.5 < 1.0 < 6.0,
    /// What a byte costs L2 that TMA gathers from overlapping windows, relative to one of a matrix.
    im2col_cost: 0.5 < 1.0 < 3.0,
}

/// Every file has so many of the first. The first release knew no others.
const REQUIRED: usize = 30;

static ON_TRITON: LazyLock<Constants> = LazyLock::new(|| built_in(include_str!("fitted.toml")));
static ON_HOPPER: LazyLock<Constants> = LazyLock::new(|| built_in(include_str!("fitted-hopper.toml")));

fn built_in(text: &str) -> Constants {
    Constants::parse(text).expect("the model's tests parse both files")
}

impl Default for Constants {
    /// Those that were fitted to Triton's kernels.
    fn default() -> Self {
        *ON_TRITON
    }
}

impl Constants {
    /// The built-in ones for the builder's own kernels on a GPU. Only Hopper has timed those.
    pub fn for_gpu(gpu: &GpuSpec) -> Self {
        if gpu.sm() == 90 { *ON_HOPPER } else { *ON_TRITON }
    }

    /// As they hold for kernels with this transfer. A ring of stages keeps TMA and the consumers out of each other's way.
    pub(super) fn for_transfer(mut self, transfer: Transfer) -> Self {
        if transfer == Transfer::Tma {
            for leak in [&mut self.issue_leak, &mut self.shared_leak, &mut self.latency_leak] {
                *leak *= self.tma_leak_share;
            }
            self.port_bytes_per_cycle *= self.tma_port_share;
        }
        self
    }

    /// Reads a file that [`Constants::to_toml`] wrote.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text(path)?).map_err(|error| error.at(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let given: toml::Table = text.parse().or_input("not the cost model's constants")?;
        let missing = PRIORS[REQUIRED..].iter().filter(|prior| !given.contains_key(prior.name));
        let missing: String = missing.map(|prior| format!("\n{} = {:?}", prior.name, prior.likely)).collect();
        let constants: Self = toml::from_str(&format!("{text}{missing}"))
            .map_err(crate::support::with_suggestion)
            .or_input("not the cost model's constants")?;
        for (value, Prior { name, least, most, .. }) in constants.values().into_iter().zip(PRIORS) {
            if !(*least..=*most).contains(&value) {
                return Err(Error::input(format!("`{name}` is {value}, and must be from {least} to {most}")));
            }
        }
        Ok(constants)
    }

    /// One `name = value` line for each constant.
    pub fn to_toml(&self) -> String {
        self.values()
            .iter()
            .zip(PRIORS)
            .map(|(value, prior)| format!("{} = {value:?}\n", prior.name))
            .collect()
    }
}
