//! The software pipeline of kernels whose threads all both copy and multiply.
//!
//! Two things run ahead of the multiplications: tiles on their way into a ring of stages in shared
//! memory, and the next slice on its way from there into registers. One barrier for each K step
//! both publishes the next stage and frees the last.

use crate::{
    ptx::{self, Mut, Reg, SharedAddress, Word, comment, predicated},
    tiled::{
        loader::{Loader, Source},
        scheduler::WorkItem,
        tile::{OperandTile, Swizzle, Swizzled},
    },
};

/// The vectors that a thread has in flight while it rounds a tile.
pub const ROUNDED_VECTORS: u32 = 4;

/// An operand or a part of one, and how to get its tiles.
pub struct Feed<'a> {
    pub tile: OperandTile,
    pub width_bytes: u32,
    /// Whether `cp.async` moves them, into all stages but the one being read. Otherwise they pass
    /// through registers, which hold the tile after the next.
    pub is_async: bool,
    pub loader: &'a dyn Loader,
}

/// A warp's way of multiplying, a slice of the K step at a time.
pub trait Multiplier {
    /// The layouts in which it reads the tiles of A and B without bank conflicts.
    fn swizzles(&self) -> [Swizzle; 2];

    /// The slices in this warp's part of a K step.
    fn slices(&self) -> u32;

    /// Prepares to read the tiles of A and B at these addresses. The result loads a slice of each.
    fn reader(&self, tiles: [SharedAddress; 2]) -> Box<dyn FnMut(u32) -> [Vec<Word>; 2] + '_>;

    /// Adds the product of a slice, the `index`th of its K step. The sums have it by the end of that step.
    fn multiply(&self, index: u32, slice: &[Vec<Word>; 2]);
}

/// The ring of stages, each of which holds a tile of A and then one of B.
pub struct Pipeline<'a> {
    /// That of A, and then one for each part of B.
    pub feeds: Vec<Feed<'a>>,
    pub work: &'a WorkItem,
    pub stages: u32,
    pub thread: Reg<u32>,
    pub threads: u32,
}

impl Pipeline<'_> {
    /// Multiplies `steps` tiles, at least one, from registers. Afterwards the shared memory is free.
    pub fn run(&self, steps: Reg<u32>, multiplier: &dyn Multiplier) {
        let copiers = self.copiers(multiplier.swizzles());
        let (start, stage_bytes, ahead) = (SharedAddress::start(), self.stage_bytes(), self.stages - 1);

        self.fill(&copiers, ahead, steps);
        self.publish(&copiers, start, steps.gt(1));
        let reader = |stage: SharedAddress| multiplier.reader([stage, stage + self.feeds[0].tile.bytes()]);
        let first_slice = reader(start)(0);
        let carried = first_slice.map(|words| words.into_iter().map(Mut::new).collect::<Vec<_>>());
        let (reading, writing, remaining) = (Mut::new(0), Mut::new(ahead * stage_bytes), Mut::new(steps));

        comment("main loop");
        let slices = multiplier.slices();
        // The assembler pads each bunch of copies, so there is one for each operand.
        let bunches = [0, slices.saturating_sub(2).min(1)];
        ptx::repeat(|| {
            let (exists, filling) = (remaining.get().gt(ahead), self.tiles(start + writing.get()));
            let mut read = reader(start + reading.get());
            let mut current = carried.each_ref().map(|words| words.iter().map(|word| word.get()).collect());
            for slice in 0..slices {
                let is_due = |part: &usize| bunches[(*part).min(1)] == slice && self.feeds[*part].is_async;
                for part in (0..copiers.len()).filter(is_due) {
                    comment("fetch a later tile");
                    copiers[part].start_next(exists, filling[part]);
                }
                if slice == bunches[1] {
                    self.if_async(ptx::commit_copies);
                }
                if slice + 1 == slices {
                    comment("wait for the next stage");
                    writing.set(reading);
                    reading.set(reading.get().eq(ahead * stage_bytes).select(0, reading.get() + stage_bytes));
                    let stage = start + reading.get();
                    self.publish(&copiers, stage, remaining.get().gt(2));
                    read = reader(stage);
                }
                comment("read the next slice, and multiply this one");
                let next = read((slice + 1) % slices);
                multiplier.multiply(slice, &current);
                current = next;
            }
            carried.iter().flatten().zip(current.iter().flatten()).for_each(|(word, next)| word.set(*next));
            remaining.decrease(1);
            remaining.get().ne(0)
        });

        comment("drain the pipeline");
        self.if_async(|| ptx::wait_for_copies(0));
        ptx::sync_block();
    }

    /// This thread's, for tiles of A and B that are laid out so.
    pub fn copiers(&self, swizzles: [Swizzle; 2]) -> Vec<Copier<'_>> {
        self.feeds
            .iter()
            .enumerate()
            .map(|(part, feed)| Copier::new(self, feed, swizzles[part.min(1)]))
            .collect()
    }

    /// Starts the copies into the first `ahead` stages.
    pub fn fill(&self, copiers: &[Copier<'_>], ahead: u32, steps: Reg<u32>) {
        comment("fill the pipeline, starting with the ragged end of k");
        let start = SharedAddress::start();
        for stage in 0..ahead {
            for (copier, tile) in copiers.iter().zip(self.tiles(start + stage * self.stage_bytes())) {
                match stage {
                    0 => copier.start(copier.feed.loader.last_tile(), tile),
                    _ if copier.feed.is_async => copier.start_next(steps.gt(stage), tile),
                    _ => {}
                }
            }
            self.if_async(ptx::commit_copies);
        }
    }

    pub fn stage_bytes(&self) -> u32 {
        self.feeds.iter().map(|feed| feed.tile.bytes()).sum()
    }

    /// Where each feed's tile is in a stage.
    pub fn tiles(&self, stage: SharedAddress) -> Vec<SharedAddress> {
        let offset = |part| self.feeds[..part].iter().map(|feed| feed.tile.bytes()).sum::<u32>();
        (0..self.feeds.len()).map(|part| stage + offset(part)).collect()
    }

    fn if_async(&self, emit: impl FnOnce()) {
        if self.feeds.iter().any(|feed| feed.is_async) {
            emit();
        }
    }

    /// Completes the stage that is read next. Staging registers are refilled if a tile `follows` it.
    fn publish(&self, copiers: &[Copier<'_>], stage: SharedAddress, follows: Reg<bool>) {
        for (copier, tile) in
            copiers.iter().zip(self.tiles(stage)).filter(|(copier, _)| !copier.feed.is_async)
        {
            copier.store(tile);
            copier.start_next(follows, tile);
        }
        self.if_async(|| ptx::wait_for_copies(self.stages - 2));
        ptx::sync_block();
    }
}

/// Moves one thread's vectors of one operand.
pub struct Copier<'a> {
    feed: &'a Feed<'a>,
    destination: Swizzled,
    /// The thread's vectors in a tile.
    count: u32,
    /// Bytes from one of the thread's vectors to its next.
    stride_bytes: u32,
    /// Where the vectors do not come out even: whether this thread has its last.
    has_last: Option<Reg<bool>>,
    /// Without `cp.async`, the registers that each vector passes through.
    staging: Option<Vec<Vec<Mut<u32>>>>,
}

