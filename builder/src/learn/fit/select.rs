//! Which kernels a pack keeps: a count for each pool, and one byte budget across all of them.

use std::collections::BTreeSet;

use rayon::prelude::*;
use serde::Serialize;

use super::{
    cover::{Change, Cover},
    dataset::{Dataset, Example, Pool, UNSERVED},
};
use crate::Result;

/// The kernels to keep, and what the byte budget cost.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Selection {
    /// For each pool, its kernels in ascending order.
    pub kernels: Vec<Vec<usize>>,
    /// With these kernels. Its `bytes` exceed the budget only if nothing more could be dropped.
    pub chosen: TradeOff,
    /// With `max_kernels` alone.
    pub unlimited: TradeOff,
}

/// One point of size against speed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TradeOff {
    /// Kernels in all pools.
    pub kernels: usize,
    /// Their bytes.
    pub bytes: u64,
    /// The geomean, over all datasets, of the time of a perfect choice among them over the best time.
    pub regret: f64,
}

/// Chooses each pool's kernels, then drops those that buy least for their bytes, or replaces them by smaller
/// ones, until `max_bytes` holds. What is then left over is spent again.
pub fn select(pools: &[Pool], max_bytes: Option<u64>) -> Result<Selection> {
    let mut selector = Selector::new(pools)?;
    let unlimited = selector.trade_off();
    if let Some(max_bytes) = max_bytes.filter(|&max_bytes| unlimited.bytes > max_bytes) {
        while selector.bytes() > max_bytes && selector.shrink() {}
        while selector.spend(max_bytes.saturating_sub(selector.bytes())) {}
        for (index, pool) in pools.iter().enumerate() {
            let spare_bytes = max_bytes.saturating_sub(selector.bytes());
            selector.covers[index].improve_within(&pool.kernel_bytes, spare_bytes);
        }
    }
    let kernels = selector.covers.iter().map(|cover| cover.members().iter().copied().collect()).collect();
    Ok(Selection { kernels, chosen: selector.trade_off(), unlimited })
}

/// `kernels` with the forced ones first, and then in the order in which they buy most. Beside each stands the
/// regret of a perfect choice among it and those before it.
pub fn ladder(dataset: &Dataset, kernels: &[usize]) -> Vec<(usize, f64)> {
    let (examples, forced) = (dataset.examples(), dataset.forced_kernels());
    let mut rest: BTreeSet<usize> = kernels.iter().copied().collect();
    let (mut regrets, mut ladder) = (vec![UNSERVED; examples.len()], Vec::new());
    loop {
        let with = |&kernel: &usize| {
            let configs: Vec<_> =
                (0..dataset.configs.len()).filter(|&at| dataset.configs[at].kernel == kernel).collect();
            let least = |(example, &before): (&Example, &f32)| {
                configs.iter().map(|&at| example.regrets[at]).fold(before, f32::min)
            };
            let regrets: Vec<f32> = examples.iter().zip(&regrets).map(least).collect();
            let loss: f64 = examples
                .iter()
                .zip(&regrets)
                .map(|(example, regret)| f64::from(example.weight * regret))
                .sum();
            (!forced.contains(&kernel), loss, kernel, regrets)
        };
        let best = rest.iter().map(with).min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let Some((_, loss, kernel, lowered)) = best else { return ladder };
        rest.remove(&kernel);
        regrets = lowered;
        ladder.push((kernel, libm::exp(loss)));
    }
}

/// At most `most` kernels for a pool, judged on `examples`: one list for each of its datasets.
pub(super) fn cover_pool(pool: &Pool, mut examples: Vec<Vec<Example>>, most: usize) -> Cover {
    pool.datasets
        .iter()
        .zip(&mut examples)
        .for_each(|(dataset, list)| dataset.rule_out_narrow(list, |_| true));
    let ceiling: Vec<f32> = examples.iter().flatten().map(|example| example.weight * UNSERVED).collect();
    let mut losses = vec![ceiling.clone(); pool.kernel_bytes.len()];
    let rows =
        pool.datasets.iter().zip(&examples).flat_map(|(set, list)| list.iter().map(move |row| (set, row)));
    for (row, (dataset, example)) in rows.enumerate() {
        for (config, regret) in dataset.configs.iter().zip(&example.regrets) {
            let loss = &mut losses[config.kernel][row];
            *loss = loss.min(example.weight * dataset.features.loss(*regret));
        }
    }
    let forced: BTreeSet<_> = pool.datasets.iter().flat_map(|dataset| dataset.forced_kernels()).collect();
    let mut cover = Cover::new(losses, ceiling, forced);
    cover.fill(most);
    cover
}

