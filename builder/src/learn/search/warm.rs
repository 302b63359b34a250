//! What is known before the first timing: a model's estimates, and what won on similar shapes.

/// Where a search starts. The default is a cold start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WarmStart {
    /// An estimate of each configuration's time, or nothing. Only their order counts; infinity and NaN are last.
    pub estimates: Vec<f64>,
    /// Configurations that won on similar shapes, the most similar first. See [`nearest_shapes`].
    pub winners: Vec<usize>,
}

impl WarmStart {
    /// All configurations, the most promising first; nothing without estimates.
    pub(super) fn ranking(&self) -> Vec<usize> {
        let estimate =
            |point: usize| if self.estimates[point].is_nan() { f64::INFINITY } else { self.estimates[point] };
        let mut ranking: Vec<usize> = (0..self.estimates.len()).collect();
        ranking.sort_by(|&a, &b| estimate(a).total_cmp(&estimate(b)));
        ranking
    }
}

/// The indices of the `count` frames among `others` that are most like `frame`, the nearest first.
///
/// Distance is the sum of the squared logs of the variables' ratios, so 64 is as far from 128 as 1,024 is from
/// 2,048.
pub fn nearest_shapes<'a>(
    frame: &[i64],
    others: impl IntoIterator<Item = &'a [i64]>,
    count: usize,
) -> Vec<usize> {
    let gap = |(&a, &b): (&i64, &i64)| match a == b {
        true => 0.0,
        false => libm::log((a.unsigned_abs() as f64 + 0.5) / (b.unsigned_abs() as f64 + 0.5)),
    };
    let distance = |other: &[i64]| frame.iter().zip(other).map(gap).map(|gap| gap * gap).sum::<f64>();
    let mut distances: Vec<_> = others.into_iter().map(distance).enumerate().collect();
    distances.sort_by(|a, b| a.1.total_cmp(&b.1));
    distances.into_iter().take(count).map(|(index, _)| index).collect()
}
