//! Global memory that the block's own asynchronous copies may still be using.

use std::ops::Range;

use super::{Kind, Monitor};
use crate::FaultKind;
use crate::error::Outcome;
use crate::lanes::WARP;

struct Transfer {
    bytes: Range<u64>,
    kind: Kind,
    agent: usize,
    time: u32,
    line: u32,
}

/// The transfers in one allocation, and a range that covers them all, which rules out most accesses at once.
struct Cluster {
    hull: Range<u64>,
    written: bool,
    transfers: Vec<Transfer>,
}

#[derive(Default)]
pub struct InFlight(Vec<Cluster>);

/// A cluster forgets its older half at this size. That is far more than a pipeline keeps in flight.
const MAX_TRANSFERS: usize = 1 << 15;

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Monitor {
    /// Notes the global side of an asynchronous copy.
    #[inline]
    pub fn transfer(&mut self, kind: Kind, thread: usize, bytes: Range<u64>, line: u32) {
        let (agent, time) =
            if kind == Kind::BulkLoad { self.loading } else { (self.agent(kind.queue(), thread), self.now) };
        let clusters = &mut self.global.0;
        let region = crate::memory::region_of(bytes.start);
        let index =
            clusters.iter().position(|cluster| crate::memory::region_of(cluster.hull.start) == region);
        let index = index.unwrap_or_else(|| {
            clusters.push(Cluster { hull: bytes.clone(), written: false, transfers: Vec::new() });
            clusters.len() - 1
        });
        let Cluster { hull, written, transfers } = &mut clusters[index];
        *hull = hull.start.min(bytes.start)..hull.end.max(bytes.end);
        *written |= kind == Kind::BulkStore;
        if transfers.len() == MAX_TRANSFERS {
            transfers.drain(..MAX_TRANSFERS / 2);
        }
        transfers.push(Transfer { bytes, kind, agent, time, line });
    }

    /// Checks an ordinary access: nothing may write what a copy reads, or touch what it writes, until it is done.
    #[inline]
    pub fn check_global(&self, thread: usize, bytes: Range<u64>, writes: bool) -> Outcome {
        let clusters = self
            .global
            .0
            .iter()
            .filter(|cluster| (writes || cluster.written) && overlap(&cluster.hull, &bytes));
        for Transfer { bytes: used, kind, agent, time, line } in
            clusters.flat_map(|cluster| &cluster.transfers)
        {
            if overlap(used, &bytes)
                && (writes || *kind == Kind::BulkStore)
                && !self.knows(thread, *kind, *agent, *time)
            {
                let message =
                    format!("the {} at line {line} may still be using this global memory", kind.name());
                return Err(FaultKind::InFlight.at(thread % WARP, bytes.start, message));
            }
        }
        Ok(())
    }
}
