//! A leaf that chooses among a few tilings by how they fill the GPU.
//!
//! The best tile changes each time a size crosses a multiple of any tile's side, or the tiles spill into one more
//! wave. Splits would need a leaf for each such step.

use serde::{Deserialize, Serialize};

use super::{Feature, Frame, Var};

/// The entrant of the least cost gives the ranking. The first wins a tie.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Race {
    /// The feature that gives the rows of the result, as an index into [`Tree::features`](super::Tree::features).
    pub rows: u16,
    /// Likewise its columns.
    pub columns: u16,
    /// Likewise the number of such results.
    pub batch: u16,
    /// At least one.
    pub entrants: Vec<Entrant>,
}

/// One tiling in a [`Race`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entrant {
    /// The rows of a tile.
    pub rows: u32,
    /// Its columns.
    pub columns: u32,
    /// The blocks that share it.
    pub blocks: u32,
    /// The cost of a block.
    pub block_cost: u32,
    /// The cost of a multiprocessor that has no block in the last wave.
    pub idle_cost: u32,
    /// Configurations, the best first.
    pub ranking: Vec<u16>,
}

/// What a race is run on.
#[derive(Clone, Copy, Debug)]
pub struct Course {
    rows: u32,
    columns: u32,
    batch: u32,
    multiprocessors: u32,
}

impl Course {
    /// `None` if a size has no value, or does not fit in 32 bits, which are faster to divide.
    #[inline]
    pub fn new(rows: &Feature, columns: &Feature, batch: &Feature, frame: &Frame) -> Option<Self> {
        let size = |Feature { expr, .. }: &Feature| {
            expr.as_value()
                .map_or_else(|| expr.eval_nested(frame), |value| Some(frame.get(value)))?
                .try_into()
                .ok()
        };
        let multiprocessors = frame.get(Var::MULTIPROCESSORS).try_into().ok()?;
        Some(Self { rows: size(rows)?, columns: size(columns)?, batch: size(batch)?, multiprocessors })
    }
}

impl Entrant {
    /// Its blocks, and the idle multiprocessors in their last wave. `None` for an empty result, and on overflow.
    #[inline]
    pub fn blocks_and_idle(&self, course: Course) -> Option<[u32; 2]> {
        let tiles = |size: u32, tile: u32| Some(size.checked_sub(1)?.checked_div(tile)? + 1);
        let tiles = tiles(course.rows, self.rows)?.checked_mul(tiles(course.columns, self.columns)?)?;
        let blocks = tiles.checked_mul(course.batch)?.checked_mul(self.blocks)?;
        let before_last = blocks.checked_sub(1)?.checked_rem(course.multiprocessors)?;
        Some([blocks, course.multiprocessors - 1 - before_last])
    }

    /// In no particular unit. It is the greatest where the blocks cannot be counted.
    #[inline]
    pub fn cost(&self, course: Course) -> u64 {
        let times = |count: u32, cost: u32| u64::from(count) * u64::from(cost);
        self.blocks_and_idle(course).map_or(u64::MAX, |[blocks, idle]| {
            times(blocks, self.block_cost).saturating_add(times(idle, self.idle_cost))
        })
    }
}

impl Race {
    /// The sizes of a call. `features` are the tree's.
    #[inline]
    pub fn course(&self, features: &[Feature], frame: &Frame) -> Option<Course> {
        let feature = |index: u16| features.get(usize::from(index));
        Course::new(feature(self.rows)?, feature(self.columns)?, feature(self.batch)?, frame)
    }

    #[inline(never)]
    pub(super) fn winning_ranking(&self, features: &[Feature], frame: &Frame) -> Option<&[u16]> {
        let course = self.course(features, frame)?;
        self.entrants.iter().min_by_key(|entrant| entrant.cost(course)).map(|winner| &winner.ranking[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tiling_that_wastes_least_wins() {
        let features = [4, 5, 6].map(|var| Feature { name: String::new(), expr: Var(var).into() });
        let entrant = |rows: u32, blocks: u32| {
            let (cost, ranking) = (rows * 128 / blocks, vec![(rows + blocks) as u16]);
            Entrant { rows, columns: 128, blocks, block_cost: cost, idle_cost: cost, ranking }
        };
        let entrants = vec![entrant(128, 1), entrant(144, 1), entrant(128, 2)];
        let race = Race { rows: 0, columns: 1, batch: 2, entrants };
        let winner = |rows: i64, columns: i64, batch: i64| {
            let mut frame = Frame::default();
            for (var, value) in [(0, 132), (4, rows), (5, columns), (6, batch)] {
                frame.set(Var(var), value);
            }
            race.winning_ranking(&features, &frame).map(|ranking| ranking[0])
        };
        assert_eq!(
            [winner(512, 4096, 1), winner(513, 4096, 1), winner(128, 4096, 2)],
            [129, 145, 130].map(Some)
        );
        assert_eq!([winner(0, 4096, 1), winner(1 << 31, 1 << 31, 1)], [Some(129); 2]);
        assert_eq!([winner(1 << 32, 1, 1), winner(-1, 1, 1)], [None; 2]);
    }
}
