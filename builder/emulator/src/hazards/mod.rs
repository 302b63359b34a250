//! Finds hazards by happens-before order, so that the verdict does not depend on the order in which warps ran.
//!
//! Every access to shared memory leaves a record: the *agent* that made it, and the time. An agent is a thread, or
//! a stream of asynchronous work: a thread's `cp.async` copies, its bulk stores, a warpgroup's `wgmma`, or the
//! loads that signal one mbarrier. Each thread has a vector clock that says up to what time it knows each agent's
//! work to be done. Waits advance it, barriers pass it on, and an access is in order after a record only if the
//! clock covers that record.

mod clock;
mod global;
mod registers;
mod shadow;
mod sync;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use clock::Clock;
use global::InFlight;
pub use registers::RegisterMonitor;
use shadow::Record;

use crate::lanes::WARP;
use crate::machine::{Barriers, WARPGROUP};

/// What an access to shared memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Atomic,
    /// The write of a `cp.async`.
    Copy,
    /// The write of a bulk or tensor copy from global memory.
    BulkLoad,
    /// The read of a bulk or tensor copy to global memory.
    BulkStore,
    /// The read of a `wgmma`.
    Multiply,
    /// `mbarrier.init`, which reserves its bytes until they are invalidated.
    Init,
    /// Any other operation on a valid mbarrier.
    Signal,
    Invalidate,
}

/// Asynchronous work that a thread commits in groups and waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Copies,
    BulkStores,
    Multiplies,
}

const QUEUES: [Queue; 3] = [Queue::Copies, Queue::BulkStores, Queue::Multiplies];

impl Kind {
    #[inline(always)]
    fn writes(self) -> bool {
        !matches!(self, Self::Load | Self::BulkStore | Self::Multiply | Self::Signal)
    }

    /// Whether it goes through the async proxy, which sees ordinary writes only after a proxy fence.
    #[inline(always)]
    fn in_async_proxy(self) -> bool {
        matches!(self, Self::BulkLoad | Self::BulkStore | Self::Multiply)
    }

    #[inline(always)]
    fn queue(self) -> Option<Queue> {
        match self {
            Self::Copy => Some(Queue::Copies),
            Self::BulkStore => Some(Queue::BulkStores),
            Self::Multiply => Some(Queue::Multiplies),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Store => "store",
            Self::Atomic => "atomic operation",
            Self::Copy => "cp.async",
            Self::BulkLoad => "TMA load",
            Self::BulkStore => "TMA store",
            Self::Multiply => "wgmma",
            Self::Init => "mbarrier.init",
            Self::Signal => "mbarrier operation",
            Self::Invalidate => "mbarrier.inval",
        }
    }
}

/// One thread's access to bytes of one 16-byte chunk.
#[derive(Clone, Copy)]
pub struct Access {
    pub kind: Kind,
    pub thread: usize,
    pub address: u32,
    pub bytes: u32,
    pub line: u32,
}

/// One thread's view of one of its queues.
#[derive(Clone, Default)]
struct Groups {
    /// When each group that may be unfinished was committed.
    committed: VecDeque<u32>,
    /// The thread has waited for all that it issued up to this time.
    done: u32,
    /// The time and line of the last operation, if it must finish before the block does.
    last: Option<(u32, u32)>,
}

/// The ordering that an mbarrier carries.
#[derive(Default)]
struct Signals {
    agent: usize,
    /// Counts phases from 1, and goes on counting when the mbarrier is initialised again.
    phase: u32,
    /// What has been released in this phase and before it.
    gathering: Clock,
    /// What a successful wait acquires.
    completed: Rc<Clock>,
    /// The phase, thread and line of the last bulk load.
    last_load: Option<(u32, usize, u32)>,
}

/// Watches the shared memory and the synchronisation of one block.
pub struct Monitor {
    /// A multiple of the warp size.
    threads: usize,
    /// Logical time. It advances whenever something is released or committed.
    now: u32,
    /// Each thread's clock. Threads that synchronised together share one.
    clocks: Vec<Rc<Clock>>,
    groups: [Vec<Groups>; QUEUES.len()],
    barriers: [Clock; Barriers::COUNT],
    mbarriers: BTreeMap<u32, Signals>,
    /// The agent and the phase that the bulk load being made is stamped with.
    loading: (usize, u32),
    /// For each 16-byte chunk, the accesses that a later one could conflict with.
    chunks: Vec<Vec<Record>>,
    global: InFlight,
}

impl Monitor {
    pub fn new(warps: usize, chunks: usize) -> Self {
        let threads = warps * WARP;
        Self {
            threads,
            now: 1,
            clocks: vec![Rc::default(); threads],
            groups: QUEUES.map(|_| vec![Groups::default(); threads]),
            barriers: Default::default(),
            mbarriers: BTreeMap::new(),
            loading: (0, 0),
            chunks: vec![Vec::new(); chunks],
            global: InFlight::default(),
        }
    }

    /// Forgets the last block, and keeps the storage.
    pub fn reset(&mut self) {
        let mut chunks = std::mem::take(&mut self.chunks);
        chunks.iter_mut().for_each(Vec::clear);
        *self = Self { chunks, ..Self::new(self.threads / WARP, 0) };
    }

    /// The agent that does a thread's work: itself, or one of its queues.
    #[inline(always)]
    fn agent(&self, queue: Option<Queue>, thread: usize) -> usize {
        match queue {
            None => thread,
            Some(Queue::Copies) => self.threads + thread,
            Some(Queue::BulkStores) => 2 * self.threads + thread,
            // The warps of a warpgroup multiply together, so a wait by any of them covers the whole operation.
            Some(Queue::Multiplies) => 3 * self.threads + thread / (WARPGROUP * WARP),
        }
    }

    fn first_mbarrier_agent(&self) -> usize {
        self.agent(Some(Queue::Multiplies), self.threads) + 1
    }

    /// Whether a thread knows that an agent's work up to `time` is done.
    #[inline(always)]
    fn knows(&self, thread: usize, kind: Kind, agent: usize, time: u32) -> bool {
        self.clocks[thread].done.get(agent) >= time
            || agent == self.agent(kind.queue(), thread)
                && kind.queue().is_none_or(|queue| self.groups[queue as usize][thread].done >= time)
    }
}
