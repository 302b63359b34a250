//! The only place that knows bincode.

use bincode::config;
use serde::{Serialize, de::DeserializeOwned};

use super::require;
use crate::{Error, Result};

/// The most bytes of a directory or a table. Without a limit, a forged length aborts the process.
const LIMIT_BYTES: usize = 64 << 20;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    bincode::serde::encode_to_vec(value, config::standard()).map_err(Error::damaged)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let config = config::standard().with_limit::<LIMIT_BYTES>();
    let (value, used) = bincode::serde::decode_from_slice(bytes, config).map_err(Error::damaged)?;
    require(used == bytes.len(), "bytes follow the end of a record")?;
    Ok(value)
}
