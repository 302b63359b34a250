//! Adds up the parts of a sum that is split along k: between warps, within a cluster, or through the workspace.
//!
//! Sums travel as they lie in the registers, so every access is a whole line, and the total lands where the epilogue
//! expects it. Parts are added in a fixed order, whichever arrives first.

use super::{
    blueprint::Blueprint,
    counter::{COUNTER_BYTES, Counter},
    scheduler::{self, PARTS, SPLIT_TILES, WORKSPACE, WorkItem},
};
use crate::ptx::{
    self, Atomic, Axis, GlobalAddress, Mut, NamedBarrier, Reg, Scalar, SharedAddress, Word, comment,
};

/// The most parts that one warp adds from the workspace. More are added in a tree.
const FAN_IN: u32 = 8;
/// The words of other parts that a thread asks for before it adds the first.
const WORDS_IN_FLIGHT: u32 = 32;

/// The workspace for one part of one work item's tile.
pub fn part_bytes(blueprint: &Blueprint) -> u32 {
    blueprint.cluster_blocks() * finishing_warps(blueprint) * slot_bytes(blueprint)
}

/// A slot of the workspace starts with a counter, and then has one warp's sums.
fn slot_bytes(blueprint: &Blueprint) -> u32 {
    COUNTER_BYTES + blueprint.warp_sum_bytes()
}

/// The warps that each have their own outputs of a tile.
fn finishing_warps(blueprint: &Blueprint) -> u32 {
    blueprint.warps.m * blueprint.warps.n
}

/// A warp's sums, and what it takes to complete them.
pub struct Reduction<'a, T> {
    pub blueprint: &'a Blueprint,
    pub sums: Vec<Mut<T>>,
    /// Among those that work on one tile.
    pub warp: Reg<u32>,
    pub lane: Reg<u32>,
}

