//! The masks and the online softmax, on a warp's scores.
//!
//! Each row keeps a *top*, near its greatest score so far, and the *total* of the exponentials of its scores less that. A top starts as the
//! least finite number, so that a row without keys never takes infinity from infinity.

use std::f32::consts::LOG2_E;

use super::{
    fragments::{Fragments, across_quad, lane_rows},
    kernel::Kernel,
    parameters::{MASK, SCALE, SOFTCAP},
    share::{Share, ThreadCoords, TileKind},
};
use crate::ptx::{self, GlobalAddress, Mut, Reg, Scalar, comment};

/// How far a score may pass its row's top in the interior loop, as an exponent of two. Tops then seldom have to move, and
/// that loop rescales nothing (as in FlashAttention-4). Weights of up to 256 are far within the range of f16.
const SLACK: f32 = 8.0;
/// That loop scales a score and takes its top away in one multiply-add, so the top's rounding goes into each weight. Below
/// this top it is less than the rounding of f16. At 2^28 a weight could overflow.
const GREATEST_INTERIOR_TOP: f32 = 8192.0;

/// The state of a lane's rows.
pub struct Softmax {
    /// Whether the scores are only multiplied by a positive scale. One multiply-add then does that, changes to base two,
    /// and takes the top away. Otherwise they change their base last, since a mask may hold the least finite number.
    are_plain: Reg<bool>,
    /// The factor from a score to the units of the tops.
    to_top: Reg<f32>,
    /// The factor from those to an exponent of two.
    to_exponent: Reg<f32>,
    pub tops: Vec<Mut<f32>>,
    /// Of the lane's own columns.
    pub totals: Vec<Mut<f32>>,
}

impl Softmax {
    pub fn new(kernel: &Kernel) -> Self {
        let (scale, rows) = (SCALE.load(), 0..kernel.warp_tile()[0] / 8);
        let are_plain = scale.gt(0.0) & SOFTCAP.load().eq(0.0) & MASK.start.load().eq(0);
        Self {
            are_plain,
            to_top: are_plain.select(scale * LOG2_E, 1.0),
            to_exponent: are_plain.select(1.0, LOG2_E),
            tops: rows.clone().map(|_| Mut::new(f32::MIN)).collect(),
            totals: rows.map(|_| Mut::new(0.0)).collect(),
        }
    }

    /// The factor for what was summed below one top, when it joins what is summed below a higher one.
    pub fn factor(&self, top: Reg<f32>, higher: Reg<f32>) -> Reg<f32> {
        ((top - higher) * self.to_exponent).exp2()
    }

    /// Whether the interior loop can take all of a warp's scores. They must be plain, and within the slack of their tops.
    pub fn fits(&self, scores: &Fragments) -> Reg<bool> {
        let over = self
            .tops
            .iter()
            .enumerate()
            .map(|(index, top)| greatest(scores, index).mul_add(self.to_top, top.get() * -1.0));
        let most = |values: Vec<_>| in_pairs(&values, |a, b| a.max(b));
        let is_large = most(self.tops.iter().map(|top| top.get().abs()).collect()).gt(GREATEST_INTERIOR_TOP);
        !(most(over.collect()).gt(SLACK) | is_large | !self.are_plain).in_any_lane()
    }

    /// Raises the tops to a tile's scores, and scales the totals to match. Returns each row's factor.
    pub fn raise_tops(&self, scores: &Fragments) -> Vec<Reg<f32>> {
        comment("raise the tops");
        let raise = |(index, (top, total)): (usize, (&Mut<f32>, &Mut<f32>))| {
            let raised = (across_quad(greatest(scores, index), |a, b| a.max(b)) * self.to_top).max(*top);
            let factor = self.factor(top.get(), raised);
            top.set(raised);
            total.set(total.get() * factor);
            factor
        };
        self.tops.iter().zip(&self.totals).enumerate().map(raise).collect()
    }

