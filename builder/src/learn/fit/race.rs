//! Fits a leaf in which a few tilings race: which ones enter, and what a block of each costs there.
//!
//! An entrant's cost is one of a few [`Formula`]s times a factor. Given the other entrants, it wins a sample just if
//! its factor is below some bound, so one pass over the samples finds the factor that loses least time.

use kernelpack::format::{Course, Entrant};

use super::{dataset::regret_of, matrix::Matrix};

/// Each entrant costs a call three divisions.
const MOST_ENTRANTS: usize = 8;
const ROUNDS_PER_ENTRANT: usize = 4;
/// Entrants are drawn from this many configurations.
const MOST_HOPEFULS: usize = 10;
/// This many samples place a factor as well as all of them do.
const MOST_SAMPLES: usize = 500;
/// With fewer samples for each entrant, a race learns them by heart.
const SAMPLES_PER_ENTRANT: usize = 8;
/// The factors that are tried for an entrant.
const FACTORS: usize = 96;
/// The cost of a block of the dearest entrant.
const COST_UNITS: f32 = (1 << 20) as f32;

/// How a configuration cuts up a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The rows and columns of the result in one block.
    pub tile: [u32; 2],
    /// The blocks along each that work as one.
    pub cluster: [u32; 2],
    /// The parts that a tile's long sum is split into. `None` if that depends on the number of tiles.
    pub parts: Option<u32>,
}

impl Tiling {
    /// The log of the outputs that it computes, padding included.
    pub(super) fn log_outputs(self, course: Option<Course>) -> f32 {
        Formula { tile: self.tile, cluster: self.cluster, parts: 1, idle_share: 0.0 }.log_work(course)
    }
}

/// The work of all multiprocessors until the last is done, for each unit of k.
#[derive(Clone, Copy, PartialEq)]
struct Formula {
    tile: [u32; 2],
    cluster: [u32; 2],
    parts: u32,
    /// What an idle multiprocessor counts for. It is below 1 where fewer blocks run faster, as memory or power
    /// is the limit.
    idle_share: f32,
}

impl Formula {
    fn all_for(Tiling { tile, cluster, parts }: Tiling) -> impl Iterator<Item = Self> {
        let choices = match parts {
            Some(parts) => vec![(parts, 1.0), (parts, 0.6), (parts, 0.2)],
            None => vec![(1, 0.5), (1, 0.1), (2, 0.8), (4, 0.8)],
        };
        choices.into_iter().map(move |(parts, idle_share)| Self { tile, cluster, parts, idle_share })
    }

    fn block_work(self) -> f32 {
        (self.tile[0] * self.tile[1]) as f32 / self.parts as f32
    }

    /// One with no costs yet.
    fn entrant(self) -> Entrant {
        let Self { tile, cluster, parts, .. } = self;
        let (rows, columns) = (tile[0] * cluster[0], tile[1] * cluster[1]);
        Entrant { rows, columns, blocks: cluster[0] * cluster[1] * parts, ..Entrant::default() }
    }

    fn log_work(self, course: Option<Course>) -> f32 {
        let [blocks, idle] =
            course.and_then(|course| self.entrant().blocks_and_idle(course)).unwrap_or([1, 0]);
        libm::logf(self.block_work() * (blocks as f32 + self.idle_share * idle as f32))
    }
}

/// An entrant, in the fitter's terms.
#[derive(Clone, Copy)]
struct Runner {
    /// A column of the labels.
    column: usize,
    formula: usize,
    log_factor: f32,
}

#[derive(Clone)]
pub(super) struct Race {
    runners: Vec<Runner>,
    /// The ranking for the calls that the winner is not legal for.
    pub fallback: Vec<usize>,
}

impl Race {
    pub fn entrants(&self) -> usize {
        self.runners.len()
    }

    pub fn with_fallback(&self, fallback: Vec<usize>) -> Self {
        Self { runners: self.runners.clone(), fallback }
    }
}

/// Every sample's work under every formula.
pub(super) struct Track {
    formulas: Vec<Formula>,
    /// For each column of the labels, indices into `formulas`.
    choices: Vec<Vec<usize>>,
    log_work: Matrix,
}

impl Track {
    /// `tilings` has one for each column of the labels, and `courses` one for each sample.
    pub fn new(tilings: impl Iterator<Item = Option<Tiling>>, courses: &[Option<Course>]) -> Self {
        let mut formulas = Vec::new();
        let mut intern = |formula: Formula| {
            formulas.iter().position(|known| *known == formula).unwrap_or_else(|| {
                formulas.push(formula);
                formulas.len() - 1
            })
        };
        let choices =
            tilings.map(|tiling| tiling.into_iter().flat_map(Formula::all_for).map(&mut intern).collect());
        let choices = choices.collect();
        let mut log_work = Matrix::zeros(courses.len(), formulas.len());
        for (row, &course) in courses.iter().enumerate() {
            log_work
                .row_mut(row)
                .iter_mut()
                .zip(&formulas)
                .for_each(|(cell, one)| *cell = one.log_work(course));
        }
        Self { formulas, choices, log_work }
    }

