//! Deals out the clusters of a launch to threads, and keeps their atomic operations in the seeded order.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    next: u64,
    has_failed: bool,
    running: Vec<u64>,
    /// Threads in [`Turns::wait_for_earlier`].
    waiting: usize,
}

/// A cluster's place in the order, held while it runs.
pub struct Turn<'a> {
    turns: &'a Turns,
    pub number: u64,
}

impl Turns {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next of `count` turns.
    pub fn take(&self, count: u64) -> Option<Turn<'_>> {
        let mut state = self.state();
        let number = state.next;
        (number < count && !state.has_failed).then(|| {
            state.next += 1;
            state.running.push(number);
            Turn { turns: self, number }
        })
    }

    /// Starts no more clusters. All that come before the one that failed have started.
    pub fn stop(&self) {
        self.state().has_failed = true;
    }

    /// Returns when all earlier turns have ended. Each of those has a thread, so this cannot deadlock.
    pub fn wait_for_earlier(&self, number: u64) {
        let mut state = self.state();
        state.waiting += 1;
        let state = self.ended.wait_while(state, |state| state.running.iter().any(|&other| other < number));
        state.unwrap_or_else(PoisonError::into_inner).waiting -= 1;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.turns.state();
        state.running.retain(|&other| other != self.number);
        // A notification is a system call even when nobody waits.
        if state.waiting > 0 {
            self.turns.ended.notify_all();
        }
    }
}