impl<'a> Copier<'a> {
    fn new(pipeline: &Pipeline<'_>, feed: &'a Feed<'a>, swizzle: Swizzle) -> Self {
        let vectors = feed.tile.bytes() / feed.width_bytes;
        let (count, rest) = (vectors.div_ceil(pipeline.threads), vectors % pipeline.threads);
        let zeros = |_| (0..feed.width_bytes.div_ceil(4)).map(|_| Mut::new(0)).collect();
        Self {
            feed,
            destination: swizzle.for_lane(pipeline.thread * feed.width_bytes),
            count,
            stride_bytes: pipeline.threads * feed.width_bytes,
            has_last: (rest > 0).then(|| pipeline.thread.lt(rest)),
            staging: (!feed.is_async).then(|| (0..count).map(zeros).collect()),
        }
    }

    /// Whether this thread has a vector with this number, unless all do.
    fn has(&self, index: u32) -> Option<Reg<bool>> {
        self.has_last.filter(|_| index + 1 == self.count)
    }

    pub fn start_next(&self, exists: Reg<bool>, tile: SharedAddress) {
        self.start(self.feed.loader.next_tile(exists), tile);
    }

    /// Sets the vectors on their way: to `tile`, or into the staging registers.
    fn start(&self, sources: Vec<Source>, tile: SharedAddress) {
        let bytes = self.feed.width_bytes;
        let mut destination = self.destination.within(tile);
        for (Source { address, valid_bytes }, index) in sources.into_iter().zip(0..) {
            if let Some(staging) = &self.staging {
                if self.feed.loader.has_holes() {
                    staging[index as usize].iter().for_each(|word| word.set(0));
                }
                // Otherwise an invalid vector keeps its registers: zeros in the ragged tile, since that comes
                // first, and later whatever was there, which no output that is stored depends on.
                let valid = valid_bytes.ne(0);
                address.reload_if(
                    self.has(index).map_or(valid, |has| has & valid),
                    bytes,
                    &staging[index as usize],
                );
            } else {
                let to = destination.at(index * self.stride_bytes);
                predicated(self.has(index), || ptx::copy_async(to, address, bytes, valid_bytes));
            }
        }
    }

    /// Rounds the vectors that this thread has copied to `tile`, where they are.
    pub fn round_to_tf32(&self, tile: SharedAddress) {
        let (bytes, mut destination) = (self.feed.width_bytes, self.destination.within(tile));
        let places: Vec<_> = (0..self.count)
            .map(|index| (destination.at(index * self.stride_bytes), self.has(index)))
            .collect();
        for places in places.chunks(ROUNDED_VECTORS as usize) {
            let load = |&(place, exists): &(SharedAddress, Option<_>)| {
                exists.map_or_else(|| place.load(bytes), |exists| place.load_if(exists, bytes))
            };
            for ((place, exists), words) in places.iter().zip(Vec::from_iter(places.iter().map(load))) {
                let rounded: Vec<_> = words.into_iter().map(ptx::round_to_tf32).collect();
                predicated(*exists, || place.store(bytes, &rounded));
            }
        }
    }

    /// Writes the staged vectors to `tile`.
    fn store(&self, tile: SharedAddress) {
        let mut destination = self.destination.within(tile);
        for (words, index) in self.staging.iter().flatten().zip(0..) {
            let (to, words) =
                (destination.at(index * self.stride_bytes), words.iter().map(|word| word.get()));
            predicated(self.has(index), || to.store(self.feed.width_bytes, &words.collect::<Vec<Word>>()));
        }
    }
}
