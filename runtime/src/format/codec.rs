//! The only place that knows bincode.

use bincode::config;
use serde::{Serialize, de::DeserializeOwned};

use super::require;
use crate::error::{Error, Result};

/// The most bytes of a directory or a table. Without a limit, a forged length aborts the process.
const LIMIT_BYTES: usize = 64 << 20;

/// The bytes of a record.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    bincode::serde::encode_to_vec(value, config::standard()).map_err(Error::damaged)
}

/// A record of any size that this very program encoded, such as an order to one of the builder's workers.
pub fn decode_own<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    bincode::serde::decode_from_slice(bytes, config::standard())
        .map(|(value, _)| value)
        .map_err(Error::damaged)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let config = config::standard().with_limit::<LIMIT_BYTES>();
    let (value, used) = bincode::serde::decode_from_slice(bytes, config).map_err(Error::damaged)?;
    require(used == bytes.len(), "bytes follow the end of a record")?;
    Ok(value)
}
