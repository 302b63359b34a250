//! The worker's side: taking orders on standard input, and replying on standard output.

use std::{
    io,
    sync::mpsc::{self, Receiver},
    thread,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{Reply, protocol::read_order};
use crate::{
    Context, Error, Result,
    device::{Attached, Session},
};

unsafe extern "C" {
    /// Unlike `exit`, it runs none of the driver's handlers, which would wait for a kernel that hangs.
    safe fn _exit(status: i32) -> !;
}

/// A worker with its GPU open.
pub(crate) struct Server<Order> {
    pub attached: Attached,
    pub session: Session,
    orders: Receiver<Order>,
}

impl<Order: DeserializeOwned + Send + 'static> Server<Order> {
    /// `None` if the GPU cannot be opened. The parent has then been told why.
    pub fn start(ordinal: usize) -> Result<Option<Self>> {
        let (forward, orders) = mpsc::channel();
        // The input closes when the parent ends, however that is. This thread notices even while a kernel hangs.
        thread::spawn(move || {
            while read_order(&mut io::stdin().lock()).is_ok_and(|order| forward.send(order).is_ok()) {}
            _exit(0)
        });
        let open = || {
            let attached =
                Attached::all()?.into_iter().nth(ordinal).ok_or_else(|| Error::failed("the GPU is gone"))?;
            Ok::<_, Error>(Self { session: attached.session()?, attached, orders })
        };
        match open() {
            Ok(server) => say::<()>(Reply::Done).map(|()| Some(server)),
            Err(error) => {
                say::<()>(Reply::Failed { cause: error.to_string(), is_fatal: true }).map(|()| None)
            }
        }
    }

    /// Replies to each order, until the input is closed.
    pub fn serve<T: Serialize + DeserializeOwned>(
        &self,
        mut obey: impl FnMut(Order) -> Result<Reply<T>>,
    ) -> Result<()> {
        let failure = |error: Error| {
            let (cause, is_fatal) = (error.to_string(), self.session.synchronize().is_err());
            // Another process may take memory at any time, and that is no fault of a kernel's.
            if !is_fatal && cause.contains("out of memory") {
                Reply::NoRoom
            } else {
                Reply::Failed { cause, is_fatal }
            }
        };
        self.orders.iter().try_for_each(|order| say(obey(order).unwrap_or_else(failure)))
    }
}

fn say<T: Serialize + DeserializeOwned>(reply: Reply<T>) -> Result<()> {
    reply.write(&mut io::stdout().lock()).or_failed("the parent has ended")
}
