//! Keeps some tables of a pack, with their kernels.

use kernelpack::{Pack, format::Filter};

use crate::{Error, Result};

/// Each table stays as it was fitted and verified.
pub fn trim(pack: &Pack, filter: &Filter) -> Result<Pack> {
    let mut contents = pack.contents().map_err(Error::input)?;
    contents.retain(filter).map_err(Error::input)?;
    super::compress(&contents)
}
