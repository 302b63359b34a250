//! Vector clocks.

use crate::lanes::vectorised;

/// A time for each agent; 0 for those past the end.
#[derive(Clone, Default)]
pub struct Times(Vec<u32>);

impl Times {
    #[inline(always)]
    pub fn get(&self, agent: usize) -> u32 {
        self.0.get(agent).copied().unwrap_or(0)
    }

    #[inline]
    pub fn raise(&mut self, agent: usize, time: u32) {
        if time > self.get(agent) {
            self.0.resize(self.0.len().max(agent + 1), 0);
            self.0[agent] = time;
        }
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        vectorised(
            #[inline(always)]
            || self.0.iter_mut().zip(&other.0).for_each(|(mine, &theirs)| *mine = theirs.max(*mine)),
        );
    }
}

#[derive(Clone, Default)]
pub struct Clock {
    /// The work that happened before.
    pub done: Times,
    /// The work that happened before a proxy fence that happened before, whichever thread executed that fence.
    pub fenced: Times,
}

impl Clock {
    pub fn join(&mut self, other: &Self) {
        self.done.join(&other.done);
        self.fenced.join(&other.fenced);
    }
}
