//! A GEMM in f64.

use kernelpack::format::gemm as var;

use super::storage::Storage;
use crate::{
    input::array::element,
    operation::reference::{
        Expected, {self},
    },
};

/// The right results of a call whose operands `read` gives by operand and index; `None` for an absent one.
pub(super) struct Reference<Read> {
    pub storage: Storage,
    pub read: Read,
}

impl<Read: Fn(u8, usize) -> Option<f64>> Reference<Read> {
    /// Every output with its batch, row and column.
    pub fn all(&self) -> impl Iterator<Item = ([usize; 3], Expected)> {
        let [batch, m, n, _] = self.storage.sizes;
        (0..batch).flat_map(move |matrix| {
            let columns: Vec<_> = (0..n).map(|j| self.column(matrix, j)).collect();
            (0..m).flat_map(move |i| {
                let row = self.row(matrix, i);
                let output =
                    |(j, column): (_, &Vec<_>)| ([matrix, i, j], self.finish([matrix, i, j], &row, column));
                columns.iter().enumerate().map(output).collect::<Vec<_>>()
            })
        })
    }

    /// One output.
    pub fn at(&self, at @ [matrix, i, j]: [usize; 3]) -> Expected {
        self.finish(at, &self.row(matrix, i), &self.column(matrix, j))
    }

    fn row(&self, matrix: usize, i: usize) -> Vec<f64> {
        (0..self.storage.sizes[3]).map(|l| self.input(var::A, self.storage.a.index([matrix, i, l]))).collect()
    }

    fn column(&self, matrix: usize, j: usize) -> Vec<f64> {
        (0..self.storage.sizes[3]).map(|l| self.input(var::B, self.storage.b.index([matrix, l, j]))).collect()
    }

    /// Rounding changes only tf32, which is stored with more bits than are multiplied.
    fn input(&self, operand: u8, index: usize) -> f64 {
        element::round(self.storage.dtype, (self.read)(operand, index).unwrap_or(f64::NAN))
    }

    fn finish(&self, at: [usize; 3], row: &[f64], column: &[f64]) -> Expected {
        let Storage { dtype, output, activation, alpha, beta, c, .. } = self.storage;
        let products = row.iter().zip(column).map(|(a, b)| a * b);
        let (sum, magnitude) =
            products.fold((0.0, 0.0), |(sum, magnitude), p| (sum + p, magnitude + p.abs()));
        let scale = |operand| (self.read)(operand, 0).unwrap_or(1.0);
        let factor = alpha * scale(var::SCALE_A) * scale(var::SCALE_B);
        let old = if beta == 0.0 { 0.0 } else { beta * (self.read)(var::C, c.index(at)).unwrap_or(f64::NAN) };
        let terms = [factor * sum, old, (self.read)(var::BIAS, at[2]).unwrap_or(0.0)];

        let error = factor.abs() * magnitude * reference::summing_error(dtype, row.len())
            + 4.0 * reference::epsilon(dtype) * terms.iter().map(|term| term.abs()).sum::<f64>();
        Expected::stored(terms.iter().sum(), error, activation, output)
    }
}
