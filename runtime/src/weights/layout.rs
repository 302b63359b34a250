//! Where each bit of prepared weights lies. Packs rely on all of this, so it never changes.
//!
//! The matrix is cut into *strips* of 16 rows. A strip has a *unit* for each 64 of k, and then any *records*.
//!
//! - A unit has a *plane* for the low bits of each weight's *level*, and may have one for the high bits. In a plane, each
//!   of a warp's lanes has its 16 pairs of levels in the order in which the tensor cores take them.
//! - A unit may end with a word of factors for each row.
//! - A record has a word of factors for each row too. It serves a whole group along k.

use super::Quantization;
use crate::types::WeightFormat;

/// The rows of a strip.
pub const STRIP_ROWS: u32 = 16;
/// The terms along k of a unit.
pub const UNIT_TERMS: u32 = 64;
/// The pairs of levels that one lane has of a unit.
pub const LANE_PAIRS: u32 = 16;
/// A group is a multiple of this, or all of k.
pub const RUN_TERMS: u32 = 32;
/// k is below this.
pub const K_LIMIT: u64 = 1 << 19;

/// What a format's strips consist of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// The bits that each plane has of a level, the low ones first.
    pub planes: &'static [u32],
    /// Whether a unit ends with factors.
    pub has_unit_factors: bool,
    /// What the terms of a record's group are a multiple of. `None` without records.
    pub record_terms: Option<u32>,
}

/// One plane of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    /// Those of each level. A lane has as many words.
    pub bits: u32,
    /// The bits of a level that lie below them.
    pub lower_bits: u32,
}

impl Encoding {
    /// That of a format.
    pub const fn of(format: WeightFormat) -> Self {
        let (planes, has_unit_factors, record_terms): (&[u32], _, _) = match format {
            WeightFormat::Q4_0 => (&[4], true, None),
            WeightFormat::Q8_0 => (&[8], true, None),
            WeightFormat::Q4K => (&[4], true, Some(256)),
            WeightFormat::Q5K => (&[4, 1], true, Some(256)),
            WeightFormat::Q6K => (&[4, 2], true, Some(256)),
            WeightFormat::U4 => (&[4], false, Some(RUN_TERMS)),
            WeightFormat::U8 => (&[8], false, Some(RUN_TERMS)),
        };
        Self { planes, has_unit_factors, record_terms }
    }

    /// Those of a level.
    pub fn bits(self) -> u32 {
        self.planes.iter().sum()
    }

    /// Its planes, in the order in which they are stored.
    pub fn planes(self) -> impl Iterator<Item = Plane> {
        self.planes.iter().scan(0, |lower_bits, &bits| {
            *lower_bits += bits;
            Some(Plane { bits, lower_bits: *lower_bits - bits })
        })
    }

    /// Where a unit's factors start.
    pub fn level_words(self) -> u32 {
        32 * self.bits()
    }

    /// The size of a unit.
    pub fn unit_words(self) -> u32 {
        self.level_words() + if self.has_unit_factors { STRIP_ROWS } else { 0 }
    }
}

impl Plane {
    /// The words that a lane loads at once. The lanes take turns with so many.
    pub fn vector_words(self) -> u32 {
        self.bits.min(4)
    }

    /// Where one of a lane's words lies in the unit.
    pub fn word(self, lane: u32, word: u32) -> u32 {
        let vector = self.vector_words();
        32 * self.lower_bits + (word / vector * 32 + lane) * vector + word % vector
    }

    /// Which of a lane's words has a pair, and at which bit of its halves. The earlier term is in the low half.
    pub fn place(self, pair: u32) -> (u32, u32) {
        (pair * self.bits / 16, pair * self.bits % 16)
    }
}

/// The row of the strip, and the term of the unit, at which one of a lane's pairs starts.
pub fn pair_start(lane: u32, pair: u32) -> (u32, u32) {
    (lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2)
}

/// Where a row's word lies among a unit's factors, or in a record. Those that one lane needs are neighbours.
pub fn factor_word(row: u32) -> u32 {
    row % 8 * 2 + row / 8
}

/// The sizes of a matrix's strips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strips {
    /// How many there are.
    pub count: u64,
    /// Where its records start, in words.
    pub records_start: u64,
    /// The words of each.
    pub words: u64,
}

impl Strips {
    /// For sizes that the quantisation [takes](Quantization::check).
    pub fn new(quantization: Quantization, n: u64, k: u64) -> Self {
        let (encoding, units) = (Encoding::of(quantization.format), k.div_ceil(UNIT_TERMS.into()));
        let records = encoding.record_terms.and(k.checked_div(quantization.group_size)).unwrap_or(0);
        let records_start = units * u64::from(encoding.unit_words());
        let words = records_start + records * u64::from(STRIP_ROWS);
        Self { count: n.div_ceil(STRIP_ROWS.into()), records_start, words }
    }
}