/// The kernels of every pool, while the byte budget is being met.
struct Selector<'a> {
    pools: &'a [Pool],
    covers: Vec<Cover>,
    /// For each pool, the change that loses least for each byte that it saves, and that price.
    cheapest: Vec<Option<(Change, f64)>>,
}

impl<'a> Selector<'a> {
    fn new(pools: &'a [Pool]) -> Result<Self> {
        pools.iter().try_for_each(Pool::validate)?;
        let cover = |pool: &Pool| {
            let examples: Vec<_> = pool.datasets.iter().map(|dataset| dataset.examples()).collect();
            cover_pool(pool, examples, pool.max_kernels)
        };
        let covers: Vec<_> = pools.par_iter().map(cover).collect();
        let cheapest = pools.iter().zip(&covers).map(|(pool, cover)| cheapest(pool, cover)).collect();
        Ok(Self { pools, covers, cheapest })
    }

    fn bytes(&self) -> u64 {
        let pools = self.pools.iter().zip(&self.covers);
        pools.flat_map(|(pool, cover)| cover.members().iter().map(|&kernel| pool.kernel_bytes[kernel])).sum()
    }

    fn trade_off(&self) -> TradeOff {
        let datasets: usize = self.pools.iter().map(|pool| pool.datasets.len()).sum();
        let loss: f64 = self.covers.iter().map(Cover::loss).sum();
        TradeOff {
            kernels: self.covers.iter().map(|cover| cover.members().len()).sum(),
            bytes: self.bytes(),
            regret: libm::exp(loss / datasets.max(1) as f64),
        }
    }

    /// Makes the change that loses least for the bytes that it saves, and lets its pool regroup. False if
    /// there is none.
    fn shrink(&mut self) -> bool {
        let offers = self.cheapest.iter().enumerate().filter_map(|(index, offer)| Some((index, (*offer)?)));
        let Some((index, (change, _))) = offers.min_by(|a, b| a.1.1.total_cmp(&b.1.1)) else { return false };
        let (pool, cover) = (&self.pools[index], &mut self.covers[index]);
        cover.apply(change);
        // A replacement may be larger than what it replaces, but must leave some of the saving.
        cover.improve_within(&pool.kernel_bytes, change.saving(&pool.kernel_bytes) as u64 / 2);
        self.cheapest[index] = cheapest(pool, cover);
        true
    }

    /// Adds the kernel that buys most for its bytes and fits in `spare_bytes`. False if there is none.
    fn spend(&mut self, spare_bytes: u64) -> bool {
        let mut best: Option<(usize, usize, f64)> = None;
        for (index, (pool, cover)) in self.pools.iter().zip(&self.covers).enumerate() {
            if cover.members().len() >= pool.max_kernels {
                continue;
            }
            for (kernel, gain) in cover.additions().filter(|offer| pool.kernel_bytes[offer.0] <= spare_bytes)
            {
                let value = per_byte(gain, pool.kernel_bytes[kernel]);
                if best.is_none_or(|best| value > best.2) {
                    best = Some((index, kernel, value));
                }
            }
        }
        best.inspect(|&(index, kernel, _)| self.covers[index].add(kernel)).is_some()
    }
}

fn cheapest(pool: &Pool, cover: &Cover) -> Option<(Change, f64)> {
    let price = |change: Change| {
        let saving = u64::try_from(change.saving(&pool.kernel_bytes)).ok().filter(|&saving| saving > 0)?;
        Some((change, per_byte(change.cost, saving)))
    };
    cover.removals().into_iter().chain(cover.swaps()).filter_map(price).min_by(|a, b| a.1.total_cmp(&b.1))
}

fn per_byte(loss: f64, bytes: u64) -> f64 {
    loss / bytes.max(1) as f64
}
