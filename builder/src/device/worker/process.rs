//! The parent's side of a worker: starting it, waiting for it, and ending it.

use std::{
    env, fmt,
    io::BufReader,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};

use super::{Reply, protocol::write_order};
use crate::{Context, Error, Result};

/// A driver that is not in persistence mode takes seconds for each GPU of the machine.
const START: Duration = Duration::from_secs(120);
/// For loading and staging. The driver may have to compile PTX, or to fill the whole of a GPU's memory.
pub(crate) const SETTING_UP: Duration = Duration::from_secs(300);
/// How long the driver gets to take a dead process's kernel off the GPU.
const END: Duration = Duration::from_secs(30);
/// How long an idle worker gets to end by itself.
const DISMISSAL: Duration = Duration::from_secs(2);

/// Why there was no reply.
#[derive(Debug)]
pub(crate) enum Loss {
    Hung(Duration),
    Crashed(Option<ExitStatus>),
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hung(waited) => write!(f, "it hung for {:.1} s", waited.as_secs_f64()),
            Self::Crashed(Some(status)) => write!(f, "the worker crashed ({status})"),
            Self::Crashed(None) => f.write_str("the worker crashed"),
        }
    }
}

/// A child with one GPU open. Dropping it ends the child.
pub(crate) struct Worker<Order, T> {
    child: Child,
    orders: Sender<Order>,
    replies: Receiver<Reply<T>>,
    is_idle: bool,
}

impl<Order: Serialize + Send + 'static, T: Serialize + DeserializeOwned + Send + 'static> Worker<Order, T> {
    /// `service` is the hidden command that serves such orders.
    pub fn start(service: &str, ordinal: usize) -> Result<Self> {
        let place = format!("cannot start a worker on GPU {ordinal}");
        let mut command = Command::new(env::current_exe().or_failed(&place)?);
        command.args([service, &ordinal.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().or_failed(&place)?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        let ((orders, ordered), (answer, replies)) = (mpsc::channel::<Order>(), mpsc::channel());
        // A pipe has no timeout, so a thread does the waiting. It ends with the child, or with `orders`.
        thread::spawn(move || {
            let mut output = BufReader::new(output);
            while Reply::read(&mut output).is_ok_and(|reply| answer.send(reply).is_ok())
                && ordered.recv().is_ok_and(|order| write_order(&order, &mut input).is_ok())
            {}
        });
        let mut worker = Self { child, orders, replies, is_idle: false };
        match worker.reply(START).or_failed(&place)? {
            Reply::Failed { cause, .. } => Err(Error::failed(cause).at(place)),
            _ => Ok(worker),
        }
    }

    /// After a loss, the worker is of no more use.
    pub fn ask(&mut self, order: Order, patience: Duration) -> Result<Reply<T>, Loss> {
        // If the thread has ended, the wait says why.
        let _ = self.orders.send(order);
        self.reply(patience)
    }

    fn reply(&mut self, patience: Duration) -> Result<Reply<T>, Loss> {
        let reply = self.replies.recv_timeout(patience);
        self.is_idle = reply.is_ok();
        reply.map_err(|error| match error {
            RecvTimeoutError::Timeout => Loss::Hung(patience),
            RecvTimeoutError::Disconnected => Loss::Crashed(self.end()),
        })
    }
}

impl<Order, T> Worker<Order, T> {
    /// A process that is stuck in the driver may never end, so the wait has a limit.
    fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.child.kill();
        self.wait(END)
    }

    fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        let started = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if started.elapsed() < limit => {
                    thread::sleep(started.elapsed() / 4 + Duration::from_millis(1))
                }
                status => return status.ok().flatten(),
            }
        }
    }
}

impl<Order, T> Drop for Worker<Order, T> {
    /// One that is idle ends by itself when its input closes. A sanitizer takes a kill for a failure.
    fn drop(&mut self) {
        self.orders = mpsc::channel().0;
        if self.is_idle {
            self.wait(DISMISSAL);
        }
        self.end();
    }
}
