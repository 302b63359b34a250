//! The software pipeline of the FMA and `mma.sync` kernels.
//!
//! Two things run ahead of the multiplications: tiles on their way into a ring of stages in shared
//! memory, and the next slice on its way from there into registers. One barrier for each K step
//! both publishes the next stage and frees the last.

use super::Multiplier;
use crate::{
    Transfer,
    loader::{Loader, Source},
    ptx::{self, Mut, Reg, SharedAddress, Word, comment, predicated},
    tile::{OperandTile, Swizzle, Swizzled},
};

/// An operand, and how to get its tiles.
pub struct Feed<'a> {
    pub tile: OperandTile,
    pub width_bytes: u32,
    pub loader: &'a dyn Loader,
}

/// The ring of stages, each of which holds a tile of A and then one of B.
pub struct Pipeline<'a> {
    pub feeds: [Feed<'a>; 2],
    pub transfer: Transfer,
    pub stages: u32,
    pub thread: Reg<u32>,
    pub threads: u32,
}

impl Pipeline<'_> {
    /// Multiplies `steps` tiles, at least one. Afterwards the shared memory is free.
    pub fn run<T>(&self, steps: Reg<u32>, multiplier: &dyn Multiplier<T>) {
        let [a, b] = &self.feeds;
        let stage_bytes = a.tile.bytes() + b.tile.bytes();
        let start = SharedAddress::start();
        let tiles = |stage: SharedAddress| [stage, stage + a.tile.bytes()];
        let [swizzle_a, swizzle_b] = multiplier.swizzles();
        let movers = [Mover::new(self, a, swizzle_a), Mover::new(self, b, swizzle_b)];
        let ahead = self.stages - 1;

        comment("fill the pipeline, starting with the ragged end of k");
        for stage in 0..ahead {
            for (mover, tile) in movers.iter().zip(tiles(start + stage * stage_bytes)) {
                let loader = mover.feed.loader;
                mover.start(
                    if stage == 0 { loader.last_tile() } else { loader.next_tile(steps.gt(stage)) },
                    tile,
                );
            }
            self.commit();
        }
        self.publish(&movers, tiles(start));
        let carried = multiplier.reader(tiles(start))(0)
            .map(|words| words.into_iter().map(Mut::new).collect::<Vec<_>>());

        let (reading, writing) = (Mut::new(0), Mut::new(ahead * stage_bytes));
        let remaining = Mut::new(steps);
        comment("main loop");
        ptx::repeat(|| {
            let slices = multiplier.slices();
            let (exists, filling) = (remaining.get().gt(ahead), tiles(start + writing.get()));
            let mut read = multiplier.reader(tiles(start + reading.get()));
            let mut current = carried.each_ref().map(|words| words.iter().map(|word| word.get()).collect());
            for slice in 0..slices {
                // The assembler pads each bunch of copies, so there is one for each operand.
                let second_bunch =
                    if self.transfer == Transfer::Async { slices.saturating_sub(2).min(1) } else { 0 };
                for ((mover, tile), due) in movers.iter().zip(filling).zip([0, second_bunch]) {
                    if slice == due {
                        comment("fetch a later tile");
                        mover.start(mover.feed.loader.next_tile(exists), tile);
                    }
                }
                if slice == second_bunch {
                    self.commit();
                }
                if slice + 1 == slices {
                    comment("wait for the next stage");
                    self.publish(&movers, filling);
                    writing.set(reading);
                    reading.set(reading.get().eq(ahead * stage_bytes).select(0, reading.get() + stage_bytes));
                    read = multiplier.reader(tiles(start + reading.get()));
                }
                comment("read the next slice, and multiply this one");
                let next = read((slice + 1) % slices);
                multiplier.multiply(&current);
                current = next;
            }
            carried.iter().flatten().zip(current.iter().flatten()).for_each(|(word, next)| word.set(*next));
            remaining.set(remaining.get() - 1);
            remaining.get().ne(0)
        });

        comment("drain the pipeline");
        if self.transfer == Transfer::Async {
            ptx::wait_for_copies(0);
        }
        ptx::sync_block();
    }

    fn commit(&self) {
        if self.transfer == Transfer::Async {
            ptx::commit_copies();
        }
    }

    /// Makes the oldest tiles in flight visible to the block. Staged ones are bound for `tiles`.
    fn publish(&self, movers: &[Mover<'_>; 2], tiles: [SharedAddress; 2]) {
        match self.transfer {
            Transfer::Async => ptx::wait_for_copies(self.stages - 2),
            _ => movers.iter().zip(tiles).for_each(|(mover, tile)| mover.store(tile)),
        }
        ptx::sync_block();
    }
}

/// Moves one thread's vectors of one operand.
struct Mover<'a> {
    feed: &'a Feed<'a>,
    destination: Swizzled,
    /// Bytes from one of the thread's vectors to its next.
    stride_bytes: u32,
    /// In a tile with fewer vectors than the block has threads: whether this thread has one.
    has_work: Option<Reg<bool>>,
    /// Without `cp.async`, the registers that each vector passes through.
    staging: Option<Vec<Vec<Mut<u32>>>>,
}

impl<'a> Mover<'a> {
    fn new(pipeline: &Pipeline<'_>, feed: &'a Feed<'a>, swizzle: Swizzle) -> Self {
        let vectors = feed.tile.bytes() / feed.width_bytes;
        let zeros = |_| (0..feed.width_bytes.div_ceil(4)).map(|_| Mut::new(0)).collect();
        Self {
            feed,
            destination: swizzle.for_lane(pipeline.thread * feed.width_bytes),
            stride_bytes: pipeline.threads * feed.width_bytes,
            has_work: (vectors < pipeline.threads).then(|| pipeline.thread.lt(vectors)),
            staging: (pipeline.transfer == Transfer::Staged)
                .then(|| (0..vectors.div_ceil(pipeline.threads)).map(zeros).collect()),
        }
    }

    /// Sets the vectors on their way to `tile`.
    fn start(&self, sources: Vec<Source>, tile: SharedAddress) {
        let bytes = self.feed.width_bytes;
        let mut destination = self.destination.within(tile);
        for (Source { address, valid_bytes }, index) in sources.into_iter().zip(0..) {
            if let Some(staging) = &self.staging {
                // An invalid vector keeps its registers: zeros in the ragged tile, since that comes
                // first, and later whatever was there, which no output that is stored depends on.
                let valid = valid_bytes.ne(0);
                address.reload_if(
                    self.has_work.map_or(valid, |has| has & valid),
                    bytes,
                    &staging[index as usize],
                );
            } else {
                let to = destination.at(index * self.stride_bytes);
                predicated(self.has_work, || ptx::copy_async(to, address, bytes, valid_bytes));
            }
        }
    }

    /// Writes the staged vectors to `tile`.
    fn store(&self, tile: SharedAddress) {
        let mut destination = self.destination.within(tile);
        for (words, index) in self.staging.iter().flatten().zip(0..) {
            let (to, words) =
                (destination.at(index * self.stride_bytes), words.iter().map(|word| word.get()));
            predicated(self.has_work, || to.store(self.feed.width_bytes, &words.collect::<Vec<Word>>()));
        }
    }
}
