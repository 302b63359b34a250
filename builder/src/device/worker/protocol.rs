//! What a worker and its parent say to each other: one reply to each order.

use std::io::{self, BufRead, Read, Write};

use kernelpack::format;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Starts a reply. The worker's output is also where kernels print, and tools such as `compute-sanitizer`.
const TAG: &[u8] = b"\x01kernelpack reply ";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply<T> {
    /// Also sent unasked, once the GPU is open.
    Done,
    /// The GPU has too little memory.
    NoRoom,
    Found(T),
    /// After a fatal failure the context is ruined, and the worker must be replaced.
    Failed {
        cause: String,
        is_fatal: bool,
    },
}

pub(super) fn write_order(order: &impl Serialize, to: &mut impl Write) -> io::Result<()> {
    let bytes = format::encode(order).map_err(io::Error::other)?;
    to.write_all(&(bytes.len() as u64).to_le_bytes()).and_then(|()| to.write_all(&bytes))
}

pub(super) fn read_order<Order: DeserializeOwned>(from: &mut impl Read) -> io::Result<Order> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    from.read_exact(&mut length)?;
    from.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    format::decode_own(&bytes).map_err(io::Error::other)
}

impl<T: Serialize + DeserializeOwned> Reply<T> {
    pub(super) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(&[TAG, &serde_json::to_vec(self)?, b"\n"].concat()).and_then(|()| to.flush())
    }

    /// Passes over whatever else was printed.
    pub(super) fn read(from: &mut impl BufRead) -> io::Result<Self> {
        for line in from.split(b'\n') {
            let line = line?;
            if let Some(start) = line.windows(TAG.len()).position(|window| window == TAG) {
                return Ok(serde_json::from_slice(&line[start + TAG.len()..])?);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
