//! Races in global memory between the blocks of a launch.
//!
//! Clusters run at once, on several threads, so each only logs its accesses. The logs are compared when the launch
//! has ended, and only for allocations that it wrote. Past its limits the check misses races; it never invents one.

use std::collections::{BTreeMap, BTreeSet};

use super::Kind;
use super::clock::Times;
use super::releases::{ReleaseId, Releases};
use crate::error::Trap;
use crate::grid::Grid;
use crate::lanes::WARP;
use crate::{Fault, FaultKind};

/// The clusters that keep a log: the first in the launch's order.
pub const LOGGED_CLUSTERS: u64 = 1 << 12;
/// The most runs in all their logs together, for each allocation and role.
pub const LOGGED_RUNS: usize = 1 << 19;
/// The steps that a comparison may take. Blocks that all use the same bytes, in order, would need many more.
const MAX_STEPS: u64 = 1 << 25;

/// What decides whether two accesses conflict. A strong one is atomic, volatile, or has a scope beyond its block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Write,
    StrongWrite,
    Read,
    StrongRead,
}

/// The accesses of neighbouring lanes to neighbouring bytes, or to the same ones; or one row of a bulk copy.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: u64,
    pub bytes: u32,
    pub time: u32,
    pub line: u32,
    /// What the threads knew then: an index into the log's views.
    pub view: u32,
    /// Of what a weak write stored; see [`digest`].
    pub digest: u32,
    /// Those of the first lane.
    pub agent: u32,
    pub thread: u16,
    pub turn: u16,
    pub lanes: u8,
    /// The bytes from one lane's access to the next one's: their size, or 0.
    pub stride: u8,
    pub kind: Kind,
}

impl Run {
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.start + u64::from(self.bytes)
    }

    /// The lanes, counted from the first, that touch bytes of another run.
    fn lanes_in(&self, other: &Self) -> std::ops::Range<usize> {
        let (from, to) = (other.start.saturating_sub(self.start), other.end().min(self.end()) - self.start);
        match u64::from(self.stride) {
            0 => 0..self.lanes.into(),
            stride => (from / stride) as usize..to.div_ceil(stride) as usize,
        }
    }
}

/// Adds a word, or a narrower value, to a hash of what a run stored.
#[inline(always)]
pub fn digest(so_far: u32, word: u32) -> u32 {
    (so_far ^ word).wrapping_mul(0x9E37_79B1).rotate_left(15)
}

pub fn digest_bytes(so_far: u32, bytes: &[u8]) -> u32 {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
    bytes.chunks(4).map(word).fold(so_far, digest)
}

/// The part of a thread's clock that can order it after another block.
#[derive(Default)]
pub struct View {
    pub done: Times,
    pub acquired: Vec<ReleaseId>,
}

/// What one cluster did to global memory.
#[derive(Default)]
pub struct Log {
    pub turn: u16,
    /// For each allocation, by its region, the runs of each [`Role`].
    pub regions: Vec<(u64, [Vec<Run>; 4])>,
    pub views: Vec<View>,
}

/// Writes in the order of their addresses, each with the furthest end up to it.
struct Writes<'r>(Vec<(u64, u64, &'r Run)>);

impl<'r> Writes<'r> {
    fn new(runs: impl Iterator<Item = &'r Run>) -> Self {
        let mut writes: Vec<_> = runs.map(|run| (run.start, run.end(), run)).collect();
        writes.sort_unstable_by_key(|&(start, ..)| start);
        (1..writes.len()).for_each(|index| writes[index].1 = writes[index].1.max(writes[index - 1].1));
        Self(writes)
    }

    /// Those of the first `count` that may reach past an address.
    fn reaching(&self, count: usize, address: u64) -> impl Iterator<Item = &'r Run> {
        self.0[..count].iter().rev().take_while(move |&&(_, end, _)| end > address).map(|&(.., run)| run)
    }

    /// Each of the runs, beside each write that may overlap it.
    fn beside(&self, runs: impl Iterator<Item = &'r Run>) -> impl Iterator<Item = [&'r Run; 2]> {
        runs.filter(|_| !self.0.is_empty()).flat_map(|run| {
            let count = self.0.partition_point(|&(start, ..)| start < run.end());
            self.reaching(count, run.start).map(move |write| [write, run])
        })
    }

    fn pairs(&self) -> impl Iterator<Item = [&'r Run; 2]> {
        let writes = self.0.iter().enumerate();
        writes
            .flat_map(|(index, &(start, _, run))| self.reaching(index, start).map(move |write| [write, run]))
    }
}

