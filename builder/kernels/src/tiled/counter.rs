//! Tells the last of several blocks that all parts of a result are in the workspace. None waits for another.

use kernelpack::format::Target;

use crate::ptx::{self, Atomic, Mut, Reg};

/// The most parts of a tile: a counter has the bits for so many.
pub const MAX_PARTS: u32 = 0xfff;
/// What a counter holds besides its count while it is in use.
///
/// The workspace may hold anything, and clearing it would take a launch of its own. So a word without this tag counts
/// as 0, and a counter is cleared after its use. As f32 and as f64 the tag is a NaN that no GPU computes, and 52
/// random bits match it once in 4.5e15 times.
const TAG: u64 = 0x7ff5_c3a9_6e1d_b000;
/// A counter has a line of the workspace to itself.
pub const COUNTER_BYTES: u32 = 128;

/// Counts the parts of a group that are in the workspace. A warp's first lane uses it.
pub struct Counter {
    word: Atomic,
    is_first_lane: Reg<bool>,
    seen: Reg<u64>,
}

impl Counter {
    /// Starts to read it, so that the warp's stores hide the wait.
    pub fn open(word: Atomic, lane: Reg<u32>) -> Self {
        Self { word, is_first_lane: lane.eq(0), seen: word.load() }
    }

    /// Counts so many parts in, after all that the warp has stored. Returns whether they complete the `total`.
    pub fn arrive(self, parts: Reg<u32>, total: Reg<u32>, target: Target) -> Reg<bool> {
        let Self { word, is_first_lane, seen } = self;
        let count = Mut::new(0);
        ptx::sync_warp();
        ptx::when(is_first_lane, || {
            // If this fails, another warp has just tagged it.
            ptx::predicated((seen & !u64::from(MAX_PARTS)).ne(TAG), || word.replace(seen, TAG));
            count.set((word.add_in_order(parts.widen(), target).narrow() & MAX_PARTS) + parts);
            ptx::predicated(count.get().eq(total), || word.store(0));
        });
        ptx::sync_warp();
        ptx::warp_uniform(count.get()).eq(total)
    }
}
