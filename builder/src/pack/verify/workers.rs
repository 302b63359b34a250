//! Verification on a GPU, in worker processes: a fault or a hang costs one worker and blames one configuration.

use std::{
    panic,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use kernelpack::Pack;
use serde::{Deserialize, Serialize};

use super::{Method, Options, Passed, Task};
use crate::{
    Error, Result,
    device::{
        Attached, Device,
        worker::{Reply, SETTING_UP, Server, Worker},
    },
};

/// Nearly all of the time goes to the host, for references and for compiling PTX. Each has a context's memory.
const MOST_WORKERS: usize = 8;

#[derive(Serialize, Deserialize)]
enum Order {
    /// Opens a pack to verify.
    Open { pack: Vec<u8> },
    /// Verifies one of its configurations.
    Verify { task: Box<Task>, method: Method },
}

/// The hidden command `verifying-worker`.
pub fn serve(ordinal: usize) -> Result<()> {
    let Some(server) = Server::start(ordinal)? else { return Ok(()) };
    let (device, mut opened) =
        (Device::Attached(server.attached.clone()), Err(Error::failed("no pack is open")));
    server.serve(|order| match order {
        Order::Open { pack } => {
            opened = Ok(Pack::from_bytes(pack).map_err(Error::failed)?);
            Ok(Reply::Done)
        }
        Order::Verify { task, method } => {
            task.run(opened.as_ref().map_err(Error::clone)?, &device, method).map(Reply::Found)
        }
    })
}

/// Takes the tasks in their order while there is time, and tells `record` of each as it ends.
pub(super) fn run(
    pack: &Pack,
    attached: &Attached,
    tasks: &[&Task],
    options: &Options,
    is_in_time: impl Fn() -> bool + Sync,
    record: impl Fn(&Task, Result<Passed>) + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut idle = None;
        // The first task runs however long a worker takes to start.
        let is_due = |index: usize| index < tasks.len() && (index == 0 || is_in_time());
        while is_due(next.load(Relaxed)) {
            let mut worker = idle.take().map_or_else(|| start(pack, attached), Ok)?;
            let Some(&task) =
                Some(next.fetch_add(1, Relaxed)).filter(|&index| is_due(index)).map(|index| &tasks[index])
            else {
                break;
            };
            let reply = worker
                .ask(Order::Verify { task: task.clone().into(), method: options.method }, options.timeout);
            let is_lost = matches!(reply, Err(_) | Ok(Reply::Failed { is_fatal: true, .. }));
            record(task, reply.map_err(Error::failed).and_then(outcome));
            idle = (!is_lost).then_some(worker);
        }
        Ok(())
    };
    let workers = rayon::current_num_threads().min(MOST_WORKERS).min(tasks.len());
    let outcomes: Vec<Result<()>> = thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .map(|one| one.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    });
    // A GPU in exclusive mode takes only one of them, and that one does all the work.
    outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()))
}

fn start(pack: &Pack, attached: &Attached) -> Result<Worker<Order, Passed>> {
    let mut worker = Worker::start("verifying-worker", attached.ordinal())?;
    match worker.ask(Order::Open { pack: pack.as_bytes().to_vec() }, SETTING_UP).map_err(Error::failed)? {
        Reply::Failed { cause, .. } => Err(Error::failed(cause)),
        _ => Ok(worker),
    }
}

fn outcome(reply: Reply<Passed>) -> Result<Passed> {
    match reply {
        Reply::Found(passed) => Ok(passed),
        Reply::Failed { cause, .. } => Err(Error::failed(cause)),
        Reply::NoRoom | Reply::Done => Err(Error::failed("the GPU has too little free memory")),
    }
}
