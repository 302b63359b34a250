//! What it takes to add up the parts of a tile that is split along k, after the last of them is done.

use kernelpack_kernels::Traits;

use super::{
    Constants,
    hand_set::{self, ours},
    hardware::{WARP, WAVEFRONT_BYTES},
};

/// A tile's sums as they travel: register by register, padding included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Partial {
    pub bytes: f64,
    /// Those that each have outputs of their own.
    warps: f64,
    /// Of each of their threads.
    words: f64,
    counter_round_trips: f64,
    cluster_barrier_cycles: f64,
    cluster_load_cycles: f64,
}

impl Partial {
    pub fn new(&Traits { block, warps, dtype, .. }: &Traits, constants: &Constants) -> Self {
        let Constants { counter_round_trips, cluster_barrier_cycles, cluster_load_cycles, .. } = *constants;
        let bytes = f64::from(block.m) * f64::from(block.n) * f64::from(dtype.accumulator().bytes());
        let warps = f64::from(warps.m) * f64::from(warps.n);
        Self {
            bytes,
            warps,
            words: bytes / (4.0 * warps * f64::from(WARP)),
            counter_round_trips,
            cluster_barrier_cycles,
            cluster_load_cycles,
        }
    }

    /// The waits of a thread that loads so many parts.
    fn round_trips(self, parts: f64) -> f64 {
        libm::ceil(parts * self.words / ours::REDUCTION_WORDS_IN_FLIGHT)
    }

    /// The cycles through the workspace. At each level of the tree one block counts itself in, and reads a group.
    pub fn through_workspace(self, parts: u64, l2_latency: f64, cycles_per_byte: f64) -> f64 {
        let levels = std::iter::successors(Some(parts), |left| Some(left.div_ceil(ours::REDUCTION_FAN_IN)));
        let level = |left: u64| {
            let group = left.min(ours::REDUCTION_FAN_IN) as f64;
            let reading =
                (self.round_trips(group) * l2_latency).max(l2_latency + group * self.bytes * cycles_per_byte);
            let writing = if left < parts { self.bytes * cycles_per_byte } else { 0.0 };
            writing + self.counter_round_trips * l2_latency + reading
        };
        levels.take_while(|left| *left > 1).map(level).sum()
    }

    /// The cycles within a cluster. Each block writes its part, and reads all parts for its share of the warps.
    pub fn within_cluster(self, parts: f64) -> f64 {
        let from_others = libm::ceil(self.warps / parts) / self.warps * (parts - 1.0) * self.bytes;
        let waiting = parts * self.round_trips(1.0) * self.cluster_load_cycles;
        self.bytes / WAVEFRONT_BYTES
            + ours::CLUSTER_BARRIERS * self.cluster_barrier_cycles
            + waiting.max(from_others / hand_set::CLUSTER_BYTES_PER_CYCLE)
    }
}
