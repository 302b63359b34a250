//! How tiles lie in shared memory. The length of a row is a power of two.

use std::collections::BTreeMap;

use kernelpack::DType;

use crate::ptx::{Reg, SharedAddress};

/// The bytes in one row of the 32 banks. An access is free of conflicts if the lanes that are
/// served together use different places in such a row.
const BANK_ROW_BYTES: u32 = 128;

/// A permutation of byte offsets that spreads the rows of a tile over the banks: `bits` bits from
/// position `from` on are XORed into those from `to` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Swizzle {
    bits: u32,
    from: u32,
    to: u32,
}

impl Swizzle {
    pub const NONE: Self = Self { bits: 0, from: 0, to: 0 };
    /// What the hardware calls the 128-byte swizzle.
    pub const WIDE: Self = Self { bits: 3, from: 7, to: 4 };

    /// The swizzle under which `count` pieces of `piece_bytes`, `stride_bytes` apart, all lie in
    /// different banks. It keeps each piece whole.
    pub fn spreading(count: u32, piece_bytes: u32, stride_bytes: u32) -> Self {
        // The offsets differ in these bits. Those within a bank row already pick different banks.
        let differing = stride_bytes.ilog2()..(stride_bytes * count).ilog2();
        let from = differing.start.max(BANK_ROW_BYTES.ilog2());
        Self { bits: differing.end.saturating_sub(from), from, to: piece_bytes.ilog2() }
    }

    /// The bits that can change.
    fn mask(self) -> u32 {
        ((1 << self.bits) - 1) << self.to
    }

    pub fn apply(self, offset: u32) -> u32 {
        offset ^ ((offset >> (self.from - self.to)) & self.mask())
    }

    /// Prepares a thread's accesses at `lane_offset` plus constants. No constant may have a bit
    /// that `lane_offset` can have.
    pub fn for_lane(self, lane_offset: Reg<u32>) -> Swizzled {
        let lane = match self.bits {
            0 => lane_offset,
            _ => lane_offset ^ ((lane_offset >> (self.from - self.to)) & self.mask()),
        };
        Swizzled { swizzle: self, lane }
    }
}

/// A thread's own part of its offsets, swizzled.
#[derive(Clone, Copy)]
pub struct Swizzled {
    swizzle: Swizzle,
    lane: Reg<u32>,
}

impl Swizzled {
    /// The same, through a shuffle that the assembler cannot see through. Where registers are scarce, it would rather
    /// work the offset out again in every step of a loop.
    pub fn kept(self) -> Self {
        Self { lane: self.lane.butterfly(0), ..self }
    }

    /// The thread's addresses in the tile at `start`. Use them only in code that follows directly.
    pub fn within(self, start: SharedAddress) -> Addresses {
        Addresses { swizzled: self, start, bases: BTreeMap::new() }
    }
}

/// A thread's addresses in one tile.
///
/// A swizzle is linear over XOR, so the thread's part and a constant are swizzled apart. Only the
/// constant's few changeable bits then need an XOR and a register; the rest is an immediate.
pub struct Addresses {
    swizzled: Swizzled,
    start: SharedAddress,
    bases: BTreeMap<u32, SharedAddress>,
}

impl Addresses {
    pub fn at(&mut self, offset: u32) -> SharedAddress {
        let Swizzled { swizzle, lane } = self.swizzled;
        let offset = swizzle.apply(offset);
        let flips = offset & swizzle.mask();
        let base = self
            .bases
            .entry(flips)
            .or_insert_with(|| self.start + if flips == 0 { lane } else { lane ^ flips });
        *base + (offset - flips)
    }
}

/// One K step of A or of B. It is stored as the operand is, so that copies move whole vectors.
#[derive(Clone, Copy, Debug)]
pub struct OperandTile {
    /// Elements along m for A, along n for B.
    pub extent: u32,
    /// Elements along k.
    pub depth: u32,
    /// The operand's own type, which need not be the other's.
    pub dtype: DType,
    /// Whether a row runs along k.
    pub k_major: bool,
}

impl OperandTile {
    pub fn element_bytes(self) -> u32 {
        self.dtype.bytes()
    }

    pub fn bytes(self) -> u32 {
        self.extent * self.depth * self.element_bytes()
    }

    pub fn row_bytes(self) -> u32 {
        self.element_bytes() * if self.k_major { self.depth } else { self.extent }
    }

    /// Bytes to the next element along m or n, and along k.
    fn strides(self) -> (u32, u32) {
        if self.k_major {
            (self.row_bytes(), self.element_bytes())
        } else {
            (self.element_bytes(), self.row_bytes())
        }
    }

    /// The offset of an element, before the swizzle.
    pub fn offset(self, position: u32, k: u32) -> u32 {
        let (position_bytes, k_bytes) = self.strides();
        position * position_bytes + k * k_bytes
    }

    /// The same for a place that differs between threads.
    pub fn lane_offset(self, position: Reg<u32>, k: Reg<u32>) -> Reg<u32> {
        let (position_bytes, k_bytes) = self.strides();
        position * position_bytes + k * k_bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Every way in which the main loops read: count, bytes of a piece and bytes between pieces.
    fn patterns() -> impl Iterator<Item = (u32, u32, u32)> {
        [(8, 16), (4, 32), (4, 16)]
            .into_iter()
            .flat_map(|(count, piece)| (4..12).map(move |log| (count, piece, 1 << log)))
            .filter(|(_, piece, stride)| stride >= piece)
    }

    #[test]
    fn pieces_that_are_read_together_share_no_bank() {
        for (count, piece, stride) in patterns() {
            let swizzle = Swizzle::spreading(count, piece, stride);
            for first in (0..4 * count * stride).step_by(piece as usize).filter(|at| at / stride % count == 0)
            {
                let banks = (0..count).map(|i| swizzle.apply(first + i * stride) % BANK_ROW_BYTES / piece);
                assert_eq!(banks.collect::<BTreeSet<_>>().len(), count as usize, "{swizzle:?} at {first}");
            }
        }
    }

    #[test]
    fn a_swizzle_permutes_whole_pieces_within_a_bank_row_and_is_linear() {
        for (count, piece, stride) in patterns() {
            let swizzle = Swizzle::spreading(count, piece, stride);
            for offset in 0..2 * count * stride {
                let moved = swizzle.apply(offset);
                assert_eq!(swizzle.apply(moved), offset);
                assert_eq!(
                    (moved / BANK_ROW_BYTES, moved % piece),
                    (offset / BANK_ROW_BYTES, offset % piece)
                );
                assert_eq!(moved, swizzle.apply(offset & 0x5555) ^ swizzle.apply(offset & 0xaaaa));
            }
        }
    }
}
