//! One table's timings: what the logs hold is recalled, and the rest is timed and logged.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use kernelpack::{Source, format::Call};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use crate::{
    Result,
    device::harness::UNSTABLE_SPREAD,
    learn::fit::Timing,
    operation::{Candidate, Shape},
    pipeline::{
        log::{Keys, SectionWriter, Time, Timings},
        timing::{Model, Outcome, Request, Timer},
    },
    support::Digest,
};

/// A shape has this many finalists at most.
const FINALISTS: usize = 6;
/// Their first timings are within this ratio of the best.
const CLOSE: f64 = 1.2;
/// Of the average candidate, on a shape that is large enough to matter.
const CALLS: f64 = 2.0;
/// A call is not run where the model expects it to take this long, and also that many times as long as the best.
const HOPELESS_MS: f64 = 5.0;
const HOPELESS_RATIO: f64 = 5.0;

/// A shape, and its call.
pub(super) type Problem<'a> = (&'a [i64], &'a Call);

pub(super) struct TimingCache<'a> {
    pub timings: Timings,
    /// Without one, only the logs can answer.
    pub timer: Option<Box<dyn Timer + 'a>>,
    pub section: Option<SectionWriter<'a>>,
    pub model: Model<'a>,
    /// The model's digest, if the timings are its own.
    pub modelled: Option<Digest>,
    /// The profile's, unless the timings are modelled.
    pub margin: Option<f64>,
    keys: &'a mut Keys,
    /// By parameters. A key takes far longer to work out than to find.
    known_keys: HashMap<String, Digest>,
    /// How many first timings were taken, not recalled.
    pub taken: usize,
    /// The shapes whose winner had an unstable timing.
    pub unstable: BTreeSet<Shape>,
}

/// Candidates, with what each is filed under.
struct KeyedCandidates<'a> {
    candidates: &'a [&'a Candidate],
    keys: Vec<Digest>,
    numbers: Vec<u32>,
}

pub(super) fn is_hopeless(estimate_ms: f64, best_ms: f64) -> bool {
    estimate_ms > HOPELESS_MS && estimate_ms > HOPELESS_RATIO * best_ms
}

impl KeyedCandidates<'_> {
    /// Of those that are legal for a call, the indices.
    fn legal(&self, call: &Call) -> Vec<usize> {
        let mut frame = call.frame;
        (0..self.candidates.len()).filter(|&index| self.candidates[index].admit(&mut frame)).collect()
    }

    fn request<'a>(&'a self, call: &'a Call, indices: &[usize], rival: Time) -> Request<'a> {
        let candidates = indices.iter().map(|&index| self.candidates[index]).collect();
        Request { call, candidates, rival_ms: rival.map(|nanoseconds| nanoseconds.get() as f64 / 1e6) }
    }

    /// The best time, and the finalists. Each is a group of twins: candidates of one kernel that had the very same
    /// time. Every kernel's best comes before any kernel's second, since the choice of kernels matters most.
    fn finalists(&self, legal: &[usize], time: impl Fn(u32) -> Time) -> (Time, Vec<Vec<usize>>) {
        let timed = legal
            .iter()
            .filter_map(|&index| Some((time(self.numbers[index])?, self.candidates[index].kernel(), index)));
        let mut timed: Vec<_> = timed.collect();
        timed.sort();
        let best = timed.first().map(|&(time, ..)| time);
        timed.retain(|(time, ..)| best.is_some_and(|best| time.get() as f64 <= CLOSE * best.get() as f64));
        let mut seen = BTreeMap::new();
        let place_in_family = |twins: &[(_, _, usize)]| {
            let place: &mut usize = seen.entry(twins[0].1).or_default();
            *place += 1;
            (*place, twins.iter().map(|&(.., index)| index).collect())
        };
        let mut groups: Vec<(usize, Vec<usize>)> =
            timed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).map(place_in_family).collect();
        groups.sort_by_key(|(place, _)| *place);
        (best, groups.into_iter().take(FINALISTS).map(|(_, twins)| twins).collect())
    }

    /// What is legal but has no time, for whatever reason, has failed.
    fn row(&self, legal: &[usize], time: impl Fn(u32) -> Time) -> Vec<Timing> {
        let mut row = vec![Timing::Illegal; self.candidates.len()];
        for &index in legal {
            row[index] = time(self.numbers[index]).map_or(Timing::Failed, |ns| Timing::Time(ns.get() as f64));
        }
        row
    }

    /// Puts those that a margin has left out as far behind the best time as the model does, and behind any finalist.
    /// A kernel that has failed anywhere gets no such credit.
    fn rank_untimed(&self, row: &mut [Timing], estimates: &[Option<f64>], timings: &Timings) {
        let Some(best) = row.iter().filter_map(|timing| timing.time()).reduce(f64::min) else { return };
        let least = estimates.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        let failed =
            self.candidates.iter().zip(&self.numbers).filter(|(_, number)| timings.has_failed(**number));
        let failed: BTreeSet<_> = failed.map(|(candidate, _)| candidate.kernel()).collect();
        for ((timing, estimate), candidate) in row.iter_mut().zip(estimates).zip(self.candidates) {
            if let (Timing::Failed, Some(estimate), false) =
                (*timing, estimate, failed.contains(candidate.kernel()))
            {
                *timing = Timing::Time(libm::round(best * (estimate / least).max(CLOSE)));
            }
        }
    }
}