    /// Whether any configuration can enter a race.
    pub fn is_open(&self) -> bool {
        !self.formulas.is_empty()
    }

    /// The column of the labels that wins a sample.
    pub fn winner(&self, race: &Race, row: u32) -> usize {
        let log_work = self.log_work.row(row as usize);
        let costs = race.runners.iter().map(|one| (log_work[one.formula] + one.log_factor, one.column));
        costs.reduce(|best, next| if next.0 < best.0 { next } else { best }).map_or(0, |(_, column)| column)
    }

    /// Each entrant's column, and the entrant in the runtime's terms but for its ranking.
    pub fn spell(&self, race: &Race) -> Vec<(usize, Entrant)> {
        let cost = |one: &Runner| self.formulas[one.formula].block_work() * libm::expf(one.log_factor);
        let unit = race.runners.iter().map(cost).fold(0.0, f32::max) / COST_UNITS;
        let spell = |runner: &Runner| {
            let formula = self.formulas[runner.formula];
            let [block_cost, idle_cost] =
                [1.0, formula.idle_share].map(|share| (share * cost(runner) / unit) as u32);
            (runner.column, Entrant { block_cost, idle_cost, ..formula.entrant() })
        };
        race.runners.iter().map(spell).collect()
    }

    /// The race that loses least on some samples, in which each further entrant saves at least `price`. `None`
    /// if no second one does.
    pub fn fit(
        &self,
        rows: &[u32],
        (weights, labels): (&[f32], &Matrix),
        fallback: &[usize],
        price: f32,
    ) -> Option<Race> {
        let most = MOST_ENTRANTS.min(rows.len() / SAMPLES_PER_ENTRANT);
        let first = *fallback.first().filter(|&&first| most > 1 && !self.choices[first].is_empty())?;
        let stride = rows.len().div_ceil(MOST_SAMPLES);
        let rows = Vec::from_iter(rows.iter().step_by(stride).map(|&row| row as usize));
        let mut losses = vec![Vec::with_capacity(rows.len()); labels.columns()];
        for &row in &rows {
            let (weight, regrets) = (weights[row] * stride as f32, labels.row(row));
            let otherwise = regret_of(fallback.iter().copied(), regrets);
            for (losses, &regret) in losses.iter_mut().zip(regrets) {
                losses.push(weight * if regret.is_finite() { regret } else { otherwise });
            }
        }
        let hopefuls = self.hopefuls(&losses, first, price);
        let mut log_work = vec![Vec::new(); self.formulas.len()];
        for &formula in hopefuls.iter().flat_map(|&column| &self.choices[column]) {
            log_work[formula] = rows.iter().map(|&row| self.log_work.row(row)[formula]).collect();
        }
        let mut heat = Heat { choices: &self.choices, losses, log_work, runners: Vec::new() };
        heat.runners.push(Runner { column: first, formula: self.choices[first][1], log_factor: 0.0 });
        // An entrant may push out another that then enters again, so the rounds are counted.
        for _ in 0..ROUNDS_PER_ENTRANT * most {
            if heat.runners.len() >= most || !heat.enter(&hopefuls, price) {
                break;
            }
            if heat.runners.len().is_multiple_of(2) {
                heat.reconsider(price);
            }
        }
        heat.reconsider(price);
        (heat.runners.len() > 1).then(|| Race { runners: heat.runners, fallback: fallback.to_vec() })
    }

    /// The columns that would save most beside `first`, if each sample got the best of them.
    fn hopefuls(&self, losses: &[Vec<f32>], first: usize, price: f32) -> Vec<usize> {
        let (mut hopefuls, mut least) = (vec![first], losses[first].clone());
        let mut others = Vec::from_iter((0..losses.len()).filter(|&column| !self.choices[column].is_empty()));
        while hopefuls.len() < MOST_HOPEFULS {
            let saving =
                |column: usize| least.iter().zip(&losses[column]).map(|(a, b)| (a - b).max(0.0)).sum::<f32>();
            let mut savings = Vec::from_iter(others.iter().map(|&column| (column, saving(column))));
            savings.retain(|&(_, saving)| saving > price);
            others = savings.iter().map(|&(column, _)| column).collect();
            let Some((best, _)) = savings.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            least.iter_mut().zip(&losses[best]).for_each(|(least, loss)| *least = least.min(*loss));
            hopefuls.push(best);
        }
        hopefuls
    }
}

/// A race that is being fitted. Each inner list has a value for each of its samples.
struct Heat<'a> {
    choices: &'a [Vec<usize>],
    /// By column: the weighted regret.
    losses: Vec<Vec<f32>>,
    /// By formula; empty for those of no hopeful.
    log_work: Vec<Vec<f32>>,
    runners: Vec<Runner>,
}

/// The cost and the loss of each sample's winner.
struct Standing {
    log_costs: Vec<f32>,
    losses: Vec<f32>,
}

