//! Hopper's pipeline: a producer thread fills a ring of stages through TMA, and consumer warpgroups
//! multiply straight from them with `wgmma`.
//!
//! Each stage has two barriers. *Full* completes when its tiles have arrived, and *empty* when
//! every consumer warp is done with them. Both sides keep their place in the ring from one output
//! tile to the next, so the producer loads ahead while the consumers store.

use kernelpack::DType;

use super::{Sums, ThreadCoords, mma::zeroed_blocks};
use crate::{
    ptx::{self, Descriptor, Mbarrier, Mut, Reg, Scalar, SharedAddress, Tile, Wgmma, comment, predicated},
    tiled::loader::tma::Boxes,
};

pub const WARPGROUP_THREADS: u32 = 128;
/// The rows of an instruction's output that one warp holds.
pub const WARP_ROWS: u32 = 16;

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

    /// Multiplies the next `steps` stages, at least one.
    pub fn consume<T: Scalar>(self, group: &Warpgroup, position: &Position, steps: Reg<u32>) -> Sums<T> {
        let sums = group.zeros();
        let remaining = Mut::new(steps);
        let is_first_lane = group.coords.lane.eq(0);
        let release = |stage: Reg<u32>, condition: Reg<bool>| {
            let empty = self.empty(stage);
            predicated(condition, || empty.arrive());
        };
        let for_each_stage = |body: &dyn Fn(Reg<u32>)| {
            comment("main loop");
            ptx::repeat(|| {
                let stage = position.stage.get();
                self.full(stage).wait(position.parity.get());
                body(stage);
                self.advance(position);
                remaining.decrease(1);
                remaining.get().ne(0)
            });
            comment("drain the pipeline");
        };

        if matches!(group.instruction.dtype, DType::E4m3 | DType::E5m2) {
            // Tensor cores sum fp8 products with fewer bits than f32 has, so they only sum one step.
            let step = group.zeros();
            for_each_stage(&|stage| {
                group.start_multiplying(&step, stage, false);
                Wgmma::wait(0);
                release(stage, is_first_lane);
                registers(&sums).iter().zip(registers(&step)).for_each(|(sum, part)| sum.increase(part));
            });
        } else {
            // One step stays in flight, so a stage is released during the next.
            let previous = Mut::new(0);
            for_each_stage(&|stage| {
                group.start_multiplying(&sums, stage, true);
                Wgmma::wait(1);
                release(previous.get(), is_first_lane & remaining.get().ne(steps));
                previous.set(stage);
            });
            Wgmma::wait(0);
            release(previous.get(), is_first_lane);
        }
        sums
    }
}

/// A warpgroup that multiplies its part of each output tile.
pub struct Warpgroup {
    tiles: [Boxes; 2],
    instruction: Wgmma,
    /// The warpgroup's part.
    part: Tile,
    /// Its matrices in the first stage.
    descriptors: [Descriptor; 2],
    coords: ThreadCoords,
}

impl Warpgroup {
    /// The stages follow each other from the start of shared memory. `group` is the warpgroup's
    /// index, the same in every lane as far as the assembler can tell.
    pub fn new(tiles: [Boxes; 2], dtype: DType, part: Tile, group: Reg<u32>, thread: Reg<u32>) -> Self {
        let ([a, b], start) = (tiles, SharedAddress::start());
        let groups_m = a.tile.extent / part.m;
        let (group_m, group_n) = (group % groups_m, group / groups_m);
        let descriptors = [
            a.descriptor(start).step(group_m, a.offset(part.m, 0)),
            b.descriptor(start + a.tile.bytes()).step(group_n, b.offset(part.n, 0)),
        ];
        let row = group_m * part.m + thread % WARPGROUP_THREADS / 32 * WARP_ROWS;
        let coords = ThreadCoords { lane: thread % 32, row, column: group_n * part.n, k: Reg::new(0) };
        let instruction = Wgmma { dtype, n: part.n, transposed: [!a.tile.k_major, !b.tile.k_major] };
        Self { tiles, instruction, part, descriptors, coords }
    }

    /// The type of A and B.
    pub fn dtype(&self) -> DType {
        self.instruction.dtype
    }

    /// Sums in the order of the instructions' registers.
    pub fn zeros<T: Scalar>(&self) -> Sums<T> {
        let rows = (0..self.part.m).step_by(Wgmma::M as usize);
        let pairs = rows.flat_map(|row| (0..self.part.n).step_by(8).map(move |column| (row, column)));
        zeroed_blocks(pairs.flat_map(|(row, column)| [(row, column), (row + 8, column)]), self.coords)
    }

    /// Starts to multiply a stage, as one group of instructions.
    pub fn start_multiplying<T: Scalar>(&self, sums: &Sums<T>, stage: Reg<u32>, accumulate: bool) {
        let [a_tile, b_tile] = self.tiles;
        let [a, b] =
            self.descriptors.map(|first| first.step(stage, a_tile.tile.bytes() + b_tile.tile.bytes()));
        Wgmma::fence();
        for k in (0..self.part.k).step_by((Wgmma::K_BYTES / a_tile.tile.element_bytes) as usize) {
            let rows = (0..self.part.m).step_by(Wgmma::M as usize);
            for (sums, row) in registers(sums).chunks(self.part.n as usize / 2).zip(rows) {
                let (a, b) = (a.offset(a_tile.offset(row, k)), b.offset(b_tile.offset(0, k)));
                self.instruction.multiply(sums, a, b, accumulate || k > 0);
            }
        }
        Wgmma::commit();
    }
}

fn registers<T: Scalar>(sums: &Sums<T>) -> Vec<Mut<T>> {
    sums.runs.iter().flat_map(|run| &run.sums).copied().collect()
}
