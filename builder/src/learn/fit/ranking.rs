//! The ranked list of a leaf, and the robust one that serves where the timings say too little.

use super::dataset::{Dataset, Example};

/// Orders configurations for some weighted rows of regrets, in which infinity means illegal.
///
/// Each next one is the best on average over the rows that those before it could not run. The list ends when
/// every row is served, or nothing serves the rest. `penalty` turns a regret into what is averaged.
pub(super) fn serve<'a>(
    rows: impl Iterator<Item = (f32, &'a [f32])>,
    penalty: impl Fn(f32) -> f32,
) -> Vec<usize> {
    let mut unserved: Vec<_> = rows.collect();
    let mut ranking = Vec::new();
    while let Some(&next) = by_merit(&unserved, &penalty).first() {
        ranking.push(next);
        unserved.retain(|(_, regrets)| !regrets[next].is_finite());
    }
    ranking
}

/// The configurations that are legal on some row, by their mean penalty where they are.
pub(super) fn by_merit(rows: &[(f32, &[f32])], penalty: impl Fn(f32) -> f32) -> Vec<usize> {
    let columns = rows.first().map_or(0, |(_, regrets)| regrets.len());
    let (mut sums, mut weights) = (vec![0.0_f32; columns], vec![0.0_f32; columns]);
    for &(weight, regrets) in rows {
        for ((sum, legal_weight), &regret) in sums.iter_mut().zip(&mut weights).zip(regrets) {
            let legal = regret < f32::INFINITY;
            *sum += if legal { weight * penalty(regret) } else { 0.0 };
            *legal_weight += if legal { weight } else { 0.0 };
        }
    }
    let mut order: Vec<usize> = (0..columns).filter(|&column| weights[column] > 0.0).collect();
    order.sort_by(|&a, &b| (sums[a] / weights[a]).total_cmp(&(sums[b] / weights[b])));
    order
}

/// Extends `head` for the calls that the timed shapes did not show, such as those with no workspace.
///
/// `merit` has every candidate, best first. One is added if it needs less than those before it.
pub(super) fn complete(dataset: &Dataset, head: &[usize], merit: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut ranking = head.to_vec();
    for config in merit {
        let needs = dataset.configs[config].needs;
        let shadowed = ranking.iter().any(|&earlier| dataset.configs[earlier].needs & !needs == 0);
        if !shadowed {
            ranking.push(config);
        }
    }
    ranking
}

/// A ranking of `configs` that is seldom far from the best: a large regret counts for more than its share.
pub(super) fn robust(
    dataset: &Dataset,
    examples: &[Example],
    configs: &[usize],
    first: &[usize],
) -> Vec<usize> {
    let penalty = |regret: f32| regret * (1.0 + regret);
    let regrets: Vec<Vec<f32>> = examples
        .iter()
        .map(|example| configs.iter().map(|&config| example.regrets[config]).collect())
        .collect();
    let rows: Vec<_> =
        examples.iter().zip(&regrets).map(|(example, row)| (example.weight, &row[..])).collect();
    let served = serve(rows.iter().copied(), penalty).into_iter().map(|column| configs[column]);
    let head: Vec<usize> =
        first.iter().copied().chain(served.filter(|config| !first.contains(config))).collect();
    let merit = by_merit(&rows, penalty).into_iter().map(|column| configs[column]);
    let mut ranking = complete(dataset, &head, merit.chain(configs.iter().copied()));
    let missing: Vec<usize> = dataset.forced_configs().filter(|config| !ranking.contains(config)).collect();
    ranking.extend(missing);
    let is_narrow = |config: &usize| dataset.configs[*config].is_narrow;
    if ranking.iter().any(is_narrow) {
        // Guards can refuse a call that no timing showed, so every other one gets its turn first.
        let others = by_merit(&rows, penalty).into_iter().map(|column| configs[column]);
        ranking
            .extend(Vec::from_iter(others.filter(|config| !is_narrow(config) && !ranking.contains(config))));
        ranking.sort_by_key(is_narrow);
    }
    ranking
}
