//! The method of timing: checked results, a warm GPU, a cold cache, and graphs for short calls.

mod data;
mod expected;
mod operands;
mod samples;

use std::cell::Cell;

use kernelpack::{Buffer, Plan, Source, driver::Launcher, format::operands::PREPARED};

use self::operands::{ALIGNMENT, Operands};
pub(crate) use self::samples::UNSTABLE_SPREAD;
pub use self::{
    data::{BufferData, TimingData},
    expected::Expected,
    samples::Samples,
};
use crate::{
    Error, Result,
    device::{Graph, Memory, Session},
};

/// A sample repeats a short call for about this long: events resolve only half a microsecond.
const SAMPLE_MS: f64 = 0.25;
/// A call this long is its own warm-up, and is sampled less often.
const LONG_MS: f64 = 10.0;
/// A candidate whose better of two samples is this many times its rival's is not timed further.
const LOSER: f64 = 1.3;
/// Unstable timings get more samples, up to this many.
const MOST_SAMPLES: usize = 15;

/// Queues one call on the session's stream, on the operands that it is given.
pub(crate) type Contender<'a> = &'a dyn Fn(&[Option<Buffer>]) -> Result<()>;

/// What differs between a real GPU and the stand-in, where every launch costs a whole emulation.
#[derive(Clone, Copy)]
struct Effort {
    most_calls: usize,
    warm_up_ms: f64,
    /// Writing this many bytes leaves nothing else in L2.
    flush_bytes: u64,
}

/// One call's operands on the GPU, on which any number of contenders are timed. A session has one at a time.
pub(crate) struct TimingHarness<'a> {
    session: &'a Session,
    effort: Effort,
    operands: Operands<'a>,
    constants: Vec<(String, Vec<u8>)>,
    flush_address: u64,
    /// The address and the size of the largest so far.
    scratch: Cell<(u64, u64)>,
}

/// The calls of one sample.
struct Batch<'a> {
    contender: Contender<'a>,
    calls: usize,
    graph: Option<Graph>,
}

impl<'a> TimingHarness<'a> {
    /// Frees all that the session has allocated. `None` if the GPU has too little memory even then.
    pub fn new(session: &'a Session, data: &TimingData) -> Result<Option<Self>> {
        session.free_all();
        let effort = match session.source {
            Source::Emulated => Effort { most_calls: 2, warm_up_ms: 0.0, flush_bytes: 16 << 10 },
            _ => Effort { most_calls: 32, warm_up_ms: 30.0, flush_bytes: 2 * session.l2_bytes },
        };
        let set_bytes = Operands::set_bytes(data);
        let fitting = session.spare_bytes()?.saturating_sub(effort.flush_bytes) / set_bytes;
        // A sample starts with a flush. Within it, a set comes round again only after as many other bytes.
        let sets = (1 + effort.flush_bytes.div_ceil(set_bytes)).min(effort.most_calls as u64);
        let sets = if set_bytes >= effort.flush_bytes { 1 } else { sets };
        if fitting == 0 {
            return Ok(None);
        }
        Ok(Some(Self {
            session,
            effort,
            operands: Operands::new(session, data, sets.min(fitting) as usize)?,
            constants: data.constants.clone(),
            flush_address: session.alloc(effort.flush_bytes)?,
            scratch: Cell::default(),
        }))
    }

    /// The address of a workspace that lasts as long as the harness, unless there is no room. Callers may share one.
    pub fn scratch(&self, bytes: u64) -> Result<Option<u64>> {
        if bytes.max(1) > self.scratch.get().1 {
            // Smaller ones stay allocated, so growing in large steps wastes less.
            let spare = self.session.spare_bytes()?;
            let sizes = [bytes.checked_next_power_of_two().unwrap_or(bytes), bytes];
            let Some(size) = sizes.into_iter().find(|&size| size <= spare) else { return Ok(None) };
            self.scratch.set((self.session.alloc(size)?, size));
        }
        Ok(Some(self.scratch.get().0))
    }

