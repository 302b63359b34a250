//! Loaders bring one operand's tiles from global into shared memory.

pub mod dense;
pub mod gather;
pub mod im2col;
pub mod tma;
pub mod window;

use crate::ptx::{Feature, GlobalAddress, Reg};

/// How tiles travel from global to shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transfer {
    /// A load into registers, then a store: one tile is in flight.
    Staged,
    /// `cp.async`: all stages but one are in flight. An operand with copies under 4 bytes is staged.
    Async,
    /// The tensor memory accelerator: one thread has whole tiles copied, as a tensor map describes them.
    Tma,
}

impl Transfer {
    pub(crate) fn feature(self) -> Option<Feature> {
        match self {
            Self::Staged => None,
            Self::Async => Some(Feature::AsyncCopies),
            Self::Tma => Some(Feature::Tma),
        }
    }
}

/// One vector that a thread copies.
pub struct Source {
    pub address: GlobalAddress,
    /// How many of its bytes are inside the operand. The others are not read, and count as zeros.
    pub valid_bytes: Reg<u32>,
}

/// Says where each thread finds its vectors of a tile. The pipeline moves them.
///
/// A tile's vectors are numbered in storage order, and dealt out to the threads in turn.
pub trait Loader {
    /// The last tile along k, which may be ragged. It is loaded first, so the main loop masks nothing.
    fn last_tile(&self) -> Vec<Source>;

    /// The next of the other tiles, which are whole. Nothing is valid unless it `exists`.
    fn next_tile(&self, exists: Reg<bool>) -> Vec<Source>;

    /// Whether whole tiles too have invalid vectors that must count as zeros.
    fn has_holes(&self) -> bool;
}

/// The part of an operand that one block multiplies.
#[derive(Clone, Copy)]
pub struct Panel {
    /// The block's first row of A, or column of B, and how many the problem has from there on.
    pub first: Reg<u32>,
    pub remaining: Reg<u32>,
    /// Where the block's sum starts, how far from there its last tile does, and that tile's terms.
    pub first_k: Reg<u32>,
    pub last_tile_k: Reg<u32>,
    pub last_tile_depth: Reg<u32>,
}