impl Heat<'_> {
    /// Adds the hopeful that saves most, if that is more than `price`.
    fn enter(&mut self, hopefuls: &[usize], price: f32) -> bool {
        let outsiders =
            hopefuls.iter().filter(|&&column| self.runners.iter().all(|one| one.column != column));
        let best = self.best_of(outsiders.copied()).filter(|&(_, saving)| saving > price);
        best.inspect(|&(runner, _)| self.runners.push(runner)).is_some()
    }

    /// Chooses each entrant's formula and factor again, given the others, and drops it if it does not pay.
    fn reconsider(&mut self, price: f32) {
        for _ in 0..self.runners.len() {
            if self.runners.len() > 1 {
                let Runner { column, .. } = self.runners.remove(0);
                let best = self.best_of([column].into_iter()).filter(|&(_, saving)| saving > price);
                self.runners.extend(best.map(|(runner, _)| runner));
            }
        }
    }

    /// The best way to add one of `columns`, and what it saves.
    fn best_of(&self, columns: impl Iterator<Item = usize>) -> Option<(Runner, f32)> {
        let standing = self.standing();
        let ways =
            columns.flat_map(|column| self.choices[column].iter().map(move |&formula| (column, formula)));
        let place = |(column, formula): (usize, usize)| {
            let (log_factor, saving) = standing.best_factor(&self.log_work[formula], &self.losses[column]);
            (Runner { column, formula, log_factor }, saving)
        };
        ways.map(place).reduce(|best, next| if next.1 > best.1 { next } else { best })
    }

    fn standing(&self) -> Standing {
        let samples = self.losses[0].len();
        let (mut log_costs, mut losses) = (vec![f32::MAX; samples], vec![0.0; samples]);
        for runner in &self.runners {
            let own = self.log_work[runner.formula].iter().zip(&self.losses[runner.column]);
            for ((cost, loss), (work, &own_loss)) in log_costs.iter_mut().zip(&mut losses).zip(own) {
                let own_cost = work + runner.log_factor;
                (*cost, *loss) = if own_cost < *cost { (own_cost, own_loss) } else { (*cost, *loss) };
            }
        }
        Standing { log_costs, losses }
    }
}

impl Standing {
    /// The log of the factor with which a newcomer saves most, and that saving.
    fn best_factor(&self, log_work: &[f32], losses: &[f32]) -> (f32, f32) {
        let bounds = || self.log_costs.iter().zip(log_work).map(|(cost, work)| cost - work);
        let extremes = |(least, most): (f32, f32), bound: f32| {
            (if bound < least { bound } else { least }, if bound > most { bound } else { most })
        };
        let (least, most) = bounds().fold((f32::MAX, f32::MIN), extremes);
        // Many samples have the very same bound. The margin keeps rounding from parting those at the extremes.
        let (start, step) = (least - 0.01, (most - least + 0.0203) / FACTORS as f32);
        let mut savings = [0.0_f32; FACTORS];
        for (bound, (before, after)) in bounds().zip(self.losses.iter().zip(losses)) {
            savings[usize::from(((bound - start) / step) as u8).min(FACTORS - 1)] += before - after;
        }
        // Of a run of factors that are equally good, the middle one is safest.
        let (mut saving, mut best, mut run) = (0.0, 0.0, [FACTORS; 2]);
        for (bin, more) in savings.into_iter().enumerate().rev() {
            saving += more;
            if saving > best {
                (best, run) = (saving, [bin; 2]);
            } else if more == 0.0 && run[0] == bin + 1 {
                run[0] = bin;
            }
        }
        (start + step * (run[0] + run[1]) as f32 / 2.0, best)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// One far sample makes the factors coarse. On a few of these seeds, entrants then keep pushing each other out.
    #[test]
    fn fitting_ends_with_a_race_that_beats_its_fallback() {
        const ROWS: usize = 200;
        const COLUMNS: usize = 10;
        let (mut races, rows) = (0, Vec::from_iter(0..ROWS as u32));
        for seed in 0..2000 {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            let [mut log_work, mut labels] = [(); 2].map(|()| Matrix::zeros(ROWS, COLUMNS));
            for row in 0..ROWS {
                log_work
                    .row_mut(row)
                    .iter_mut()
                    .chain(labels.row_mut(row))
                    .for_each(|cell| *cell = rng.random());
            }
            log_work.row_mut(0).iter_mut().for_each(|cell| *cell *= 100.0);
            let formula = Formula { tile: [64; 2], cluster: [1; 2], parts: 1, idle_share: 1.0 };
            let choices = (0..COLUMNS).map(|column| vec![column; 2]).collect();
            let track = Track { formulas: vec![formula; COLUMNS], choices, log_work };
            let Some(race) = track.fit(&rows, (&[1.0; ROWS], &labels), &[0], 1.0) else { continue };
            let saving =
                |&row: &u32| labels.row(row as usize)[0] - labels.row(row as usize)[track.winner(&race, row)];
            assert!(race.entrants() <= MOST_ENTRANTS && rows.iter().map(saving).sum::<f32>() > 0.0, "{seed}");
            races += 1;
        }
        assert!(races > 1000);
    }
}