    /// A contender for each plan, with its constants set and its preparation done, unless there is no room.
    /// They serve until the next call of this, since their prepared data lies in the scratch memory.
    #[expect(clippy::type_complexity, reason = "a closure's type has no name")]
    pub fn contenders<'p>(
        &self,
        plans: &'p [(&'p Launcher<&Session>, Plan)],
    ) -> Result<Option<Vec<Box<dyn Fn(&[Option<Buffer>]) -> Result<()> + 'p>>>> {
        let padded = |bytes: usize| (bytes as u64).div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT);
        let shared = plans.iter().map(|(_, plan)| padded(plan.workspace_bytes())).max().unwrap_or(0);
        let total =
            plans.iter().map(|(_, plan)| padded(plan.prepared_bytes())).fold(shared, u64::saturating_add);
        let Some(start) = self.scratch(total)? else { return Ok(None) };
        self.session.poison(start, total)?;
        if total > shared {
            // A preparation reads the inputs.
            self.operands.reset_first()?;
        }
        let (mut contenders, mut next) =
            (Vec::<Box<dyn Fn(&[Option<Buffer>]) -> Result<()>>>::new(), start + shared);
        for (launcher, plan) in plans {
            let prepared =
                (plan.prepared_bytes() > 0).then(|| Buffer::workspace(next, plan.prepared_bytes()));
            next += padded(plan.prepared_bytes());
            let with_prepared = move |operands: &[Option<Buffer>]| {
                let mut operands = operands.to_vec();
                if prepared.is_some() {
                    operands.resize(PREPARED.into(), None);
                    operands.push(prepared);
                }
                operands
            };
            for (name, bytes) in &self.constants {
                // SAFETY: whoever times a kernel trusts it.
                unsafe { launcher.set_constant(&(), plan.call().signature, name, bytes) }
                    .map_err(Error::failed)?;
            }
            // SAFETY: as above, and the buffers are the harness's, which were allocated as they are described.
            unsafe { launcher.launch_preparation(&(), plan, &with_prepared(&self.operands.sets[0])) }
                .map_err(Error::failed)?;
            let workspace = Some(Buffer::workspace(start, plan.workspace_bytes()));
            contenders.push(Box::new(move |operands| {
                // SAFETY: as for the preparation.
                unsafe { launcher.launch(&(), plan, &with_prepared(operands), workspace) }
                    .map_err(Error::failed)
            }));
        }
        Ok(Some(contenders))
    }

    /// Restores the inputs, poisons the outputs, makes one call and compares. Returns a first, rough time.
    pub fn check(&self, contender: Contender) -> Result<f64> {
        self.operands.reset_first()?;
        let milliseconds = self.time_once(contender)?;
        self.operands.compare_first().map(|()| milliseconds)
    }

    /// All bytes of the output that [`TimingHarness::check`] has compared at some places.
    pub fn output(&self) -> Result<Vec<u8>> {
        self.operands.first_output()
    }

    /// Checks a contender and times it, for no longer than it takes to see that it loses to a rival's time.
    pub fn screen(&self, contender: Contender, rival_ms: Option<f64>) -> Result<Samples> {
        let loses = |milliseconds: f64| rival_ms.is_some_and(|rival| milliseconds > LOSER * rival);
        let first = self.check(contender)?;
        if first > LONG_MS && loses(first / 2.0) {
            return Ok(Samples::from_iter([first]));
        }
        let second = self.warm_up(contender)?;
        let batch = [self.batch(contender, self.calls(first.min(second)))];
        let mut samples = match batch[0].calls {
            1 => Samples::from_iter([first, second]),
            _ => self.sample(&batch, 2)?.into_iter().flatten().collect(),
        };
        let mut more = if first > LONG_MS { 1 } else { 3 };
        while more > 0 && !loses(samples.min_ms()) {
            samples.extend(self.sample(&batch, more)?.into_iter().flatten());
            more = if samples.is_unstable() { (MOST_SAMPLES - samples.count()).min(4) } else { 0 };
        }
        Ok(samples)
    }

    /// Times contenders in turn, so that drift and other processes touch them alike. Long calls get no more
    /// than three rounds, and unstable timings get extra ones.
    pub fn race(&self, contenders: &[Contender], rounds: usize) -> Result<Vec<Samples>> {
        let times =
            contenders.iter().map(|contender| self.warm_up(contender)).collect::<Result<Samples>>()?;
        // Equal batches share the cost of starting a graph alike. One that is far slower has its own.
        let calls = |contender| self.time_once(contender).map(|call_ms| self.calls(call_ms));
        let is_close = times.max_ms() <= 2.0 * times.min_ms();
        let batch = |&contender| {
            Ok(self.batch(contender, if is_close { self.calls(times.min_ms()) } else { calls(contender)? }))
        };
        let batches = contenders.iter().map(batch).collect::<Result<Vec<_>>>()?;
        let rounds = if times.min_ms() > LONG_MS { rounds.min(3) } else { rounds };
        let mut all: Vec<_> = self.sample(&batches, rounds)?.into_iter().map(Samples::from_iter).collect();
        if all.iter().any(Samples::is_unstable) {
            let more = self.sample(&batches, MOST_SAMPLES.saturating_sub(rounds).min(2 * rounds))?;
            all.iter_mut().zip(more).for_each(|(samples, more)| samples.extend(more));
        }
        Ok(all)
    }

    /// It also keeps the GPU busy while the host queues what is timed.
    fn flush(&self) -> Result<()> {
        self.session.poison(self.flush_address, self.effort.flush_bytes)
    }

    fn time_once(&self, contender: Contender) -> Result<f64> {
        self.flush()?;
        self.session.stopwatch.time_ms(|| contender(&self.operands.sets[0]))
    }

    /// Brings the clocks of a GPU that stood idle up again. Returns the time of one call after that.
    fn warm_up(&self, contender: Contender) -> Result<f64> {
        let once = || self.operands.undo_updates().and_then(|()| self.time_once(contender));
        let milliseconds = once()?;
        if !self.session.stopwatch.take_cold() || milliseconds >= self.effort.warm_up_ms {
            return Ok(milliseconds);
        }
        let calls = (self.effort.warm_up_ms / milliseconds.max(0.01)) as usize;
        self.session.stopwatch.time_ms(|| (0..calls).try_for_each(|_| contender(&self.operands.sets[0])))?;
        once()
    }

    fn calls(&self, call_ms: f64) -> usize {
        // A call that works in place needs a fresh set.
        let most =
            if self.operands.are_updated() { self.operands.sets.len() } else { self.effort.most_calls };
        ((SAMPLE_MS / call_ms) as usize).clamp(1, most)
    }

    /// The host launches more slowly than a GPU runs short kernels, so several calls are a graph. What cannot be
    /// captured is launched as it is; a real fault shows then.
    fn batch<'c>(&self, contender: Contender<'c>, calls: usize) -> Batch<'c> {
        let graph =
            (calls > 1).then(|| self.session.stopwatch.capture(|| self.rotate(contender, calls)).ok());
        Batch { contender, calls, graph: graph.flatten() }
    }

    fn rotate(&self, contender: Contender, calls: usize) -> Result<()> {
        self.operands.sets.iter().cycle().take(calls).try_for_each(|set| contender(set))
    }

    /// Each batch's times for one call. All rounds are queued before any is waited for, and every other one runs
    /// backwards, so that no batch always follows the same one.
    fn sample(&self, batches: &[Batch], rounds: usize) -> Result<Vec<Vec<f64>>> {
        let (stopwatch, mut laps) = (&self.session.stopwatch, Vec::new());
        for round in 0..rounds {
            for turn in 0..batches.len() {
                let index = if round % 2 == 0 { turn } else { batches.len() - 1 - turn };
                let Batch { contender, calls, graph } = &batches[index];
                self.operands.undo_updates()?;
                self.flush()?;
                let queue = || {
                    graph
                        .as_ref()
                        .map_or_else(|| self.rotate(contender, *calls), |graph| stopwatch.replay(graph))
                };
                laps.push((index, stopwatch.lap(queue)?));
            }
        }
        let mut times = vec![Vec::new(); batches.len()];
        for (index, lap) in laps {
            times[index].push(stopwatch.read_ms(&lap)? / batches[index].calls as f64);
        }
        Ok(times)
    }
}
