//! The little linear algebra that a Gaussian process needs, with sums in a fixed order on every machine.

const LANES: usize = 8;

/// Over the length of the shorter. Separate partial sums let it vectorise.
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let length = a.len().min(b.len());
    let ((a_vectors, a_rest), (b_vectors, b_rest)) =
        (a[..length].as_chunks::<LANES>(), b[..length].as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a_vectors.iter().zip(b_vectors) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let halves: [f32; LANES / 2] = std::array::from_fn(|lane| sums[lane] + sums[lane + LANES / 2]);
    halves.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// The factor `L` of a covariance matrix `L Lᵀ` whose diagonal is 1 plus noise. It grows a row at a time.
#[derive(Default)]
pub(super) struct Cholesky {
    /// Each row's entries before the diagonal, and the reciprocal of the diagonal.
    rows: Vec<(Vec<f32>, f32)>,
}

impl Cholesky {
    /// Adds a point, given its covariance with each earlier one.
    pub fn push(&mut self, mut covariances: Vec<f32>, noise: f32) {
        self.solve(&mut covariances);
        // Only rounding can take the unexplained variance below the noise.
        let diagonal = (1.0 + noise - dot(&covariances, &covariances)).max(noise).sqrt();
        self.rows.push((covariances, 1.0 / diagonal));
    }

    /// Replaces `values` by `L⁻¹ values`.
    pub fn solve(&self, values: &mut [f32]) {
        for index in 0..values.len() {
            values[index] = self.solve_next(&values[..index], values[index]);
        }
    }

    /// The next entry of a solution, from those so far and the next entry of the right-hand side.
    pub fn solve_next(&self, solved: &[f32], value: f32) -> f32 {
        let (row, reciprocal) = &self.rows[solved.len()];
        (value - dot(row, solved)) * reciprocal
    }

    /// The inverse of the covariance matrix.
    pub fn inverse(&self) -> Vec<Vec<f32>> {
        let count = self.rows.len();
        // Column `c` of `L⁻¹`, from its diagonal down.
        let column = |first: usize| {
            let mut column = vec![self.rows[first].1];
            for (row, reciprocal) in &self.rows[first + 1..] {
                column.push(-dot(&row[first..], &column) * reciprocal);
            }
            column
        };
        let columns: Vec<Vec<f32>> = (0..count).map(column).collect();
        let mut inverse = vec![vec![0.0; count]; count];
        for a in 0..count {
            for b in 0..=a {
                inverse[a][b] = dot(&columns[a], &columns[b][a - b..]);
                inverse[b][a] = inverse[a][b];
            }
        }
        inverse
    }
}
