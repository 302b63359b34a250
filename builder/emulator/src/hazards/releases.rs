//! Releases and acquires through global memory, which order one cluster's work after another's.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Monitor;
use super::clock::{Clock, Times};
use crate::lanes::{Lanes, WARP, each};
use crate::machine::Order;

pub type ReleaseId = u32;

/// About the most words that the releases of a launch may take. Beyond that it is not searched for races.
const MAX_WORDS: usize = 1 << 23;
const WORDS_PER_RELEASE: usize = 128;

struct Release {
    /// That of its cluster.
    turn: u64,
    done: Times,
    /// Those that it acquired, and the one whose value it updated.
    after: Vec<ReleaseId>,
}

/// Those of a whole launch.
#[derive(Default)]
pub struct Releases {
    all: Vec<Release>,
    /// By address, what a read of the value there can acquire.
    heads: BTreeMap<u64, ReleaseId>,
    words: usize,
}

impl Releases {
    pub fn is_incomplete(&self) -> bool {
        self.words > MAX_WORDS
    }

    /// For each cluster, by its turn, what it released to someone who has acquired these.
    pub fn history(&self, acquired: &[ReleaseId]) -> BTreeMap<u64, Vec<&Times>> {
        let (mut history, mut pending) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::from_iter(acquired));
        // A release follows only earlier ones, so taking the latest first meets each once.
        while let Some(&id) = pending.pop_last() {
            let Release { turn, done, after } = &self.all[id as usize];
            history.entry(*turn).or_default().push(done);
            pending.extend(after);
        }
        history
    }
}

/// A warp's strong access to global memory.
pub struct Strong<'a> {
    pub warp: usize,
    pub addresses: &'a [u64; WARP],
    pub lanes: Lanes,
    pub bytes: u32,
    pub order: Order,
}

impl Monitor {
    /// Its reading half. A relaxed read leaves the acquiring to a fence.
    pub fn acquire_global(&mut self, releases: &mut Releases, access: &Strong) {
        let &Strong { warp, addresses, bytes, order, .. } = access;
        let mut lanes = if releases.is_incomplete() { 0 } else { access.lanes };
        while let Some(address) = each(lanes).next().map(|lane| addresses[lane]) {
            let same = each(lanes)
                .take_while(|&lane| addresses[lane] == address)
                .fold(0, |set, lane| set | 1 << lane);
            lanes &= !same;
            for (_, &id) in releases.heads.range(address..address + u64::from(bytes)) {
                let found = Rc::new(Clock { acquired: vec![id], ..Clock::default() });
                if order.acquires {
                    self.change_clocks(warp, same, |clock| {
                        clock.join(&found);
                        releases.words += clock.acquired.len() / WARP;
                    });
                } else {
                    self.observe(&found, warp, same);
                }
            }
        }
    }

    /// Its writing half. A relaxed write releases only what came before a fence, and an atomic operation also
    /// passes on what the value that it updates did.
    pub fn release_global(&mut self, releases: &mut Releases, turn: u64, access: &Strong, updates: bool) {
        for lane in each(access.lanes) {
            let (address, thread) = (access.addresses[lane], access.warp * WARP + lane);
            let head = releases.heads.remove(&address).filter(|_| updates);
            let clock = if releases.is_incomplete() {
                None
            } else if access.order.releases {
                let mut clock = Clock::default();
                self.release(&mut clock, access.warp, 1 << lane);
                Some(clock)
            } else {
                self.clocks[thread].released_by_fences()
            };
            let id = clock.map(|Clock { done, acquired: mut after, .. }| {
                after.extend(head);
                releases.words += WORDS_PER_RELEASE + after.len();
                releases.all.push(Release { turn, done, after });
                releases.all.len() as ReleaseId - 1
            });
            releases.heads.extend(id.or(head).map(|id| (address, id)));
        }
    }
}
