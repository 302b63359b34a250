//! Reads a lane's share of a unit from a stage.

use kernelpack::format::weights::{STRIP_ROWS, UNIT_TERMS};

use super::{
    QUAD, RECORD_BYTES, WeightTile,
    expansion::{Levels, Unit},
    format::{LANE_ROWS, LaneFactors},
};
use crate::ptx::{Reg, SharedAddress, Word};

const LANE_FACTOR_BYTES: u32 = 4 * LANE_ROWS as u32;

/// A lane's way to its warp's units. Strips and units count from the warp's first.
#[derive(Clone)]
pub struct UnitReader {
    tile: WeightTile,
    /// Its own bytes into the tile: for each plane, for the units' factors, and for the records.
    planes: Vec<Reg<u32>>,
    factors: Reg<u32>,
    records: Reg<u32>,
}

/// The same in one stage. Use it only in code that follows directly.
pub struct StageReader {
    tile: WeightTile,
    planes: Vec<SharedAddress>,
    factors: Option<SharedAddress>,
    records: Option<SharedAddress>,
}

impl UnitReader {
    /// For a warp whose weights start at this position along n. The lane's levels start at the first k, and its
    /// factors at the second.
    pub fn new(tile: WeightTile, position: Reg<u32>, ks: [Reg<u32>; 2], lane: Reg<u32>) -> Self {
        let (encoding, strip, rows) = (tile.encoding(), position / STRIP_ROWS, lane / 4 * LANE_FACTOR_BYTES);
        let [levels, factors] =
            ks.map(|k| strip.mul_add(tile.strip_bytes(), k / UNIT_TERMS * tile.unit_bytes()));
        let unit = ks[1] / UNIT_TERMS;
        let twisted = if tile.is_read_by_quads { rows ^ WeightTile::twist(unit) } else { rows };
        let (record, in_record) = match tile.has_quads_of_records() {
            true => ((unit / QUAD).mul_add(2 * tile.strips(), strip).mul_add(QUAD, unit % QUAD), twisted),
            false => ((ks[1] / encoding.record_terms.unwrap_or(1)).mul_add(tile.strips(), strip), rows),
        };
        Self {
            tile,
            planes: encoding.planes().map(|plane| lane.mul_add(4 * plane.vector_words(), levels)).collect(),
            factors: factors + twisted,
            records: record.mul_add(RECORD_BYTES, in_record),
        }
    }

    /// In the tile at `start`.
    pub fn within(&self, start: SharedAddress) -> StageReader {
        let (tile, encoding) = (self.tile, self.tile.encoding());
        StageReader {
            tile,
            planes: self.planes.iter().map(|own| start + *own).collect(),
            factors: encoding.has_unit_factors.then(|| start + self.factors + 4 * encoding.level_words()),
            records: encoding.record_terms.map(|_| start + self.records + tile.strips() * tile.strip_bytes()),
        }
    }

    /// What [`StageReader::unit`] gave for some strips, one after the other.
    pub fn units(&self, words: &[Word]) -> Vec<Unit> {
        let (format, bits) = (self.tile.format, self.tile.encoding().bits() as usize);
        let unit = |words: &[Word]| {
            Unit::new(Levels::new(format, &words[..bits]), LaneFactors::new(format, &words[bits..]))
        };
        words.chunks(bits + LaneFactors::words(format) as usize).map(unit).collect()
    }
}

impl StageReader {
    /// The words of [`Levels`].
    pub fn levels(&self, strip: u32, unit: u32) -> Vec<Word> {
        let (first, mut words) =
            (strip * self.tile.strip_bytes() + unit * self.tile.unit_bytes(), Vec::new());
        for (plane, own) in self.tile.encoding().planes().zip(&self.planes) {
            for word in (0..plane.bits).step_by(plane.vector_words() as usize) {
                words.extend((*own + (first + 4 * plane.word(0, word))).load(4 * plane.vector_words()));
            }
        }
        words
    }

    /// The words of [`LaneFactors`].
    pub fn factors(&self, strip: u32) -> Vec<Word> {
        let own = self.factors.map(|own| own + strip * self.tile.strip_bytes());
        let records = self.records.into_iter().cycle().zip(0..LaneFactors::records(self.tile.format));
        let step = RECORD_BYTES * if self.tile.has_quads_of_records() { QUAD } else { 1 };
        let records = records.map(|(own, record)| own + (record * self.tile.strips() + strip) * step);
        own.into_iter().chain(records).flat_map(|address| address.load(LANE_FACTOR_BYTES)).collect()
    }

    /// Both, of a strip's first unit.
    pub fn unit(&self, strip: u32) -> Vec<Word> {
        [self.levels(strip, 0), self.factors(strip)].concat()
    }
}
