//! Rows of floats padded to whole vectors, so that the hot loops vectorise without reordering any sum.

const LANES: usize = 4;
pub(super) type Vector = [f32; LANES];

#[derive(Clone)]
pub(super) struct Matrix {
    vectors: Vec<Vector>,
    stride: usize,
    columns: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let stride = columns.div_ceil(LANES);
        Self { vectors: vec![[0.0; LANES]; rows * stride], stride, columns }
    }

    pub fn rows(&self) -> usize {
        self.vectors.len() / self.stride.max(1)
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn clear(&mut self) {
        self.vectors.fill([0.0; LANES]);
    }

    /// Appends a row of zeros and returns its index.
    pub fn push_zeros(&mut self) -> usize {
        self.vectors.resize(self.vectors.len() + self.stride, [0.0; LANES]);
        self.rows().saturating_sub(1)
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.padded(row).as_flattened()[..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let columns = self.columns;
        &mut self.padded_mut(row).as_flattened_mut()[..columns]
    }

    pub fn padded(&self, row: usize) -> &[Vector] {
        &self.vectors[row * self.stride..][..self.stride]
    }

    pub fn padded_mut(&mut self, row: usize) -> &mut [Vector] {
        &mut self.vectors[row * self.stride..][..self.stride]
    }

    /// Fills a row with a weight, and then `values` times that weight.
    pub fn set_weighted(&mut self, row: usize, weight: f32, values: impl Iterator<Item = f32>) {
        for (cell, value) in self.row_mut(row).iter_mut().zip([1.0].into_iter().chain(values)) {
            *cell = weight * value;
        }
    }

    /// The sum of some rows.
    pub fn sum(&self, rows: &[u32]) -> Vec<Vector> {
        let mut sum = vec![[0.0; LANES]; self.stride];
        self.sum_into(rows, &mut sum);
        sum
    }

    pub fn sum_into(&self, rows: &[u32], sum: &mut [Vector]) {
        sum.fill([0.0; LANES]);
        for &row in rows {
            add(sum, self.padded(row as usize));
        }
    }
}

pub(super) fn add(sum: &mut [Vector], row: &[Vector]) {
    for (sum, row) in sum.iter_mut().zip(row) {
        *sum = std::array::from_fn(|lane| sum[lane] + row[lane]);
    }
}

/// How much a split lowers the weighted variance, summed over the columns.
///
/// `left` and `total` are sums of rows that hold a weight and then the values times that weight.
pub(super) fn variance_gain(left: &[Vector], total: &[Vector]) -> f32 {
    let (weight, left_weight) = (total[0][0], left[0][0]);
    let share = left_weight / weight;
    // Below this, a side's weight is mostly rounding error.
    if !(1e-5..=1.0 - 1e-5).contains(&share) {
        return 0.0;
    }
    let mut squares = [0.0; LANES];
    for (left, total) in left.iter().zip(total) {
        let excess: Vector = std::array::from_fn(|lane| left[lane] - share * total[lane]);
        squares = std::array::from_fn(|lane| squares[lane] + excess[lane] * excess[lane]);
    }
    squares.iter().sum::<f32>() / (left_weight * (1.0 - share))
}