    /// Turns scores into their weights, and adds these to the totals.
    pub fn weigh(&self, scores: &Fragments, kind: TileKind) {
        comment("turn the scores into weights");
        for (index, (top, total)) in self.tops.iter().zip(&self.totals).enumerate() {
            let (row, minus_top) = (scores.row(index), top.get() * -1.0);
            for score in &row {
                score.set(match kind {
                    TileKind::Interior => score.get().mul_add(self.to_top, minus_top).exp2(),
                    // Rounded as the top was, so that the greatest weight is 1. The assembler would fuse a plain product.
                    TileKind::Edge => self.factor(score.get().mul_add(self.to_top, 0.0), top.get()),
                });
            }
            total.increase(in_pairs(&Mut::all(&row), |a, b| a + b));
        }
    }

    /// Scales and caps a tile's scores, adds the mask, and hides the keys that a row does not see.
    pub fn mask(&self, kernel: &Kernel, share: &Share, scores: &Fragments, first_key: Reg<i32>) {
        // Found anew, so that the assembler does not keep each row's bounds in registers for all of the loop.
        let at = ThreadCoords::new(kernel);
        let key = first_key + (at.first_key + scores.first_column(at.lane)).bits_as::<i32>();
        let rows = || lane_rows(kernel, at.first_row, at.lane).zip((0..).map(|index| scores.row(index)));
        let columns = |row: Vec<Mut<f32>>| {
            row.into_iter().enumerate().map(|(index, score)| (scores.column(index), score))
        };
        ptx::when(!self.are_plain, || {
            scale_and_cap(scores);
            comment("add the mask");
            ptx::when(MASK.start.load().ne(0), || {
                let (bytes, tile) = (kernel.dtype.bytes(), kernel.tile[1]);
                for (row, values) in rows() {
                    ptx::when(row.lt(share.rows), || {
                        let (query, head) = share.locate(row);
                        let sees = share.keys_of(query).contain_from(key);
                        // A tile may start before the first key.
                        let before =
                            MASK.head(bytes, [share.sequence, query, head]).bits() - u64::from(tile * bytes);
                        let from =
                            GlobalAddress::new(before).plus_product(key.bits_as::<u32>() + tile, bytes);
                        for (column, score) in columns(values) {
                            let word = (from + column * bytes).load_if(sees(column), bytes);
                            score.increase(f32::unpack(kernel.dtype, &word, 1)[0]);
                        }
                    });
                }
            });
        });
        comment("hide the keys that a row does not see");
        ptx::when(!share.is_common(kernel, first_key), || {
            for (row, values) in rows() {
                let sees = share.keys_of(share.locate(row).0).contain_from(key);
                columns(values)
                    .for_each(|(column, score)| score.set(sees(column).select(score, f32::NEG_INFINITY)));
            }
        });
    }
}

fn scale_and_cap(scores: &Fragments) {
    comment("scale and cap");
    let (scale, cap) = (SCALE.load(), SOFTCAP.load());
    let has_cap = cap.ne(0.0);
    let factor = has_cap.select(scale * (2.0 * LOG2_E) * cap.recip(), scale);
    scores.registers().iter().for_each(|score| score.set(score.get() * factor));
    // tanh x = 1 - 2 / (e^2x + 1). The hardware's own tanh has 11 bits, and a cap of 50 magnifies its error.
    ptx::when(has_cap, || {
        let minus_twice = cap * -2.0;
        for score in scores.registers() {
            score.set((score.get().exp2() + 1.0).recip().mul_add(minus_twice, cap));
        }
    });
}

/// Of a lane's own scores in one of its rows.
fn greatest(scores: &Fragments, index: usize) -> Reg<f32> {
    in_pairs(&Mut::all(&scores.row(index)), |a, b| a.max(b))
}

/// Combines values as a tree, in which few wait for each other.
fn in_pairs(values: &[Reg<f32>], combine: fn(Reg<f32>, Reg<f32>) -> Reg<f32>) -> Reg<f32> {
    match values.split_at(values.len() / 2) {
        ([], [only]) => *only,
        (left, right) => combine(in_pairs(left, combine), in_pairs(right, combine)),
    }
}
