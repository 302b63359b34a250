//! Finds hazards by happens-before order, so that the verdict does not depend on the order in which warps ran.
//!
//! Every access to shared memory leaves a record: the *agent* that made it, and the time. An agent is a thread, or
//! a stream of asynchronous work: a thread's `cp.async` copies, its bulk stores or its `tcgen05.mma`, a warpgroup's
//! `wgmma`, a warp's transfers of tensor memory, or the loads that signal one mbarrier. Each thread has a vector
//! clock that says up to what time it knows each agent's work to be done. Waits advance it, barriers pass it on, and
//! an access is in order after a record only if the clock covers that record. Threads are numbered through a
//! cluster, so all this holds across its blocks.

mod clock;
mod cluster;
mod global;
mod logging;
mod races;
mod registers;
mod releases;
mod shadow;
mod sync;
mod tensor_memory;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use clock::Clock;
use cluster::{ClusterSignals, Visit};
use global::InFlight;
use logging::Logger;
pub use logging::Use;
pub use races::{Log, find_race};
pub use registers::{Origin, RegisterMonitor};
pub use releases::{Releases, Strong};
use shadow::Record;
pub use shadow::UnwrittenRead;
use tensor_memory::TensorRecord;
pub use tensor_memory::{Area, CELL_LANES, Pipeline, Touch};

use crate::grid::Grid;
use crate::lanes::WARP;
use crate::machine::{Barriers, WARPGROUP};

/// What an access is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Atomic,
    /// The write of a `cp.async`.
    Copy,
    /// The write of a bulk or tensor copy to shared memory.
    BulkLoad,
    /// The read of a bulk or tensor copy to global memory.
    BulkStore,
    /// The write of that copy, which may go on after its read.
    BulkWrite,
    /// The read of a bulk copy to another block.
    BulkSend,
    /// `st.async`.
    AsyncStore,
    /// The read of a `wgmma`.
    Multiply,
    /// That of a `tcgen05.mma` or a `tcgen05.cp`.
    TensorRead,
    /// The address that `tcgen05.alloc` writes. Triton has TMA overwrite it with no proxy fence.
    Allocate,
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
    /// Bulk stores, as far as they read shared memory.
    BulkStores,
    /// The same, until they have written global memory.
    BulkWrites,
    /// `tcgen05.mma` and `tcgen05.cp`, which only an mbarrier can tell the end of.
    TensorCores,
    Multiplies,
    TensorLoads,
    TensorStores,
}

const QUEUES: [Queue; 7] = {
    use Queue::*;
    [Copies, BulkStores, BulkWrites, TensorCores, Multiplies, TensorLoads, TensorStores]
};

impl Queue {
    /// The threads that work together, so that a wait by any of them covers the whole operation.
    #[inline(always)]
    fn sharers(self) -> usize {
        match self {
            Self::Copies | Self::BulkStores | Self::BulkWrites | Self::TensorCores => 1,
            Self::Multiplies => WARPGROUP * WARP,
            Self::TensorLoads | Self::TensorStores => WARP,
        }
    }
}

impl Kind {
    #[inline(always)]
    fn writes(self) -> bool {
        !matches!(
            self,
            Self::Load | Self::BulkStore | Self::BulkSend | Self::Multiply | Self::TensorRead | Self::Signal
        )
    }

    /// Whether it goes through the async proxy, which sees ordinary writes only after a proxy fence.
    #[inline(always)]
    fn in_async_proxy(self) -> bool {
        matches!(self, Self::BulkLoad | Self::BulkStore | Self::BulkSend | Self::Multiply | Self::TensorRead)
    }

    /// Whether it is done when a phase of an mbarrier is.
    #[inline(always)]
    fn signals(self) -> bool {
        matches!(self, Self::BulkLoad | Self::BulkSend | Self::AsyncStore)
    }