impl<'a> TimingCache<'a> {
    /// One that only recalls, until it is given a timer.
    pub fn new(
        timings: Timings,
        source: Source,
        model: Model<'a>,
        margin: Option<f64>,
        keys: &'a mut Keys,
    ) -> Self {
        let modelled = (source == Source::Modelled).then(|| model.digest());
        Self {
            timings,
            timer: None,
            section: None,
            model,
            modelled,
            margin: margin.filter(|_| source != Source::Modelled),
            keys,
            known_keys: HashMap::new(),
            taken: 0,
            unstable: BTreeSet::new(),
        }
    }

    /// What each candidate's timings are filed under.
    pub fn keys(&mut self, candidates: &[&Candidate]) -> Vec<Digest> {
        let new = Vec::from_iter(
            candidates.iter().copied().filter(|one| !self.known_keys.contains_key(one.params())),
        );
        let keys = self.keys.of(&new, self.modelled.as_ref());
        self.known_keys.extend(new.iter().map(|one| one.params().to_owned()).zip(keys));
        candidates.iter().map(|one| self.known_keys[one.params()].clone()).collect()
    }

    /// Whether the pool's candidate with this estimate is timed on a shape.
    pub fn is_worth_timing(&self, estimate_ms: f64, best_ms: f64) -> bool {
        self.margin.map_or(!is_hopeless(estimate_ms, best_ms), |margin| estimate_ms <= margin * best_ms)
    }

