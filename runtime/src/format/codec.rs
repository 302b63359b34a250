//! The only place that knows bincode.

use bincode::config;
use serde::{Deserialize, Serialize};

use super::require;
use crate::error::{Error, Result};

/// The most bytes of a directory or a table. Without a limit, a forged length aborts the process.
const LIMIT_BYTES: usize = 64 << 20;

/// The bytes of a record.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    bincode::serde::encode_to_vec(value, config::standard()).map_err(Error::damaged)
}

/// A record of any size that this very program encoded, such as an order to one of the builder's workers.
pub fn decode_own<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    bincode::serde::borrow_decode_from_slice(bytes, config::standard())
        .map(|(value, _)| value)
        .map_err(Error::damaged)
}

/// A record that ends where the bytes do.
pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let (value, rest) = decode_start(bytes)?;
    require(rest.is_empty(), "bytes follow the end of a record").map(|()| value)
}

/// The record that the bytes start with, and those after it.
#[inline(never)]
pub(super) fn decode_start<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    let config = config::standard().with_limit::<LIMIT_BYTES>();
    let (value, used) = bincode::serde::borrow_decode_from_slice(bytes, config).map_err(Error::damaged)?;
    Ok((value, bytes.get(used..).unwrap_or_default()))
}