struct Comparison<'a> {
    grid: &'a Grid<'a>,
    /// By turn.
    logs: &'a [Log],
    releases: &'a Releases,
    /// For a view of a cluster, the releases of each cluster that come before it.
    histories: BTreeMap<(u16, u32), BTreeMap<u64, Vec<&'a Times>>>,
    steps: u64,
}

/// Compares the logs of a launch that has ended.
pub fn find_race(grid: &Grid, mut logs: Vec<Log>, releases: &Releases) -> Option<Box<Fault>> {
    if releases.is_incomplete() {
        return None;
    }
    logs.sort_unstable_by_key(|log| log.turn);
    let regions = || logs.iter().flat_map(|log| &log.regions);
    let is_written = |runs: &[Vec<Run>; 4]| runs[..Role::Read as usize].iter().any(|runs| !runs.is_empty());
    let written: BTreeSet<u64> =
        regions().filter(|(_, runs)| is_written(runs)).map(|&(region, _)| region).collect();
    let mut comparison = Comparison { grid, logs: &logs, releases, histories: BTreeMap::new(), steps: 0 };
    for region in written {
        let runs = |role: Role| {
            regions()
                .filter(move |(other, _)| *other == region)
                .flat_map(move |(_, runs)| &runs[role as usize])
        };
        let [weak, strong] = [Role::Write, Role::StrongWrite].map(|role| Writes::new(runs(role)));
        let others = [Role::StrongWrite, Role::Read, Role::StrongRead].into_iter().flat_map(runs);
        for [a, b] in weak.pairs().chain(weak.beside(others)).chain(strong.beside(runs(Role::Read))) {
            comparison.steps += 1;
            if comparison.steps > MAX_STEPS {
                return None;
            } else if comparison.is_race(a, b) {
                return Some(if (a.turn, a.thread) < (b.turn, b.thread) {
                    fault(grid, a, b)
                } else {
                    fault(grid, b, a)
                });
            }
        }
    }
    None
}

impl Comparison<'_> {
    fn is_race(&mut self, a: &Run, b: &Run) -> bool {
        let block = |run: &Run| (run.turn, usize::from(run.thread) / WARP / self.grid.warps_per_rank());
        let conflicts = a.start < b.end() && b.start < a.end() && block(a) != block(b);
        conflicts && !self.is_before(a, b) && !self.is_before(b, a) && !self.store_the_same(a, b)
    }

    fn is_before(&mut self, earlier: &Run, later: &Run) -> bool {
        let Some(view) = self.logs[usize::from(later.turn)].views.get(later.view as usize) else {
            return false;
        };
        let history = self.histories.entry((later.turn, later.view)).or_insert_with(|| {
            let mut history = self.releases.history(&view.acquired);
            self.steps += history.values().map(|releases| 8 * releases.len() as u64).sum::<u64>();
            history.entry(later.turn.into()).or_default().push(&view.done);
            history
        });
        let known = history.get(&earlier.turn.into()).map_or(&[][..], Vec::as_slice);
        let is_known =
            |lane| known.iter().any(|done| done.get(earlier.agent as usize + lane) >= earlier.time);
        earlier.lanes_in(later).all(is_known)
    }

    /// As in shared memory, two stores of one value are no race.
    fn store_the_same(&mut self, a: &Run, b: &Run) -> bool {
        let stands = |run: &Run| {
            let mut bytes = vec![0; run.bytes as usize];
            let found = self.grid.memory.find(run.start, run.bytes.into());
            found.iter().for_each(|allocation| allocation.read(run.start, &mut bytes));
            let each_lane = if run.stride == 0 { bytes.len() } else { run.stride.into() };
            bytes.chunks(each_lane).fold(0, digest_bytes) == run.digest
        };
        self.steps += u64::from(a.bytes + b.bytes) / 8;
        [a, b].iter().all(|run| matches!(run.kind, Kind::Store | Kind::BulkWrite))
            && ((a.start, a.bytes, a.digest) == (b.start, b.bytes, b.digest) || stands(a) && stands(b))
    }
}

fn fault(grid: &Grid, other: &Run, this: &Run) -> Box<Fault> {
    let thread = |run: &Run, other| usize::from(run.thread) + run.lanes_in(other).start;
    let threads = grid.warps_per_rank() * WARP;
    let block = grid.block(grid.cluster_at(other.turn.into()), thread(other, this) / threads);
    let message = format!(
        "no release and acquire order this {} and the {} by thread {} of block {block:?} at line {}",
        this.kind.name(),
        other.kind.name(),
        thread(other, this) % threads,
        other.line
    );
    let (thread, address) = (thread(this, other), Some(this.start.max(other.start)));
    let trap = Trap { kind: FaultKind::GlobalRace, lane: thread % WARP, address, message };
    grid.fault(this.turn.into(), thread / WARP, grid.program.at_line(this.line), trap)
}
