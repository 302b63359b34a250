//! The state of one running cluster, and the scheduler that advances its warps.

mod access;
mod barriers;
mod global;
mod presets;
mod registers;
mod scheduler;
mod shared;
mod tensor_memory;
mod traffic;

use std::collections::BTreeMap;

pub use access::{Words, lane_value, space_of, window};
pub use barriers::{Barriers, ClusterBarrier, Mbarrier};
pub use global::Order;
pub use registers::{Registers, Row};
pub use scheduler::Multiprocessor;
pub use shared::{SHARED_START, Shared, chunk_index, in_block, rank_of};
pub use tensor_memory::{
    Asker, Request, TENSOR_COLUMNS, TENSOR_LANES, TensorAddress, TensorColumn, TensorMemory,
};

use crate::Counts;
use crate::grid::Grid;
use crate::hazards::Monitor;
use crate::lanes::{Lanes, WARP};

/// The warps in a warpgroup.
pub const WARPGROUP: usize = 4;

pub struct Warp {
    /// Counted through the cluster; see [`Grid::warps_per_rank`].
    pub index: usize,
    /// Its block's place in the cluster.
    pub rank: usize,
    pub registers: Registers,
    /// The lanes that exist and have not exited.
    pub live: Lanes,
    /// The local memory of each lane in turn.
    pub local: Vec<u8>,
    /// Set when nothing else can run, so that a `try_wait` gives up as it would after its time limit.
    pub impatient: bool,
    /// The registers of each thread, as `setmaxnreg` counts them.
    pub register_budget: u32,
    /// The instructions that it has executed by itself in the current block.
    steps: u64,
    /// The groups of lanes that are not running now.
    paths: Vec<Path>,
}

impl Warp {
    /// The index in the cluster of a lane's thread.
    pub fn thread(&self, lane: usize) -> usize {
        self.index * WARP + lane
    }
}

/// Lanes of a warp that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    pc: usize,
    lanes: Lanes,
    wait: Option<Wait>,
}

/// Whether an instruction is done, or has to be tried again later.
pub enum Step {
    Next,
    Wait(Wait),
}

/// What lanes wait for. In a deadlock, the first kind here is the likeliest cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// These other lanes of the warp.
    Lanes(Lanes),
    Registers,
    /// Columns to allocate, or the other block of a pair.
    TensorMemory,
    /// The mbarrier at this address.
    Mbarrier(u32),
    Warpgroup,
    Barrier(u32),
    ClusterBarrier,
}

/// What a block has to itself.
pub struct Block {
    pub barriers: Barriers,
    /// Registers that `setmaxnreg` has released, for each thread of one warp.
    pub spare_registers: u32,
    pub tensor_memory: TensorMemory,
}

/// What the warps of a cluster share. A launch without clusters has one block in each.
pub struct Cluster<'a> {
    pub grid: &'a Grid<'a>,
    /// Its place in the launch's order, and whether all clusters before it are known to have ended.
    turn: u64,
    is_foremost: bool,
    pub shared: Shared,
    /// By rank.
    pub blocks: Vec<Block>,
    pub barrier: ClusterBarrier,
    /// By address. Their state is kept here, not in shared memory.
    pub mbarriers: BTreeMap<u32, Mbarrier>,
    /// Present when hazards are checked.
    pub monitor: Option<Monitor>,
    /// The rounds in which nothing could run, since an mbarrier last completed a phase.
    pub stalls: u32,
    /// The line of the running instruction, and the events that it has caused.
    pub line: u32,
    pub events: Counts,
}