    #[inline(always)]
    fn queue(self) -> Option<Queue> {
        match self {
            Self::Copy => Some(Queue::Copies),
            Self::BulkStore => Some(Queue::BulkStores),
            Self::BulkWrite => Some(Queue::BulkWrites),
            Self::Multiply => Some(Queue::Multiplies),
            Self::TensorRead => Some(Queue::TensorCores),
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
            Self::BulkStore | Self::BulkWrite => "TMA store",
            Self::BulkSend => "copy to another block",
            Self::AsyncStore => "st.async",
            Self::Multiply => "wgmma",
            Self::TensorRead => "read by tcgen05",
            Self::Allocate => "tcgen05.alloc",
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
    /// For each block whose memory they use, the phase, thread and line of the last copy that signals it.
    last_copies: BTreeMap<usize, (u32, usize, u32)>,
}

/// Watches the memory and the synchronisation of one cluster.
#[derive(Default)]
pub struct Monitor {
    /// Of the cluster, and of each block. Both are multiples of the warp size.
    threads: usize,
    threads_per_block: usize,
    chunks_per_block: usize,
    /// Logical time. It advances whenever something is released or committed.
    now: u32,
    /// Each thread's clock. Threads that synchronised together share one.
    clocks: Vec<Rc<Clock>>,
    /// For each thread, or empty until one of them needs it.
    groups: [Vec<Groups>; QUEUES.len()],
    /// Likewise, what its relaxed operations have seen, for its next fence to acquire.
    observed: Vec<Option<Rc<Clock>>>,
    /// The named barriers of each block in turn.
    barriers: Vec<Clock>,
    cluster_barrier: ClusterSignals,
    mbarriers: BTreeMap<u32, Signals>,
    /// The agent and the phase that the copy being made is stamped with.
    loading: (usize, u32),
    /// For each 16-byte chunk, the accesses that a later one could conflict with.
    chunks: Vec<Vec<Record>>,
    /// For each block and each thread of another, its last access to that block; empty until there is one.
    visits: Vec<Option<Visit>>,
    /// For each cell of tensor memory, the last write and the reads since; empty until some is allocated.
    tensor_cells: Vec<Vec<TensorRecord>>,
    global: InFlight,
    logger: Option<Logger>,
}

impl Monitor {
    /// It needs a [`Self::reset`] before each cluster.
    pub fn new(grid: &Grid, chunks_per_block: usize) -> Self {
        let threads_per_block = grid.warps_per_rank() * WARP;
        Self {
            threads: grid.ranks() * threads_per_block,
            threads_per_block,
            chunks_per_block,
            chunks: vec![Vec::new(); grid.ranks() * chunks_per_block],
            ..Self::default()
        }
    }

    /// Forgets the last cluster, and keeps the storage.
    pub fn reset(&mut self, grid: &Grid, turn: u64) {
        let Self { threads, threads_per_block, chunks_per_block, .. } = *self;
        let mut chunks = std::mem::take(&mut self.chunks);
        chunks.iter_mut().for_each(Vec::clear);
        *self = Self {
            threads,
            threads_per_block,
            chunks_per_block,
            now: 1,
            clocks: vec![Rc::default(); threads],
            barriers: vec![Clock::default(); threads / threads_per_block * Barriers::COUNT],
            chunks,
            logger: Logger::new(grid, turn),
            ..Self::default()
        };
    }

    fn rank(&self, thread: usize) -> usize {
        thread / self.threads_per_block
    }

    fn groups(&mut self, queue: Queue) -> &mut [Groups] {
        let groups = &mut self.groups[queue as usize];
        groups.resize_with(self.threads, Groups::default);
        groups
    }

    /// The agent and the time that an access is recorded with.
    #[inline(always)]
    fn stamp(&self, kind: Kind, thread: usize) -> (usize, u32) {
        if kind.signals() { self.loading } else { (self.agent(kind.queue(), thread), self.now) }
    }

    /// The agent that does a thread's work: itself, or one of its queues.
    #[inline(always)]
    fn agent(&self, queue: Option<Queue>, thread: usize) -> usize {
        let Some(queue) = queue else { return thread };
        // Queues that threads share have few agents, so they lie side by side in the room of one that they do not.
        let (room, place) = match queue.sharers() {
            1 => (queue as usize, 0),
            _ => (Queue::Multiplies as usize, queue as usize - Queue::Multiplies as usize),
        };
        (1 + room) * self.threads + place * (self.threads / WARP) + thread / queue.sharers()
    }

    fn first_mbarrier_agent(&self) -> usize {
        self.agent(Some(Queue::TensorStores), self.threads)
    }

    /// Whether a thread knows that an agent's work up to `time` is done. It may be one of its own queues.
    #[inline(always)]
    fn knows(&self, thread: usize, queue: Option<Queue>, agent: usize, time: u32) -> bool {
        self.clocks[thread].done.get(agent) >= time
            || agent == self.agent(queue, thread)
                && queue.is_none_or(|queue| {
                    self.groups[queue as usize].get(thread).is_some_and(|groups| groups.done >= time)
                })
    }
}