    fn keyed<'c>(&mut self, candidates: &'c [&'c Candidate]) -> KeyedCandidates<'c> {
        let keys = self.keys(candidates);
        let numbers = keys.iter().zip(candidates).map(|(key, one)| self.timings.number(key, one.params()));
        KeyedCandidates { candidates, numbers: numbers.collect(), keys }
    }

    /// Starts to assemble kernels that may be timed later, in this order.
    pub fn foresee(&mut self, kernels: &[KernelId]) {
        self.timer.iter_mut().for_each(|timer| timer.foresee(kernels));
    }

    /// For each candidate, whether it has faulted, hung or given a wrong result on any shape.
    pub fn failures(&mut self, candidates: &[&Candidate]) -> Vec<bool> {
        let KeyedCandidates { numbers, .. } = self.keyed(candidates);
        numbers.into_iter().map(|number| self.modelled.is_none() && self.timings.has_failed(number)).collect()
    }

    /// About how long a GPU would take for the timings that a shape lacks, as far as the model can tell.
    pub fn cost(&self, (shape, call): Problem, candidates: &[&Candidate]) -> Duration {
        let mut estimates: Vec<f64> =
            self.model.estimates(&call.frame, candidates).into_iter().flatten().collect();
        let best = estimates.iter().copied().fold(f64::INFINITY, f64::min);
        estimates.retain(|&estimate| self.is_worth_timing(estimate, best));
        let lacking_ms: f64 = estimates.iter().skip(self.timings.first(shape).count()).sum();
        Duration::try_from_secs_f64(CALLS * lacking_ms / 1e3).unwrap_or(Duration::MAX)
    }

    /// Says that a shape is done with. What the model gave for it is in the dataset, and need not be held twice.
    pub fn release(&mut self, shape: &[i64]) {
        if self.modelled.is_some() && self.timer.is_some() {
            self.timings.forget(shape);
        }
    }

    /// Each candidate's first timing.
    pub fn time(&mut self, problem: Problem, candidates: &[&Candidate]) -> Result<Vec<Timing>> {
        let keyed = self.keyed(candidates);
        let legal = self.time_first(&[problem], &keyed)?;
        let first = self.timings.first(problem.0);
        Ok(keyed.row(&legal[0], |number| first.get(number)?))
    }

    /// As [`TimingCache::time`] for each shape, but then its finalists are timed again, and those times count.
    pub fn compare(&mut self, shapes: &[Problem], candidates: &[&Candidate]) -> Result<Vec<Vec<Timing>>> {
        let keyed = self.keyed(candidates);
        let legal = self.time_first(shapes, &keyed)?;
        if self.modelled.is_none() {
            shapes.iter().zip(&legal).try_for_each(|(shape, legal)| self.settle(*shape, &keyed, legal))?;
        }
        let (timings, model, has_margin) = (&self.timings, self.model, self.margin.is_some());
        let row = |((shape, call), legal): (&Problem, &Vec<usize>)| {
            let mut row = keyed.row(legal, timings.latest(shape));
            if has_margin {
                keyed.rank_untimed(&mut row, &model.estimates(&call.frame, candidates), timings);
            }
            row
        };
        Ok(shapes.par_iter().zip(&legal).map(row).collect())
    }

    /// Times what has no timing yet. Returns, for each shape, the candidates that are legal.
    fn time_first(&mut self, shapes: &[Problem], keyed: &KeyedCandidates) -> Result<Vec<Vec<usize>>> {
        let legal: Vec<_> = shapes.par_iter().map(|(_, call)| keyed.legal(call)).collect();
        let Some(mut timer) = self.timer.take() else { return Ok(legal) };
        let untimed: Vec<_> =
            shapes.iter().zip(&legal).map(|(shape, legal)| self.untimed(*shape, keyed, legal)).collect();
        let request = |(&(shape, call), untimed): (&(&[i64], _), &Vec<usize>)| {
            keyed.request(call, untimed, self.timings.first(shape).best())
        };
        let requests: Vec<_> = shapes.iter().zip(&untimed).map(request).collect();
        let timed = timer.time(&requests, &mut |row, outcomes| {
            let outcomes =
                untimed[row].iter().zip(outcomes).filter_map(|(&index, one)| Some((index, one.as_ref()?)));
            self.taken += outcomes.clone().count();
            self.record(shapes[row].0, 0, keyed, &outcomes.collect::<Vec<_>>())
        });
        self.timer = Some(timer);
        timed.map(|()| legal)
    }

    /// On a GPU, the most promising come first, so that the others are seen to lose after two calls. The hopeless
    /// are left out, since on a large shape one call of theirs takes seconds. Only a margin leaves out the general one.
    fn untimed(&self, (shape, call): Problem, keyed: &KeyedCandidates, legal: &[usize]) -> Vec<usize> {
        let known = self.timings.first(shape);
        let mut untimed: Vec<_> =
            legal.iter().copied().filter(|&index| known.get(keyed.numbers[index]).is_none()).collect();
        if self.modelled.is_none() && !untimed.is_empty() {
            let estimates = self.model.estimates(&call.frame, keyed.candidates);
            let best = estimates.iter().flatten().copied().fold(f64::INFINITY, f64::min);
            let is_needed = |index| index == 0 && self.margin.is_none();
            untimed.retain(|&index| {
                is_needed(index) || estimates[index].is_none_or(|one| self.is_worth_timing(one, best))
            });
            untimed.sort_by(|&a, &b| estimates[a].unwrap_or(best).total_cmp(&estimates[b].unwrap_or(best)));
        }
        untimed
    }

    /// Times the finalists again, unless they have met already.
    fn settle(&mut self, (shape, call): Problem, keyed: &KeyedCandidates, legal: &[usize]) -> Result<()> {
        let (first, finals) = (self.timings.first(shape), self.timings.finals(shape));
        let (best, finalists) = keyed.finalists(legal, |number| first.get(number)?);
        let has_met = |twins: &Vec<usize>| {
            finals.is_some_and(|round| round.times.contains_key(&keyed.numbers[twins[0]]))
        };
        let is_open = finalists.len() > 1 && !finalists.iter().all(has_met);
        let Some(timer) = self.timer.as_mut().filter(|_| is_open) else { return Ok(()) };
        let runners: Vec<usize> = finalists.iter().map(|twins| twins[0]).collect();
        let Some(outcomes) = timer.race(&keyed.request(call, &runners, best))? else { return Ok(()) };
        let outcomes = finalists.iter().zip(&outcomes);
        let outcomes = outcomes.flat_map(|(twins, one)| twins.iter().map(move |&index| (index, one)));
        let round = finals.map_or(0, |round| round.number).saturating_add(1);
        self.record(shape, round, keyed, &outcomes.collect::<Vec<_>>())
    }

    fn record(
        &mut self,
        shape: &[i64],
        round: u32,
        keyed: &KeyedCandidates,
        outcomes: &[(usize, &Outcome)],
    ) -> Result<()> {
        if outcomes.is_empty() {
            return Ok(());
        }
        self.timings.extend(
            shape,
            round,
            outcomes.iter().map(|(index, one)| (keyed.numbers[*index], one.time)),
        );
        let fastest = outcomes.iter().filter(|(_, one)| one.time.is_some()).min_by_key(|(_, one)| one.time);
        if let Some((_, Outcome { time, spread: Some(spread), .. })) = fastest
            && (round > 0 || *time == self.timings.first(shape).best())
        {
            match *spread > UNSTABLE_SPREAD {
                true => self.unstable.insert(shape.to_vec()),
                false => self.unstable.remove(shape),
            };
        }
        let lines =
            outcomes.iter().map(|&(index, one)| (&keyed.keys[index], keyed.candidates[index].params(), one));
        self.section.as_mut().map_or(Ok(()), |section| section.times(shape, round, lines))
    }
}
