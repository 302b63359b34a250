//! Main loops: from tiles in shared memory to sums in registers.

pub mod fma;
pub mod mma;
pub mod pipeline;
pub mod wgmma;

use super::tile::Swizzle;
use crate::ptx::{Mut, Reg, SharedAddress, Tile, Word};

/// A thread's place in its block.
#[derive(Clone, Copy)]
pub struct ThreadCoords {
    pub lane: Reg<u32>,
    /// Where its warp's part of the block's tile starts, along m, n and k.
    pub row: Reg<u32>,
    pub column: Reg<u32>,
    pub k: Reg<u32>,
}

impl ThreadCoords {
    /// Warps that share outputs, and differ only along k, are neighbours.
    pub fn new(thread: Reg<u32>, warps: Tile, warp_tile: Tile) -> Self {
        let warp = thread / 32;
        Self {
            lane: thread % 32,
            row: warp / warps.k % warps.m * warp_tile.m,
            column: warp / (warps.k * warps.m) * warp_tile.n,
            k: warp % warps.k * warp_tile.k,
        }
    }
}

/// Sums of one thread that are neighbours in a row of the output.
pub struct Run<T> {
    /// Where the run starts in the warp's tile, besides the lane's own offset.
    pub row: u32,
    pub column: u32,
    pub sums: Vec<Mut<T>>,
}

/// A thread's sums and their places in the block's tile, in a form that suits every main loop.
pub struct Sums<T> {
    pub runs: Vec<Run<T>>,
    /// Where the warp's tile starts.
    pub warp_row: Reg<u32>,
    pub warp_column: Reg<u32>,
    /// The lane's own offset.
    pub lane_row: Reg<u32>,
    pub lane_column: Reg<u32>,
}

/// A warp's way of multiplying, a slice of the K step at a time.
pub trait Multiplier<T> {
    /// The layouts in which it reads the tiles of A and B without bank conflicts.
    fn swizzles(&self) -> [Swizzle; 2];

    /// The slices in this warp's part of a K step.
    fn slices(&self) -> u32;

    /// Prepares to read the tiles of A and B at these addresses. The result loads a slice of each.
    fn reader(&self, tiles: [SharedAddress; 2]) -> Box<dyn FnMut(u32) -> [Vec<Word>; 2] + '_>;

    /// Adds the product of a slice, the `index`th of its K step. The sums have it by the end of that step.
    fn multiply(&self, index: u32, slice: &[Vec<Word>; 2]);

    fn into_sums(self: Box<Self>) -> Sums<T>;
}

/// All pairs of `0..rows` and `0..columns`, back and forth, so that each shares an operand with the
/// one before. The hardware keeps that operand in its reuse cache.
fn serpentine(rows: u32, columns: u32) -> impl Iterator<Item = (usize, usize)> {
    let (rows, columns) = (rows as usize, columns as usize);
    (0..rows).flat_map(move |row| {
        (0..columns).map(move |at| (row, if row % 2 == 0 { at } else { columns - 1 - at }))
    })
}
