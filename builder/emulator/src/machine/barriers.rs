//! The counting of named barriers, of the cluster's barrier and of mbarriers.

use crate::hazards::Monitor;
use crate::lanes::{Lanes, each};

/// A set of the warps of a block, one bit for each.
type Warps = u32;

#[derive(Clone, Copy, Default)]
struct Barrier {
    arrived: Warps,
    /// Those of the arrived warps that wait.
    waiting: Warps,
    /// The warps that complete it; `None` for all that have not exited.
    expected: Option<u32>,
    /// The threads whose predicate was true, and all that voted, for `bar.red`.
    votes: [u32; 2],
}

/// The named barriers of a block. Its methods take warps as the cluster numbers them.
#[derive(Default)]
pub struct Barriers {
    first_warp: usize,
    barriers: [Barrier; Self::COUNT],
    live: Warps,
    /// For a warp whose barrier has completed and that has not yet moved on: the votes there.
    released: [Option<[u32; 2]>; 32],
}

impl Barriers {
    pub const COUNT: usize = 16;

    pub fn new(first_warp: usize, warps: usize) -> Self {
        Self { first_warp, live: Warps::MAX >> (32 - warps), ..Self::default() }
    }

    /// Whether the warp has arrived at this barrier already, and is trying its instruction again.
    pub fn holds(&self, id: usize, warp: usize) -> bool {
        let warp = warp - self.first_warp;
        self.barriers[id].waiting >> warp & 1 != 0 || self.released[warp].is_some()
    }

    pub fn arrive(
        &mut self,
        id: usize,
        warp: usize,
        expected: Option<u32>,
        waits: bool,
        votes: [u32; 2],
    ) -> Result<(), String> {
        let (all, warp) = (self.live.count_ones(), warp - self.first_warp);
        let barrier = &mut self.barriers[id];
        if barrier.arrived >> warp & 1 != 0 {
            return Err(format!("the warp arrives at barrier {id} twice before it completes"));
        }
        if barrier.arrived != 0 && barrier.expected.unwrap_or(all) != expected.unwrap_or(all) {
            return Err(format!("the warps at barrier {id} disagree on its thread count"));
        }
        barrier.arrived |= 1 << warp;
        barrier.waiting |= u32::from(waits) << warp;
        barrier.expected = expected;
        barrier.votes = [barrier.votes[0] + votes[0], barrier.votes[1] + votes[1]];
        Ok(())
    }

    /// Releases the barrier's warps if enough have arrived.
    pub fn settle(&mut self, id: usize, monitor: &mut Option<Monitor>) {
        let Barrier { arrived, waiting, expected, votes } = self.barriers[id];
        let complete =
            expected.map_or(arrived & self.live == self.live, |count| arrived.count_ones() == count);
        if arrived != 0 && complete {
            self.barriers[id] = Barrier::default();
            each(waiting).for_each(|warp| self.released[warp] = Some(votes));
            if let Some(monitor) = monitor {
                monitor.complete_barrier(id, self.first_warp, waiting);
            }
        }
    }

    /// Lets a released warp move on, with the votes.
    pub fn leave(&mut self, warp: usize) -> Option<[u32; 2]> {
        self.released[warp - self.first_warp].take()
    }

    /// A barrier of the whole block does not wait for a warp that has exited.
    pub fn exit(&mut self, warp: usize, monitor: &mut Option<Monitor>) {
        self.live &= !(1 << (warp - self.first_warp));
        (0..Self::COUNT).for_each(|id| self.settle(id, monitor));
    }

    pub fn describe(&self, id: usize) -> String {
        let Barrier { arrived, expected, .. } = self.barriers[id];
        let expected = expected.unwrap_or(self.live.count_ones());
        format!("barrier {id} has {} of its {expected} warps, and no other can arrive", arrived.count_ones())
    }
}

/// `barrier.cluster`, which counts threads. Each list has the lanes of every warp of the cluster.
#[derive(Default)]
pub struct ClusterBarrier {
    live: Vec<Lanes>,
    /// The live threads that have yet to arrive in this phase.
    missing: Vec<Lanes>,
    /// Those that have arrived, and not waited since.
    arrived: Vec<Lanes>,
}

impl ClusterBarrier {
    pub fn new(live: Vec<Lanes>) -> Self {
        Self { missing: live.clone(), arrived: vec![0; live.len()], live }
    }

    /// Fails with the lanes that have not waited since they last arrived.
    pub fn arrive(&mut self, warp: usize, lanes: Lanes, monitor: &mut Option<Monitor>) -> Result<(), Lanes> {
        if self.arrived[warp] & lanes != 0 {
            return Err(self.arrived[warp] & lanes);
        }
        self.arrived[warp] |= lanes;
        self.count(warp, lanes, monitor);
        Ok(())
    }

    /// A thread that exits counts as arrived, in this phase and in every later one.
    pub fn exit(&mut self, warp: usize, lanes: Lanes, monitor: &mut Option<Monitor>) {
        self.live[warp] &= !lanes;
        if let Some(monitor) = monitor {
            monitor.exit(warp, lanes & self.missing[warp], lanes & !self.missing[warp]);
        }
        self.count(warp, lanes, monitor);
    }

    fn count(&mut self, warp: usize, lanes: Lanes, monitor: &mut Option<Monitor>) {
        self.missing[warp] &= !lanes;
        if self.missing.iter().all(|&lanes| lanes == 0) {
            self.missing.clone_from(&self.live);
            monitor.iter_mut().for_each(Monitor::complete_cluster_barrier);
        }
    }

    /// Lets lanes move on if the phase in which they arrived is complete, and says whether it did.
    pub fn leave(&mut self, warp: usize, lanes: Lanes) -> bool {
        let is_complete = lanes & self.arrived[warp] & self.missing[warp] == lanes;
        if is_complete {
            self.arrived[warp] &= !lanes;
        }
        is_complete
    }

    pub fn describe(&self) -> String {
        let missing: u32 = self.missing.iter().map(|lanes| lanes.count_ones()).sum();
        format!("{missing} threads of the cluster neither arrive at its barrier nor exit")
    }
}

pub struct Mbarrier {
    /// The arrivals that each phase takes.
    pub expected: u32,
    pub pending: u32,
    /// Bytes that were announced and have not come; negative while copies are ahead of the announcement.
    pub pending_bytes: i64,
    /// The phases completed so far.
    pub phase: u64,
}

impl Mbarrier {
    /// The limit of the arrival count, and of the pending bytes in either direction.
    pub const MAX_COUNT: u32 = (1 << 20) - 1;

    /// Starts the next phase if nothing is pending, and says whether it did.
    pub fn settle(&mut self) -> bool {
        let complete = self.pending == 0 && self.pending_bytes == 0;
        if complete {
            (self.pending, self.phase) = (self.expected, self.phase + 1);
        }
        complete
    }

    pub fn describe(&self) -> String {
        let Self { expected, pending, pending_bytes, phase } = self;
        format!(
            "phase {phase} of this mbarrier cannot complete: {pending} of {expected} arrivals \
             and {pending_bytes} bytes are pending"
        )
    }
}
