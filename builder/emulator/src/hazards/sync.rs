//! How barriers, mbarriers, fences and waits move the clocks.

use std::rc::Rc;

use super::clock::Clock;
use super::{Monitor, QUEUES, Queue, Signals};
use crate::FaultKind;
use crate::error::Trap;
use crate::lanes::{ALL, Lanes, WARP, each};

fn threads(warp: usize, lanes: Lanes) -> impl Iterator<Item = usize> {
    each(lanes).map(move |lane| warp * WARP + lane)
}

impl Monitor {
    /// Adds to `clock` all that these lanes have done or know of.
    fn release(&mut self, clock: &mut Clock, warp: usize, lanes: Lanes) {
        let mut joined = None;
        for thread in threads(warp, lanes) {
            let own = &self.clocks[thread];
            if joined.replace(Rc::as_ptr(own)) != Some(Rc::as_ptr(own)) {
                clock.join(own);
            }
            clock.done.raise(thread, self.now);
            for queue in QUEUES {
                clock.done.raise(self.agent(Some(queue), thread), self.groups[queue as usize][thread].done);
            }
        }
        self.now += 1;
    }

    /// Replaces the clocks of these lanes, calling `change` once for each run of lanes that share one.
    fn change_clocks(&mut self, warp: usize, lanes: Lanes, mut change: impl FnMut(&Clock) -> Clock) {
        let mut last: Option<(Rc<Clock>, Rc<Clock>)> = None;
        for thread in threads(warp, lanes) {
            let own = &mut self.clocks[thread];
            let (_, changed) = match last.take().filter(|(before, _)| Rc::ptr_eq(before, own)) {
                Some(same) => last.insert(same),
                None => last.insert((own.clone(), Rc::new(change(own)))),
            };
            *own = changed.clone();
        }
    }

    pub fn sync_lanes(&mut self, warp: usize, lanes: Lanes) {
        let mut clock = Clock::default();
        self.release(&mut clock, warp, lanes);
        let clock = Rc::new(clock);
        threads(warp, lanes).for_each(|thread| self.clocks[thread] = clock.clone());
    }

    pub fn arrive_at_barrier(&mut self, id: usize, warp: usize, lanes: Lanes) {
        let mut clock = std::mem::take(&mut self.barriers[id]);
        self.release(&mut clock, warp, lanes);
        self.barriers[id] = clock;
    }

    /// The waiting warps released their own clocks into the barrier's, so they can simply take it.
    pub fn complete_barrier(&mut self, id: usize, waiting_warps: u32) {
        let clock = Rc::new(std::mem::take(&mut self.barriers[id]));
        each(waiting_warps)
            .flat_map(|warp| threads(warp, ALL))
            .for_each(|thread| self.clocks[thread] = clock.clone());
    }

    pub fn fence_proxy(&mut self, warp: usize, lanes: Lanes) {
        let mut before = Clock::default();
        self.release(&mut before, warp, lanes);
        self.change_clocks(warp, lanes, |own| {
            let mut clock = own.clone();
            clock.fenced.join(&before.done);
            clock
        });
    }

    /// Notes an operation that its thread has to wait for before the block ends.
    pub fn issue(&mut self, queue: Queue, thread: usize, line: u32) {
        self.groups[queue as usize][thread].last = Some((self.now, line));
    }

    pub fn commit(&mut self, queue: Queue, warp: usize, lanes: Lanes) {
        threads(warp, lanes)
            .for_each(|thread| self.groups[queue as usize][thread].committed.push_back(self.now));
        self.now += 1;
    }

    /// Waits until at most `pending` groups are unfinished.
    pub fn wait(&mut self, queue: Queue, warp: usize, lanes: Lanes, pending: usize) {
        for thread in threads(warp, lanes) {
            let groups = &mut self.groups[queue as usize][thread];
            while groups.committed.len() > pending {
                groups.done = groups.committed.pop_front().unwrap_or(groups.done);
            }
        }
    }

    fn signals(&mut self, mbarrier: u32) -> &mut Signals {
        let agent = self.first_mbarrier_agent() + self.mbarriers.len();
        self.mbarriers.entry(mbarrier).or_insert_with(|| Signals { agent, phase: 1, ..Signals::default() })
    }

    pub fn init_mbarrier(&mut self, mbarrier: u32) {
        let signals = self.signals(mbarrier);
        (signals.gathering, signals.completed) = Default::default();
    }

    pub fn arrive_at_mbarrier(&mut self, mbarrier: u32, warp: usize, lanes: Lanes) {
        let mut clock = std::mem::take(&mut self.signals(mbarrier).gathering);
        self.release(&mut clock, warp, lanes);
        self.signals(mbarrier).gathering = clock;
    }

    /// Makes the current phase cover all `cp.async` copies that the thread has issued.
    pub fn attach_copies(&mut self, mbarrier: u32, thread: usize) {
        let (agent, now) = (self.agent(Some(Queue::Copies), thread), self.now);
        self.signals(mbarrier).gathering.done.raise(agent, now);
        self.now += 1;
    }

    /// The bulk load whose writes follow is done when the current phase of this mbarrier is.
    pub fn begin_bulk_load(&mut self, mbarrier: u32, thread: usize, line: u32) {
        let signals = self.signals(mbarrier);
        signals.last_load = Some((signals.phase, thread, line));
        self.loading = (signals.agent, signals.phase);
    }

    pub fn complete_phase(&mut self, mbarrier: u32) {
        let signals = self.signals(mbarrier);
        signals.gathering.done.raise(signals.agent, signals.phase);
        signals.completed = Rc::new(signals.gathering.clone());
        signals.phase += 1;
    }

    pub fn acquire_mbarrier(&mut self, mbarrier: u32, warp: usize, lanes: Lanes) {
        let completed = self.signals(mbarrier).completed.clone();
        self.change_clocks(warp, lanes, |own| {
            let mut clock = own.clone();
            clock.join(&completed);
            clock
        });
    }

    /// Shared memory goes to another block at the end, so nothing may still use it. Gives the thread and the line.
    pub fn check_exit(&self) -> Result<(), (usize, u32, Box<Trap>)> {
        let unfinished = |thread: usize, line| {
            Err((
                thread,
                line,
                FaultKind::InFlight.by(thread % WARP, "the block ends, and nothing has waited for this"),
            ))
        };
        for (thread, groups) in self.groups.iter().flat_map(|queue| queue.iter().enumerate()) {
            if let Some((_, line)) = groups.last.filter(|&(time, _)| time > groups.done) {
                return unfinished(thread, line);
            }
        }
        for Signals { agent, last_load, .. } in self.mbarriers.values() {
            if let Some((phase, thread, line)) = *last_load
                && self.clocks.iter().all(|clock| clock.done.get(*agent) < phase)
            {
                return unfinished(thread, line);
            }
        }
        Ok(())
    }
}
