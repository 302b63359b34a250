//! Keeps a run's files up to date, so that a kill or a hang loses nothing.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    thread::{self, JoinHandle},
};

use super::Format;
use crate::{commands::bench::Benchmark, support::files};

/// A thread for each file, so that neither the GPU nor the other files wait for a workbook. Dropping it ends them.
pub struct Drafts(Vec<(Sender<Arc<Benchmark>>, JoinHandle<()>)>);

impl Drafts {
    /// A pipe or a device cannot be rewritten, and gets no draft.
    pub fn new(outputs: &[(PathBuf, Format)]) -> Self {
        let start = |(path, format): (PathBuf, Format)| {
            let (sender, receiver) = mpsc::channel::<Arc<Benchmark>>();
            let write = move || {
                while let Ok(next) = receiver.recv() {
                    let latest = receiver.try_iter().last().unwrap_or(next);
                    // The final write reports what fails here.
                    let _ = latest.to_bytes(format).and_then(|bytes| files::write_atomic(&path, &bytes));
                }
            };
            (sender, thread::spawn(write))
        };
        Self(outputs.iter().filter(|(path, _)| !files::is_stream(path)).cloned().map(start).collect())
    }

    /// Has the files rewritten, unless nothing has been timed, and does not wait for that.
    pub fn update(&self, benchmark: Benchmark) {
        if benchmark.problems.is_empty() {
            return;
        }
        let benchmark = Arc::new(benchmark);
        self.0.iter().for_each(|(sender, _)| drop(sender.send(Arc::clone(&benchmark))));
    }
}

impl Drop for Drafts {
    fn drop(&mut self) {
        for (sender, thread) in self.0.drain(..) {
            drop(sender);
            let _ = thread.join();
        }
    }
}
