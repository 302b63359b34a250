//! The masks and the online softmax, on a warp's scores.
//!
//! Each row keeps the greatest score so far, its *top*, and the sum of the exponentials below that. A top starts as the
//! least finite number, so that a row without keys never takes infinity from infinity.

use std::f32::consts::LOG2_E;

use super::{
    fragments::{Fragments, across_quad, lane_rows},
    kernel::Kernel,
    parameters::{MASK, SCALE, SOFTCAP},
    share::{Share, ThreadCoords, TileKind},
};
use crate::ptx::{self, Mut, Reg, Scalar, comment};

/// The state of a lane's rows.
pub struct Softmax {
    /// Whether the scores are only multiplied by a positive scale. One multiply-add then does that, changes to base two,
    /// and takes the top away. Otherwise they change their base last, since a mask may hold the least finite number.
    pub are_plain: Reg<bool>,
    /// The factor from a score to the units of the tops.
    to_top: Reg<f32>,
    /// The factor from those to an exponent of two.
    to_exponent: Reg<f32>,
    pub tops: Vec<Mut<f32>>,
    /// Of the lane's own columns.
    pub sums: Vec<Mut<f32>>,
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
            sums: rows.map(|_| Mut::new(0.0)).collect(),
        }
    }

    /// The factor for what was summed below one top, when it joins what is summed below a higher one.
    pub fn factor(&self, top: Reg<f32>, higher: Reg<f32>) -> Reg<f32> {
        ((top - higher) * self.to_exponent).exp2()
    }

    /// Turns scores into their exponentials. Returns each row's factor for what it has summed so far.
    pub fn update(&self, scores: &Fragments, kind: TileKind) -> Vec<Reg<f32>> {
        comment("softmax");
        let exponential = |below_top: Reg<f32>| match kind {
            TileKind::Interior => below_top.exp2(),
            TileKind::Edge => (below_top * self.to_exponent).exp2(),
        };
        let update_row = |(index, (top, sum)): (usize, (&Mut<f32>, &Mut<f32>))| {
            let row = scores.row(index);
            let greatest = across_quad(in_pairs(&Mut::all(&row), |a, b| a.max(b)), |a, b| a.max(b));
            let new_top = (greatest * self.to_top).max(*top);
            let (factor, minus_top) = (exponential(top.get() - new_top), new_top * -1.0);
            row.iter().for_each(|score| score.set(exponential(score.get().mul_add(self.to_top, minus_top))));
            sum.scale_and_add(factor, in_pairs(&Mut::all(&row), |a, b| a + b));
            top.set(new_top);
            factor
        };
        self.tops.iter().zip(&self.sums).enumerate().map(update_row).collect()
    }

    /// Scales and caps an edge tile's scores, adds the mask, and hides the keys that a row does not see.
    pub fn mask(
        &self,
        kernel: &Kernel,
        share: &Share,
        at: ThreadCoords,
        scores: &Fragments,
        first_key: Reg<i32>,
    ) {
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
                    let (query, head) = share.locate(row);
                    let (exists, sees) = (row.lt(share.rows), share.keys_of(query).contain_from(key));
                    // A tile may start before the first key.
                    let before =
                        MASK.head(bytes, [share.sequence, query, head]).bits() - u64::from(tile * bytes);
                    let from =
                        ptx::GlobalAddress::new(before).plus_product(key.bits_as::<u32>() + tile, bytes);
                    for (column, score) in columns(values) {
                        let word = (from + column * bytes).load_if(exists & sees(column), bytes);
                        score.increase(f32::unpack(kernel.dtype, &word, 1)[0]);
                    }
                }
            });
        });
        comment("hide the keys that a row does not see");
        for (row, values) in rows() {
            let sees = share.keys_of(share.locate(row).0).contain_from(key);
            columns(values)
                .for_each(|(column, score)| score.set(sees(column).select(score, f32::NEG_INFINITY)));
        }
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

/// Combines values as a tree, in which few wait for each other.
fn in_pairs(values: &[Reg<f32>], combine: fn(Reg<f32>, Reg<f32>) -> Reg<f32>) -> Reg<f32> {
    match values.split_at(values.len() / 2) {
        ([], [only]) => *only,
        (left, right) => combine(in_pairs(left, combine), in_pairs(right, combine)),
    }
}
