//! What a cost model may know about a tiled kernel, ours or anyone's, without its code.

use kernelpack::{DType, Layout};

use super::{loader::Transfer, main_loop::Math};
use crate::ptx::Tile;

/// The properties of a kernel that decide its speed.
// The keys of modelled timings digest its `Debug` text, so a new field has those modelled again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traits {
    /// The type of A and B.
    pub dtype: DType,
    /// How A and B are stored.
    pub layout: Layout,
    /// The multiplying instruction.
    pub math: Math,
    /// A block's output tile, and the K step of its main loop.
    pub block: Tile,
    /// The multiplying warps along each axis. More than one along `k` is split-K within the block.
    pub warps: Tile,
    /// All threads of a block, with any that only copy.
    pub threads: u32,
    /// Buffers in shared memory for each operand.
    pub stages: u32,
    /// How they are filled.
    pub transfer: Transfer,
    /// Bytes of A, and of B, that one thread copies with one instruction.
    pub load_bytes: [u32; 2],
    /// Shared memory of one block.
    pub shared_bytes: u32,
    /// Registers that a thread needs. Above what the block size allows, the kernel spills.
    pub registers: u32,
    /// Whether a block works through many tiles, and loads the next during an epilogue.
    pub persistent: bool,
    /// Instructions that gathering a convolution's input adds for each thread: before the main loop, and in
    /// each K step.
    pub gather_instructions: [u32; 2],
}

impl Traits {
    /// The threads that do not multiply. A kernel whose warps are specialised has some, to copy.
    pub fn producer_threads(&self) -> u32 {
        self.threads.saturating_sub(32 * self.warps.m * self.warps.n * self.warps.k)
    }
}

/// How one launch deals out the output tiles of one problem, over all of its batch.
///
/// A split tile is summed in `splits` parts by as many blocks. They write accumulators to the
/// workspace, and a second launch adds these up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// Tiles that one block sums over all of k. They run first.
    pub whole_tiles: u64,
    /// Tiles that are split along k. Without any, there is no second launch.
    pub split_tiles: u64,
    /// Parts of each split tile.
    pub splits: u64,
    /// Rows of tiles in a band; blocks walk a band column by column. 1 is plain row-major order.
    pub band: u64,
}
