//! A warp's two products of one step, by `mma.sync` or by scalar instructions.

use super::{
    fragments::{Fragments, QUAD},
    kernel::{Instruction, Kernel},
    loader::{Panels, panel_columns},
    parameters::DIM,
    share::ThreadCoords,
};
use crate::{
    ptx::{self, Mma, Mut, Reg, Scalar, SharedAddress, Word, comment},
    tiled::{loader::tma::BOX_ROW_BYTES, tile::Swizzled},
};

/// The rows, columns and terms that one `ldmatrix` brings.
const BLOCK: usize = 16;
/// The f32 values of one load.
const VECTOR: u32 = 4;

pub struct Products<'a> {
    kernel: &'a Kernel,
    at: ThreadCoords,
    /// Where the lane starts to read Q, K and V.
    places: [Swizzled; 3],
}

impl<'a> Products<'a> {
    pub fn new(kernel: &'a Kernel, at: ThreadCoords) -> Self {
        let ThreadCoords { lane, first_row, first_key, .. } = at;
        let (zero, half) = (Reg::new(0), lane / 16 * 8);
        let places = match kernel.instruction {
            // Its place in V changes with each turn.
            Instruction::Fma => {
                [[first_row + lane / QUAD, zero], [first_key + lane % QUAD * 2, zero], [zero; 2]]
            }
            // For `ldmatrix`, each eight lanes name the rows of one matrix.
            _ => [
                [first_row + lane % 16, half],
                [first_key + lane % 8 + half, lane & 8],
                [first_key + lane % 16, half],
            ],
        };
        Self { kernel, at, places: places.map(|place| Panels::place(kernel, place).kept()) }
    }

    /// The lane's view of Q, K or V.
    fn view(&self, tensor: usize, start: SharedAddress) -> Panels {
        Panels::new(self.kernel, start, self.kernel.tile[tensor.min(1)], self.places[tensor])
    }

    /// `scores = Q K^T`.
    pub fn find_scores(&self, scores: &Fragments, queries: SharedAddress, keys: SharedAddress) {
        comment("multiply the queries by the keys");
        scores.registers().iter().for_each(|score| score.set(0.0));
        match self.kernel.instruction {
            Instruction::Fma => self.scalar_scores(scores, queries, keys),
            _ => self.tensor_scores(scores, queries, keys),
        }
    }

    /// `sums += weights V`.
    pub fn add_values(&self, sums: &Fragments, weights: &Fragments, values: SharedAddress) {
        comment("add the weighted values");
        match self.kernel.instruction {
            Instruction::Fma => self.scalar_values(sums, weights, values),
            _ => self.tensor_values(sums, weights, values),
        }
    }

    fn tensor_scores(&self, scores: &Fragments, queries: SharedAddress, keys: SharedAddress) {
        let (mut queries, mut keys) = (self.view(0, queries), self.view(1, keys));
        for term in (0..self.kernel.dim).step_by(BLOCK) {
            let a = Vec::from_iter(
                self.row_blocks().map(|row| ptx::load_matrices(queries.at(row, term), 4, false)),
            );
            for key in (0..scores.columns).step_by(BLOCK) {
                self.multiply(scores, key, &a, &ptx::load_matrices(keys.at(key, term), 4, false));
            }
        }
    }

    fn tensor_values(&self, sums: &Fragments, weights: &Fragments, values: SharedAddress) {
        let (kernel, mut values) = (self.kernel, self.view(2, values));
        for key in (0..weights.columns).step_by(BLOCK) {
            let a = Vec::from_iter(self.row_blocks().map(|row| weights.operand(kernel, row, key)));
            for column in (0..kernel.dim).step_by(BLOCK) {
                self.multiply(sums, column, &a, &ptx::load_matrices(values.at(key, column), 4, true));
            }
        }
    }

    fn row_blocks(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.kernel.warp_tile()[0]).step_by(BLOCK)
    }

    /// Adds 16 terms to 16 columns of all rows. Turing takes half of the terms at a time.
    fn multiply(&self, sums: &Fragments, column: u32, a: &[Vec<Word>], b: &[Word]) {
        let mma = Mma::new(self.kernel.dtype, self.kernel.instruction == Instruction::SmallMma);
        let words = mma.shape.k as usize / 8;
        for first in (0..2).step_by(words) {
            for (b, column) in b.chunks(2).zip([column, column + 8]) {
                for (a, row) in a.iter().zip(self.row_blocks()) {
                    mma.multiply(sums.block(row, column), &a[2 * first..][..2 * words], &b[first..][..words]);
                }
            }
        }
    }

    /// One panel of terms at a time, as far as the head has any.
    fn scalar_scores(&self, scores: &Fragments, queries: SharedAddress, keys: SharedAddress) {
        let (panel, terms, [rows, columns]) = (Mut::new(0), panel_columns(self.kernel), self.kernel.tile);
        ptx::repeat(|| {
            let mut queries = self.view(0, queries + panel.get() * (rows * BOX_ROW_BYTES));
            let mut keys = self.view(1, keys + panel.get() * (columns * BOX_ROW_BYTES));
            for term in (0..terms).step_by(VECTOR as usize) {
                let rows = (0..scores.rows())
                    .map(|index| (scores.row(index), vector(queries.at(8 * index as u32, term))));
                let rows = Vec::from_iter(rows);
                for index in 0..(scores.columns / QUAD) as usize {
                    let key = vector(keys.at(scores.column(index), term));
                    for (row, query) in &rows {
                        query.iter().zip(&key).for_each(|(&q, &k)| row[index].add_product(q, k));
                    }
                }
            }
            panel.increase(1);
            (panel.get() * terms).lt(DIM.load())
        });
    }

    /// The lanes of a row take turns to share their weights.
    fn scalar_values(&self, sums: &Fragments, weights: &Fragments, values: SharedAddress) {
        let (kernel, ThreadCoords { lane, first_key, .. }) = (self.kernel, self.at);
        let turn = Mut::new(0);
        ptx::repeat(|| {
            let owner = (lane & !(QUAD - 1)) + turn;
            let own = [first_key + weights.first_column(owner), sums.first_column(lane)];
            let mut values = Panels::new(kernel, values, kernel.tile[1], Panels::place(kernel, own));
            for key in 0..(weights.columns / QUAD) as usize {
                let rows = (0..sums.rows())
                    .map(|index| (sums.row(index), weights.row(index)[key].get().of_lane(owner)));
                let rows = Vec::from_iter(rows);
                for index in (0..(sums.columns / QUAD) as usize).step_by(VECTOR as usize) {
                    let value = vector(values.at(weights.column(key), sums.column(index)));
                    for (row, weight) in &rows {
                        row[index..]
                            .iter()
                            .zip(&value)
                            .for_each(|(sum, &value)| sum.add_product(*weight, value));
                    }
                }
            }
            turn.increase(1);
            turn.get().lt(QUAD)
        });
    }
}

fn vector(address: SharedAddress) -> Vec<Reg<f32>> {
    f32::from_words(&address.load(4 * VECTOR))
}
