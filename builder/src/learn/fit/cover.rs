//! Chooses a few candidates so that every row has a good one: greedy additions, then swaps.

use std::collections::BTreeSet;

/// A candidate that takes less than 0.01% off the geomean time is not worth having.
const LEAST_GAIN: f64 = 1e-4;
/// A swap must gain more than rounding can, or two equal candidates would change places for ever.
const LEAST_SWAP_GAIN: f64 = 1e-7;

/// A set of candidates, whose loss is the sum over the rows of the least loss of a member.
#[derive(Clone)]
pub(super) struct Cover {
    /// For each candidate, its weighted loss on each row.
    losses: Vec<Vec<f32>>,
    /// Each row's loss when no member serves it.
    ceiling: Vec<f32>,
    forced: BTreeSet<usize>,
    members: BTreeSet<usize>,
    standing: Vec<Standing>,
}

/// The two best members on one row. With these, one pass over the rows prices a candidate against all members.
#[derive(Clone, Copy)]
struct Standing {
    leader: Option<usize>,
    best: f32,
    second: f32,
}

/// A member leaves, and perhaps an outsider takes its place.
#[derive(Clone, Copy)]
pub(super) struct Change {
    leaving: usize,
    entering: Option<usize>,
    /// What it adds to the loss.
    pub cost: f64,
}

impl Change {
    /// What it takes off the sum of the members' `sizes`.
    pub fn saving(&self, sizes: &[u64]) -> i128 {
        i128::from(sizes[self.leaving]) - self.entering.map_or(0, |entering| sizes[entering].into())
    }
}

impl Cover {
    pub fn new(losses: Vec<Vec<f32>>, ceiling: Vec<f32>, forced: BTreeSet<usize>) -> Self {
        let mut cover = Self { losses, ceiling, members: forced.clone(), forced, standing: Vec::new() };
        cover.update();
        cover
    }

    pub fn members(&self) -> &BTreeSet<usize> {
        &self.members
    }

    pub fn loss(&self) -> f64 {
        self.standing.iter().map(|row| f64::from(row.best)).sum()
    }

    /// Grows to at most `most` members, and to at least one if there is a candidate.
    pub fn fill(&mut self, most: usize) {
        while self.members.len() < most.max(1) {
            let Some((candidate, _)) = self.additions().reduce(|a, b| if b.1 > a.1 { b } else { a }) else {
                break;
            };
            self.add(candidate);
        }
        self.improve_within(&vec![0; self.losses.len()], 0);
        // A swap can leave an early, general choice with nothing to do.
        while let Some(removal) = self.removals().into_iter().find(|removal| removal.cost < LEAST_GAIN) {
            self.apply(removal);
        }
    }

    /// Makes the best swap until none gains, letting the members' `sizes` grow by at most `spare` in all.
    pub fn improve_within(&mut self, sizes: &[u64], mut spare: u64) {
        loop {
            let allowed =
                |swap: &Change| swap.cost < -LEAST_SWAP_GAIN && swap.saving(sizes) + i128::from(spare) >= 0;
            let swaps = self.swaps().into_iter().filter(allowed);
            let Some(swap) = swaps.min_by(|a, b| a.cost.total_cmp(&b.cost)) else { return };
            spare = u64::try_from(swap.saving(sizes) + i128::from(spare)).unwrap_or(u64::MAX);
            self.apply(swap);
        }
    }

    pub fn add(&mut self, candidate: usize) {
        self.members.insert(candidate);
        self.update();
    }

    pub fn apply(&mut self, change: Change) {
        self.members.remove(&change.leaving);
        self.members.extend(change.entering);
        self.update();
    }

    /// Each outsider that is worth adding, with what it would gain.
    pub fn additions(&self) -> impl Iterator<Item = (usize, f64)> {
        let gain = |candidate: usize| {
            let rows = self.standing.iter().zip(&self.losses[candidate]);
            (candidate, rows.map(|(row, loss)| f64::from((row.best - loss).max(0.0))).sum())
        };
        self.outsiders().map(gain).filter(|(_, gain)| *gain >= LEAST_GAIN)
    }

    /// Each way to drop a member. The last one stays.
    pub fn removals(&self) -> Vec<Change> {
        if self.members.len() > 1 { self.changes(None) } else { Vec::new() }
    }

    /// Each way to replace a member.
    pub fn swaps(&self) -> Vec<Change> {
        self.outsiders().flat_map(|entering| self.changes(Some(entering))).collect()
    }

    /// A member does not leave if it is forced, or if a row would then have nothing that serves it.
    fn changes(&self, entering: Option<usize>) -> Vec<Change> {
        let losses = entering.map_or(&self.ceiling, |entering| &self.losses[entering]);
        let (mut gain, mut costs) = (0.0, vec![0.0; self.losses.len()]);
        for ((row, &loss), &ceiling) in self.standing.iter().zip(losses).zip(&self.ceiling) {
            gain += f64::from((row.best - loss).max(0.0));
            if let Some(leader) = row.leader {
                let next = row.second.min(loss);
                costs[leader] +=
                    if next < ceiling { f64::from(next - row.best.min(loss)) } else { f64::INFINITY };
            }
        }
        let change = |leaving: usize| Change { leaving, entering, cost: costs[leaving] - gain };
        self.members
            .difference(&self.forced)
            .copied()
            .map(change)
            .filter(|change| change.cost.is_finite())
            .collect()
    }

    fn outsiders(&self) -> impl Iterator<Item = usize> {
        (0..self.losses.len()).filter(|candidate| !self.members.contains(candidate))
    }

    fn update(&mut self) {
        self.standing =
            self.ceiling.iter().map(|&loss| Standing { leader: None, best: loss, second: loss }).collect();
        for &member in &self.members {
            for (row, &loss) in self.standing.iter_mut().zip(&self.losses[member]) {
                if loss < row.best {
                    *row = Standing { leader: Some(member), best: loss, second: row.best };
                } else {
                    row.second = row.second.min(loss);
                }
            }
        }
    }
}
