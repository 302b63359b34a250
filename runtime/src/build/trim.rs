//! Cuts a pack down, quickly enough for a build script.
//!
//! Those are compiled without optimisation, and compressing kernels as well as the builder does would take them
//! minutes. So kernels stay in the frames that they had, and a frame that loses nothing is copied.

use std::{collections::BTreeMap, io, path::Path};

use crate::{
    error::{Error, Result},
    format::{Filter, Span, Target},
    pack::Pack,
};

/// For the tables, and the frames that have changed.
const ZSTD_LEVEL: i32 = 9;

pub(super) fn trimmed(pack: &Pack, path: &Path, filter: &Filter) -> Result<Pack> {
    let mut contents = pack.contents()?;
    let refused = |cause| Error::Io { path: path.to_owned(), source: io::Error::other(cause) };
    let old_indices = contents.retain(filter).map_err(refused)?;

    let directory = pack.directory();
    let old_section = |kernel: usize, cubin: Option<Target>| {
        let kernel = directory.kernels.get(*old_indices.get(kernel)? as usize)?;
        let span =
            kernel.cubins.iter().find(|(target, _)| Some(*target) == cubin).map_or(kernel.ptx, |one| one.1);
        Some(span.section)
    };
    let stored = contents.to_stored_in_groups(old_section)?;

    let mut frames = BTreeMap::new();
    for (section, index) in directory.sections.iter().zip(0..) {
        let whole = Span { section: index, start: 0, bytes: section.expanded_bytes };
        frames.insert(pack.image(whole)?, pack.stored(index)?);
    }
    let compress = |section: &Vec<u8>| match frames.get(section.as_slice()) {
        Some(frame) => Ok(frame.to_vec()),
        None => zstd::bulk::compress(section, ZSTD_LEVEL),
    };
    Pack::from_bytes(stored.to_bytes(|sections| sections.iter().map(compress).collect())?)
}
