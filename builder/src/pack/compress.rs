//! From contents to a pack.

use kernelpack::{Pack, format::Contents};
use rayon::prelude::*;

use crate::{Context, Result};

/// The highest level whose window needs no more than 8 MiB to expand.
const ZSTD_LEVEL: i32 = 19;

/// The pack with these contents, as small as it gets.
pub(crate) fn compress(contents: &Contents) -> Result<Pack> {
    let compress = |sections: &[Vec<u8>]| {
        sections.par_iter().with_max_len(1).map(|section| zstd::bulk::compress(section, ZSTD_LEVEL)).collect()
    };
    contents.to_bytes(compress).and_then(Pack::from_bytes).or_failed("cannot make the pack")
}
