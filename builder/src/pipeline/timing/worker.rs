//! One GPU's worker, and what it holds. A worker that is lost is replaced when the next order needs one.

use std::{collections::BTreeMap, time::Duration};

use kernelpack::format::Call;

use super::service::{Order, Reply};
use crate::{
    Result,
    device::{
        Attached,
        harness::{Samples, TimingData},
        worker::{Loss, SETTING_UP, Worker},
    },
};

/// Beyond this many configurations the worker unloads them all, so that its memory does not grow with the sweep.
const MOST_LOADED: usize = 2048;

/// Where the tables of one attached GPU are timed, one after another.
pub(crate) struct GpuWorker<'a> {
    pub attached: &'a Attached,
    process: Option<Worker<Order, Vec<Samples>>>,
    /// Each configuration's number, by its parameters.
    loaded: BTreeMap<String, u32>,
    next_id: u32,
    /// The call, and whether there was room for it.
    staged: Option<(Call, bool)>,
}

/// A reply, or why there was none. The outer error is that no worker can be started.
pub(super) type Answer = Result<Result<Reply, Loss>>;

impl<'a> GpuWorker<'a> {
    pub fn new(attached: &'a Attached) -> Self {
        Self { attached, process: None, loaded: BTreeMap::new(), next_id: 0, staged: None }
    }

    pub(super) fn ask(&mut self, order: Order, patience: Duration) -> Answer {
        let worker = match &mut self.process {
            Some(worker) => worker,
            none => none.insert(Worker::start("timing-worker", self.attached.ordinal())?),
        };
        let answer = worker.ask(order, patience);
        match answer {
            Err(_) | Ok(Reply::Failed { is_fatal: true, .. }) => *self = Self::new(self.attached),
            // What failed may have written anywhere.
            Ok(Reply::Failed { .. }) => self.staged = None,
            _ => {}
        }
        Ok(answer)
    }

    /// Unloads everything, unless so many more configurations fit.
    pub(super) fn make_room(&mut self, more: usize) -> Result<()> {
        if more > 0 && self.loaded.len() + more > MOST_LOADED { self.forget() } else { Ok(()) }
    }

    pub(super) fn forget(&mut self) -> Result<()> {
        self.staged = None;
        if !std::mem::take(&mut self.loaded).is_empty() {
            // A worker that is lost here is blamed on nothing.
            let _ = self.ask(Order::Forget, SETTING_UP)?;
        }
        Ok(())
    }

    pub(super) fn id(&self, params: &str) -> Option<u32> {
        self.loaded.get(params).copied()
    }

    pub(super) fn load(&mut self, params: &str, pack: Vec<u8>) -> Answer {
        let id = self.next_id;
        self.next_id += 1;
        let answer = self.ask(Order::Load { id, pack }, SETTING_UP)?;
        if let Ok(Reply::Done) = answer {
            self.loaded.insert(params.to_owned(), id);
        }
        Ok(answer)
    }

    /// Does nothing if the call is staged already.
    pub(super) fn stage(&mut self, call: &Call, trial: impl FnOnce() -> Result<TimingData>) -> Answer {
        if let Some((_, has_room)) = self.staged.as_ref().filter(|(staged, _)| staged == call) {
            return Ok(Ok(if *has_room { Reply::Done } else { Reply::NoRoom }));
        }
        let answer = self.ask(Order::Stage { call: call.into(), trial: trial()? }, SETTING_UP)?;
        if let Ok(reply @ (Reply::Done | Reply::NoRoom)) = &answer {
            self.staged = Some((*call, matches!(reply, Reply::Done)));
        }
        Ok(answer)
    }
}
