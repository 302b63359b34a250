//! The cluster's barrier, and the time in which a block's shared memory exists.

use std::rc::Rc;

use super::clock::Clock;
use super::{Monitor, Signals};
use crate::FaultKind;
use crate::error::{Outcome, Trap};
use crate::lanes::{Lanes, WARP};
use crate::machine::rank_of;

/// The ordering that `barrier.cluster` carries.
#[derive(Default)]
pub struct ClusterSignals {
    gathering: Clock,
    /// From threads that exited after their arrival, which counts for the next phase.
    departed: Clock,
    completed: Clock,
}

/// A thread's access to another block.
#[derive(Clone, Copy)]
pub struct Visit {
    time: u32,
    address: u32,
    line: u32,
}

/// A trap with the thread and the line that it concerns.
type Late = (usize, u32, Box<Trap>);

impl Monitor {
    pub fn arrive_at_cluster_barrier(&mut self, warp: usize, lanes: Lanes, releases: bool) {
        let mut clock = std::mem::take(&mut self.cluster_barrier.gathering);
        self.arrive(&mut clock, warp, lanes, releases);
        self.cluster_barrier.gathering = clock;
    }

    /// An exit arrives and releases nothing. The `arrived` lanes have had their part in the current phase.
    pub fn exit(&mut self, warp: usize, missing: Lanes, arrived: Lanes) {
        let mut signals = std::mem::take(&mut self.cluster_barrier);
        for (clock, lanes) in [(&mut signals.gathering, missing), (&mut signals.departed, arrived)] {
            // What it tells matters only to other blocks.
            if lanes != 0 && self.threads > self.threads_per_block {
                self.report_progress(clock, warp, lanes);
            }
        }
        self.cluster_barrier = signals;
    }

    pub fn complete_cluster_barrier(&mut self) {
        let ClusterSignals { gathering, departed, completed } = &mut self.cluster_barrier;
        completed.clone_from(gathering);
        gathering.join(departed);
    }

    pub fn pass_cluster_barrier(&mut self, warp: usize, lanes: Lanes) {
        let completed = std::mem::take(&mut self.cluster_barrier.completed);
        self.change_clocks(warp, lanes, |clock| clock.join(&completed));
        self.cluster_barrier.completed = completed;
    }

    /// Checks that the other block, whose memory a thread is about to use, has started.
    pub fn visit(&mut self, thread: usize, address: u32, line: u32) -> Outcome {
        let rank = rank_of(address);
        if self.clocks[thread].progress.started >> rank & 1 == 0 {
            let message = format!(
                "the block of rank {rank} may not have started: no barrier with it comes before this"
            );
            return Err(FaultKind::AbsentBlock.at(thread % WARP, address, message));
        }
        self.visits.resize(self.threads / self.threads_per_block * self.threads, None);
        self.visits[rank * self.threads + thread] = Some(Visit { time: self.now, address, line });
        Ok(())
    }

    /// Shared memory goes to another block when the last thread of its own exits, so nothing may still use it.
    pub fn check_exit(&self) -> Result<(), Late> {
        let unfinished = |thread: usize, line| {
            let message = "the block ends, and nothing has waited for this";
            Err((thread, line, FaultKind::InFlight.by(thread % WARP, message)))
        };
        for (thread, groups) in self.groups.iter().flat_map(|queue| queue.iter().enumerate()) {
            if let Some((_, line)) = groups.last.filter(|&(time, _)| time > groups.done) {
                return unfinished(thread, line);
            }
        }
        for Signals { agent, last_copies, .. } in self.mbarriers.values() {
            for (&rank, &(phase, thread, line)) in last_copies {
                if self.clocks_of(rank).iter().any(|clock| clock.has_executed(*agent, phase)) {
                    continue;
                } else if rank == self.rank(thread) {
                    return unfinished(thread, line);
                }
                return Err(ended(rank, thread, line, None));
            }
        }
        for (index, visit) in self.visits.iter().enumerate() {
            let (rank, thread) = (index / self.threads, index % self.threads);
            if let Some(Visit { time, address, line }) = *visit
                && !self.clocks_of(rank).iter().any(|clock| clock.has_executed(thread, time))
            {
                return Err(ended(rank, thread, line, Some(address)));
            }
        }
        Ok(())
    }

    fn clocks_of(&self, rank: usize) -> &[Rc<Clock>] {
        &self.clocks[rank * self.threads_per_block..][..self.threads_per_block]
    }
}

fn ended(rank: usize, thread: usize, line: u32, address: Option<u32>) -> Late {
    let message = format!("the block of rank {rank} may have ended: none of its threads waits for this");
    let trap =
        Trap { kind: FaultKind::AbsentBlock, lane: thread % WARP, address: address.map(u64::from), message };
    (thread, line, Box::new(trap))
}
