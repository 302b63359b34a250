//! The pipeline of kernels in which a producer thread fills the stages, and consumer warps multiply from them.
//!
//! Each stage has two barriers. *Full* completes when its tiles have arrived, and *empty* when
//! every consumer warp is done with them. Both sides keep their place in the ring from one output
//! tile to the next, so the producer loads ahead while the consumers store.

use crate::{
    ptx::{self, Feature, Mbarrier, Mut, Reg, SharedAddress, comment, predicated},
    tiled::{loader::tma::Boxes, sums::Sums},
};

/// Emits the main loop for one work item: it multiplies the next so many stages, at least one.
pub type Consumer<T> = Box<dyn Fn(&Position, Reg<u32>) -> Box<dyn Sums<T>>>;

/// The stages and their barriers.
#[derive(Clone, Copy)]
pub struct Ring {
    pub tiles: [Boxes; 2],
    pub stages: u32,
    pub start: SharedAddress,
    pub barriers: SharedAddress,
}

/// One side's place in the ring.
pub struct Position {
    stage: Mut<u32>,
    parity: Mut<u32>,
}

impl Ring {
    pub const FEATURES: [Feature; 3] = [Feature::Mbarrier, Feature::MbarrierTryWait, Feature::ProxyFence];
    pub const BARRIER_BYTES_PER_STAGE: u32 = 2 * Mbarrier::BYTES;

    fn stage_bytes(self) -> u32 {
        self.tiles.iter().map(|boxes| boxes.tile.bytes()).sum()
    }

    fn full(self, stage: Reg<u32>) -> Mbarrier {
        Mbarrier(self.barriers + stage * Self::BARRIER_BYTES_PER_STAGE)
    }

    fn empty(self, stage: Reg<u32>) -> Mbarrier {
        Mbarrier(self.full(stage).0 + Mbarrier::BYTES)
    }

    /// All threads of the block call this, once. It returns the start of the ring.
    pub fn init(self, thread: Reg<u32>, consumer_warps: u32) -> Position {
        comment("set up the barriers");
        ptx::when(thread.eq(0), || {
            for stage in (0..self.stages).map(Reg::new) {
                self.full(stage).init(1);
                self.empty(stage).init(consumer_warps);
            }
            ptx::fence_async_proxy();
        });
        ptx::sync_block();
        Position { stage: Mut::new(0), parity: Mut::new(0) }
    }

    fn advance(self, Position { stage, parity }: &Position) {
        let wraps = stage.get().eq(self.stages - 1);
        stage.set(wraps.select(0, stage.get() + 1));
        parity.set(wraps.select(parity.get() ^ 1, *parity));
    }

    /// Waits for a free stage, and has `load` start the copies into its tiles of A and B.
    pub fn produce(self, position: &Position, load: impl FnOnce([SharedAddress; 2], Mbarrier)) {
        let stage = position.stage.get();
        // A lap behind the consumers, so that the first lap does not wait.
        self.empty(stage).wait(position.parity.get() ^ 1);
        let (full, a) = (self.full(stage), self.start + stage * self.stage_bytes());
        full.arrive_expecting(self.stage_bytes());
        load([a, a + self.tiles[0].tile.bytes()], full);
        self.advance(position);
    }

    /// Waits for each of the `remaining` stages in turn, at least one, and has `multiply` read it.
    pub fn consume(self, position: &Position, remaining: Mut<u32>, multiply: impl FnOnce(Reg<u32>)) {
        comment("main loop");
        ptx::repeat(|| {
            let stage = position.stage.get();
            self.full(stage).wait(position.parity.get());
            multiply(stage);
            self.advance(position);
            remaining.decrease(1);
            remaining.get().ne(0)
        });
        comment("drain the pipeline");
    }

    /// Gives a stage back to the producer. The `condition` holds in one lane of each warp that is done with it.
    pub fn release(self, stage: Reg<u32>, condition: Reg<bool>) {
        let empty = self.empty(stage);
        predicated(condition, || empty.arrive());
    }
}
