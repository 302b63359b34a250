//! Quantised weights on their way to the multiplication. They stay as they are in memory, and in the stages.
//!
//! The runtime's `weights::layout` says what strips, units and records are. The `loader` copies a K step of them, and
//! the `reader` takes a lane's share from there. Each `format` says what its factors mean, and `expansion` makes numbers.

pub mod expansion;
pub mod format;
pub mod loader;
pub mod reader;

use kernelpack::{
    DType, Quantization, WeightFormat,
    format::weights::{Encoding, RUN_TERMS, STRIP_ROWS, UNIT_TERMS},
};

use super::tile::OperandTile;
use crate::ptx::Reg;

/// A word of factors for each row of a strip.
const RECORD_BYTES: u32 = 4 * STRIP_ROWS;

const QUAD: u32 = 4;

/// One K step of the weights. In a stage it is each strip's units, and then each record for all strips.
#[derive(Clone, Copy, Debug)]
pub struct WeightTile {
    pub format: WeightFormat,
    /// Along n.
    pub extent: u32,
    /// Along k.
    pub depth: u32,
    /// Whether a warp reads the factors of [`QUAD`] units at once. To spread those over the banks, the last two units
    /// have the halves of their factors swapped, and the records of the four follow each other.
    pub is_read_by_quads: bool,
}

impl WeightTile {
    pub fn encoding(self) -> Encoding {
        Encoding::of(self.format)
    }

    fn strips(self) -> u32 {
        self.extent / STRIP_ROWS
    }

    fn unit_bytes(self) -> u32 {
        4 * self.encoding().unit_words()
    }

    /// Those of one strip's units.
    fn strip_bytes(self) -> u32 {
        self.depth / UNIT_TERMS * self.unit_bytes()
    }

    /// Those of each strip. Where groups are longer than a record must be, some are the same.
    fn records(self) -> u32 {
        self.encoding().record_terms.map_or(0, |terms| self.depth.div_ceil(terms))
    }

    /// What to XOR with the offset of a byte among the factors of a unit.
    fn twist(unit: Reg<u32>) -> Reg<u32> {
        (unit & 2) * (RECORD_BYTES / 4)
    }

    /// Whether the records of a quad are several, which a stage has by record of a unit, by strip, and then by unit.
    fn has_quads_of_records(self) -> bool {
        self.is_read_by_quads && self.encoding().record_terms == Some(RUN_TERMS)
    }

    /// The units, and the records if there are any, as so many bytes for each row.
    pub fn parts(self) -> Vec<OperandTile> {
        let sizes =
            [self.strip_bytes(), self.records() * RECORD_BYTES].into_iter().filter(|bytes| *bytes > 0);
        sizes.map(|bytes| self.of_bytes(bytes / STRIP_ROWS)).collect()
    }

    /// All of it, likewise.
    pub fn whole(self) -> OperandTile {
        self.of_bytes(self.parts().iter().map(|part| part.depth).sum())
    }

    /// About those of a weight in memory, with its share of the factors.
    pub fn bits(self) -> f32 {
        let group_size = Quantization::new(self.format).group_size() as f32;
        let record_bits = if self.records() > 0 { 32.0 / group_size } else { 0.0 };
        (8 * self.unit_bytes()) as f32 / (STRIP_ROWS * UNIT_TERMS) as f32 + record_bits
    }

    fn of_bytes(self, depth: u32) -> OperandTile {
        OperandTile { extent: self.extent, depth, dtype: DType::U8, k_major: true }
    }
}