impl<T: Scalar> Reduction<'_, T> {
    /// All multiplying warps call this. It returns whether this one has complete sums, and outputs among them.
    pub fn run(&self, work: &WorkItem, has_outputs: Reg<bool>) -> Reg<bool> {
        let mut stays = has_outputs;
        if self.blueprint.warps.k > 1 {
            stays = stays & self.within_block();
        }
        let finishes = Mut::new(stays);
        let through_workspace = || ptx::when(stays, || self.through_workspace(work, finishes));
        ptx::when(work.is_part, || match self.blueprint.can_split_in_cluster() {
            true => {
                let within_cluster = || finishes.set(stays & self.within_cluster());
                ptx::either(ptx::grid_size(Axis::Y).gt(1), within_cluster, through_workspace);
            }
            false => through_workspace(),
        });
        finishes.get()
    }

    /// The first of the neighbours that share outputs adds the others' sums. Returns whether that is this warp.
    fn within_block(&self) -> Reg<bool> {
        comment("add the sums of the warps that split k");
        let (warps, room_bytes) = (self.blueprint.warps.k, self.blueprint.staging_bytes());
        let own = SharedAddress::start() + self.warp.mul_add(room_bytes, self.lane * self.vector_bytes());
        let is_first = (self.warp % warps).eq(0);
        ptx::when(!is_first, || self.write(|offset, bytes, words| (own + offset).store(bytes, words)));
        ptx::sync_block();
        ptx::when(is_first, || {
            for (other, batch) in
                (1..warps).flat_map(|other| self.batches().into_iter().map(move |batch| (other, batch)))
            {
                batch.add(&batch.load(|offset, bytes| (own + (other * room_bytes + offset)).load(bytes)));
            }
        });
        is_first
    }

    /// Each block of the cluster adds all parts for its share of the warps. Returns whether this warp is one of them.
    fn within_cluster(&self) -> Reg<bool> {
        comment("add the parts within the cluster");
        let (warps, parts) = (finishing_warps(self.blueprint), ptx::grid_size(Axis::Y));
        // The block has no further item, so its stages are free once all its warps are done with them.
        NamedBarrier { number: 1.into(), threads: 32 * warps }.sync();
        let offset = self.warp.mul_add(self.blueprint.warp_sum_bytes(), self.lane * self.vector_bytes());
        let own = SharedAddress::start() + offset;
        self.write(|offset, bytes, words| (own + offset).store(bytes, words));
        ptx::sync_cluster();
        let is_adder = (self.warp * parts / warps).eq(ptx::block_index(Axis::Y));
        ptx::when(is_adder, || {
            self.total(Reg::new(0), |batch, rank| {
                let theirs = own.in_block(rank.get());
                batch.add(&batch.load(|offset, bytes| theirs.load(offset, bytes)));
                rank.increase(1);
                rank.get().lt(parts)
            });
        });
        // No block may end while another reads its memory.
        ptx::sync_cluster();
        is_adder
    }

    /// Of each group of parts, the last to arrive adds them all, and goes on as a part of the next level.
    /// No warp waits for another.
    fn through_workspace(&self, work: &WorkItem, finishes: Mut<bool>) {
        comment("add the parts through the workspace");
        let (blueprint, parts) = (self.blueprint, PARTS.load());
        let in_item =
            scheduler::rank(blueprint).mul_add(finishing_warps(blueprint), self.warp / blueprint.warps.k);
        let start = in_item.wide_mul_add(slot_bytes(blueprint), WORKSPACE.load());
        let slot = |part: Reg<u32>| {
            let item = part.mul_add(SPLIT_TILES.load(), work.split_tile);
            GlobalAddress::new(item.wide_mul_add(part_bytes(blueprint), start))
        };
        let own_words = |part| slot(part) + (self.lane * self.vector_bytes()).widen() + COUNTER_BYTES;

        // This warp has the sum of `span` parts from `part` on, as far as there are any.
        let (part, span) = (Mut::new(work.part), Mut::new(1));
        ptx::repeat(|| {
            let group_span = span.get() * FAN_IN;
            let first = part.get() & (Reg::new(0) - group_span);
            let (second, end) = (first + span, parts.min(first + group_span));
            ptx::when(second.lt(end), || {
                // Each group of each level has another second member.
                let counter = Counter::open(Atomic(slot(second)), self.lane);
                let to = own_words(part.get());
                self.write(|offset, bytes, words| (to + offset).store(bytes, words));
                finishes.set(counter.arrive(span.get().min(parts - part), end - first, blueprint.target()));
                ptx::when(finishes.get(), || self.add_slots(own_words, [first, end], span.get()));
            });
            part.set(first);
            span.set(group_span);
            finishes.get() & group_span.lt(parts)
        });
    }

    /// Replaces the sums with the total of every `step`th slot of a range.
    fn add_slots(
        &self,
        words_of: impl Fn(Reg<u32>) -> GlobalAddress,
        [first, end]: [Reg<u32>; 2],
        step: Reg<u32>,
    ) {
        self.total(first, |batch, part| {
            let load = |index| {
                let (from, exists) = (words_of(part.get()), part.get().lt(end));
                part.increase(step);
                batch.load(|offset, bytes| match index {
                    0 => (from + offset).load_from_l2(bytes),
                    _ => (from + offset).load_from_l2_if(exists, bytes),
                })
            };
            let at_once = (WORDS_IN_FLIGHT / self.blueprint.sum_words_per_thread()).clamp(1, FAN_IN);
            Vec::from_iter((0..at_once).map(load)).iter().for_each(|words| batch.add(words));
            part.get().lt(end)
        });
    }

    /// Clears the sums, and repeats `add` with a counter from `first` on. Each batch has its own loop: in one, the
    /// assembler would start all loads at once, and run out of registers.
    fn total(&self, first: Reg<u32>, add: impl Fn(Batch<'_, T>, Mut<u32>) -> Reg<bool>) {
        for batch in self.batches() {
            batch.sums.iter().for_each(|sum| sum.set(T::default()));
            let counter = Mut::new(first);
            ptx::repeat(|| add(batch, counter));
        }
    }

    fn vector_bytes(&self) -> u32 {
        (4 * self.blueprint.sum_words_per_thread()).min(16)
    }

    /// Calls `store` with the offset, the size and the words of each of this lane's vectors.
    fn write(&self, store: impl Fn(u32, u32, &[Word])) {
        let (words, bytes) = (T::to_words(&Mut::all(&self.sums)), self.vector_bytes());
        words
            .chunks(bytes as usize / 4)
            .zip(0..)
            .for_each(|(words, index)| store(index * 32 * bytes, bytes, words));
    }

    fn batches(&self) -> Vec<Batch<'_, T>> {
        let (bytes, vector_bytes) = (4 * WORDS_IN_FLIGHT, self.vector_bytes());
        let batches = self.sums.chunks((bytes / T::DTYPE.bytes()) as usize).zip(0..);
        batches.map(|(sums, index)| Batch { sums, offset_bytes: index * 32 * bytes, vector_bytes }).collect()
    }
}

/// The sums whose parts a thread loads together.
#[derive(Clone, Copy)]
struct Batch<'a, T> {
    sums: &'a [Mut<T>],
    offset_bytes: u32,
    vector_bytes: u32,
}

impl<T: Scalar> Batch<'_, T> {
    /// Calls `load` with the offset and the size of each vector.
    fn load(self, load: impl Fn(u32, u32) -> Vec<Word>) -> Vec<Word> {
        let vectors = self.sums.len() as u32 * T::DTYPE.bytes() / self.vector_bytes;
        (0..vectors)
            .flat_map(|index| load(self.offset_bytes + index * 32 * self.vector_bytes, self.vector_bytes))
            .collect()
    }

    fn add(self, words: &[Word]) {
        self.sums.iter().zip(T::from_words(words)).for_each(|(sum, value)| sum.increase(value));
    }
}
