//! Repeated timings of one thing.

use serde::{Deserialize, Serialize};

/// Above this spread, something else has had a share of the GPU, or its clock has moved.
pub(crate) const UNSTABLE_SPREAD: f64 = 0.1;

/// Milliseconds for one call, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples(Vec<f64>);

impl Extend<f64> for Samples {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, milliseconds: I) {
        self.0.extend(milliseconds);
        self.0.sort_by(f64::total_cmp);
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(milliseconds: I) -> Self {
        let mut samples = Self::default();
        samples.extend(milliseconds);
        samples
    }
}

impl Samples {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The one that has so many quarters of the others below it, rounded down: other work can only add time.
    fn quartile(&self, quarters: usize) -> f64 {
        self.0.get(self.count().saturating_sub(1) * quarters / 4).copied().unwrap_or(f64::NAN)
    }

    /// The shortest.
    pub fn min_ms(&self) -> f64 {
        self.quartile(0)
    }

    /// The figure that counts.
    pub fn median_ms(&self) -> f64 {
        self.quartile(2)
    }

    /// The longest.
    pub fn max_ms(&self) -> f64 {
        self.quartile(4)
    }

    /// The arithmetic mean.
    pub fn mean_ms(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.count() as f64
    }

    /// The standard deviation, or 0 for one sample.
    pub fn deviation_ms(&self) -> f64 {
        let mean = self.mean_ms();
        let squares: f64 = self.0.iter().map(|sample| (sample - mean) * (sample - mean)).sum();
        (squares / (self.count().max(2) - 1) as f64).sqrt()
    }

    /// How far the upper quartile is from the shortest, as a share of the median. A few outliers leave it alone.
    pub fn spread(&self) -> f64 {
        (self.quartile(3) - self.min_ms()) / self.median_ms().max(f64::MIN_POSITIVE)
    }

    /// Whether the median cannot be trusted.
    pub fn is_unstable(&self) -> bool {
        self.spread() > UNSTABLE_SPREAD
    }
}
