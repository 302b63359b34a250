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
        while let Some((member, _)) = self.removals().into_iter().find(|(_, cost)| *cost < LEAST_GAIN) {
            self.remove(member);
        }
    }

    /// Makes the best swap until none gains, letting the members' `sizes` grow by at most `spare` in all.
    pub fn improve_within(&mut self, sizes: &[u64], mut spare: u64) {
        while let Some((leaving, entering)) = self.best_swap(|out, into| sizes[into] <= sizes[out] + spare) {
            spare = spare + sizes[leaving] - sizes[entering];
            self.members.remove(&leaving);
            self.add(entering);
        }
    }

    pub fn add(&mut self, candidate: usize) {
        self.members.insert(candidate);
        self.update();
    }

    pub fn remove(&mut self, member: usize) {
        self.members.remove(&member);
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

    /// Each member that may leave, with what that would cost. The last member stays.
    pub fn removals(&self) -> Vec<(usize, f64)> {
        let mut costs = vec![0.0; self.losses.len()];
        for row in &self.standing {
            if let Some(leader) = row.leader {
                costs[leader] += f64::from(row.second - row.best);
            }
        }
        self.free_members().filter(|_| self.members.len() > 1).map(|member| (member, costs[member])).collect()
    }

    fn best_swap(&self, allowed: impl Fn(usize, usize) -> bool) -> Option<(usize, usize)> {
        let (mut best, mut best_gain) = (None, LEAST_SWAP_GAIN);
        let mut leaving_costs = vec![0.0; self.losses.len()];
        for entering in self.outsiders() {
            let mut gain = 0.0;
            leaving_costs.fill(0.0);
            for (row, &loss) in self.standing.iter().zip(&self.losses[entering]) {
                gain += f64::from((row.best - loss).max(0.0));
                if let Some(leader) = row.leader {
                    leaving_costs[leader] += f64::from(row.second.min(loss) - row.best.min(loss));
                }
            }
            for leaving in self.free_members().filter(|&leaving| allowed(leaving, entering)) {
                if gain - leaving_costs[leaving] > best_gain {
                    (best, best_gain) = (Some((leaving, entering)), gain - leaving_costs[leaving]);
                }
            }
        }
        best
    }

    fn free_members(&self) -> impl Iterator<Item = usize> {
        self.members.difference(&self.forced).copied()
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
