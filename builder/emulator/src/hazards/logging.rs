//! Keeps a cluster's log of global accesses, which `races` compares with the others.

use std::rc::Rc;

use super::clock::Clock;
use super::races::{LOGGED_CLUSTERS, LOGGED_RUNS, Log, Role, Run, View, digest, digest_bytes};
use super::{Kind, Monitor};
use crate::grid::Grid;
use crate::lanes::{Lanes, WARP, each};
use crate::machine::Words;
use crate::memory::region_of;

/// The view of a thread that nothing orders after another block.
const NO_VIEW: u32 = u32::MAX;

pub struct Logger {
    log: Log,
    /// For each allocation and role.
    max_runs: usize,
    /// The clock behind the last view.
    viewed: Option<Rc<Clock>>,
    has_peers: bool,
}

impl Logger {
    /// None for a cluster that has no other block to race with, or that comes too late in the order.
    pub fn new(grid: &Grid, turn: u64) -> Option<Self> {
        let has_peers = grid.ranks() > 1;
        ((has_peers || grid.turns() > 1) && turn < LOGGED_CLUSTERS).then(|| Self {
            log: Log { turn: turn as u16, ..Log::default() },
            max_runs: LOGGED_RUNS / grid.turns().min(LOGGED_CLUSTERS) as usize,
            viewed: None,
            has_peers,
        })
    }

    /// Adds a run, which gets its turn and its view here.
    #[inline]
    fn push(&mut self, role: Role, clock: &Rc<Clock>, mut run: Run) {
        let (Log { turn, regions, views }, region) = (&mut self.log, region_of(run.start));
        let index = regions.iter().position(|&(other, _)| other == region).unwrap_or_else(|| {
            regions.push((region, Default::default()));
            regions.len() - 1
        });
        let runs = &mut regions[index].1[role as usize];
        if runs.len() == self.max_runs {
            return;
        }
        if self.has_peers || !clock.acquired.is_empty() {
            if !self.viewed.as_ref().is_some_and(|viewed| Rc::ptr_eq(viewed, clock)) {
                views.push(View { done: clock.done.clone(), acquired: clock.acquired.clone() });
                self.viewed = Some(clock.clone());
            }
            run.view = views.len() as u32 - 1;
        }
        runs.push(Run { turn: *turn, ..run });
    }
}

/// What a global access is, apart from its place.
#[derive(Clone, Copy)]
pub struct Use {
    pub kind: Kind,
    pub is_strong: bool,
    pub line: u32,
}

impl Use {
    fn role(self) -> Role {
        match (matches!(self.kind, Kind::Store | Kind::Atomic | Kind::BulkWrite), self.is_strong) {
            (true, false) => Role::Write,
            (true, true) => Role::StrongWrite,
            (false, false) => Role::Read,
            (false, true) => Role::StrongRead,
        }
    }
}

impl Monitor {
    pub fn take_log(&mut self) -> Option<Log> {
        self.logger.take().map(|logger| logger.log)
    }

    #[inline(always)]
    fn begin_run(&self, Use { kind, line, .. }: Use, thread: usize, start: u64, bytes: u32) -> Run {
        let (agent, time) = self.stamp(kind, thread);
        let (agent, thread) = (agent as u32, thread as u16);
        Run {
            start,
            bytes,
            time,
            line,
            view: NO_VIEW,
            digest: 0,
            agent,
            thread,
            turn: 0,
            lanes: 1,
            stride: 0,
            kind,
        }
    }

    /// Logs one thread's access, with the data if it writes.
    pub fn log_row(&mut self, what: Use, thread: usize, start: u64, bytes: u32, data: &[u8]) {
        let run = self.begin_run(what, thread, start, bytes);
        if let Some(logger) = &mut self.logger {
            logger.push(what.role(), &self.clocks[thread], Run { digest: digest_bytes(0, data), ..run });
        }
    }

    /// Logs one instruction's accesses of `bytes` each, with the data if it stores.
    pub fn log_lanes(
        &mut self,
        what: Use,
        warp: usize,
        addresses: &[u64; WARP],
        (mut lanes, bytes): (Lanes, u32),
        data: Option<&Words>,
    ) {
        while self.logger.is_some()
            && let Some(first) = each(lanes).next()
        {
            let (clocks, start) = (&self.clocks[warp * WARP..][..WARP], addresses[first]);
            let is_broadcast = data.is_none() && addresses.get(first + 1) == Some(&start);
            let stride = if is_broadcast { 0 } else { bytes };
            let follows = |&lane: &usize| {
                addresses[lane] == start + u64::from(stride) * (lane - first) as u64
                    && Rc::ptr_eq(&clocks[lane], &clocks[first])
            };
            let count =
                (first..first + (lanes >> first).trailing_ones() as usize).take_while(follows).count();
            lanes &= !(Lanes::MAX >> (WARP - count) << first);
            let mut run =
                self.begin_run(what, warp * WARP + first, start, bytes + stride * (count as u32 - 1));
            (run.lanes, run.stride) = (count as u8, stride as u8);
            if let Some(words) = data {
                let rows = &words[..bytes.div_ceil(4) as usize];
                run.digest = (first..first + count)
                    .flat_map(|lane| rows.iter().map(move |row| row[lane]))
                    .fold(0, digest);
            }
            self.logger.iter_mut().for_each(|logger| logger.push(what.role(), &clocks[first], run));
        }
    }
}
