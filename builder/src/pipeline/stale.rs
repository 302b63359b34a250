//! Whether a pack is still what its profile would give, without building it again.

use std::collections::BTreeSet;

use kernelpack::{Gpu, Pack, Source, format::Configuration};
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Error, Result,
    input::gpu::properties,
    pack::{current_candidate, merge},
    pipeline::profile::{Job, Profile},
    support::Digest,
};

/// The key of the note that a pack has when its timings may lack some of its profile's shapes.
pub(crate) const UNSWEPT: &str = "unswept";

/// How a pack stands to its profile and to this builder.
#[derive(Clone, Debug, Serialize)]
pub struct Staleness {
    /// Whether it is stale.
    pub stale: bool,
    /// Why, if it is.
    pub causes: Vec<String>,
    /// Whether it has timings that only a GPU can give again.
    pub is_measured: bool,
}

/// Compares the profile with the one that the pack was built from, and each configuration with what its
/// parameters generate now. Whether a new sweep would choose alike is not asked, and neither is anything of
/// what was merged in from other profiles.
pub fn check(profile: &Profile, pack: &Pack) -> Result<Staleness> {
    profile.jobs.iter().try_for_each(|job| job.operation.require_tools())?;
    let mut causes = Vec::new();
    if names(pack, "profile", profile) {
        causes.extend(changed_configurations(profile, pack)?);
    } else {
        causes.push("it was built from another profile, or other shapes or GPU specifications".into());
    }
    if names(pack, UNSWEPT, profile) {
        causes.push("its logs or kept tables are from before the profile's last change; sweep again".into());
    }
    let is_measured = sources(pack)?.iter().any(|table| table.2 == Source::Measured);
    Ok(Staleness { stale: !causes.is_empty(), causes, is_measured })
}

/// Whether the pack was built from this very profile, with timings for all of its shapes.
pub(crate) fn is_swept_for(pack: &Pack, profile: &Profile) -> bool {
    names(pack, "profile", profile) && !names(pack, UNSWEPT, profile)
}

fn names(pack: &Pack, key: &str, profile: &Profile) -> bool {
    let digest = profile.digest().to_string();
    pack.directory().notes.get(key).is_some_and(|note| merge::parts(note).any(|part| part == digest))
}

fn changed_configurations(profile: &Profile, pack: &Pack) -> Result<Option<String>> {
    let (directory, mut seen, mut unique) = (pack.directory(), BTreeSet::new(), Vec::new());
    for (index, entry) in directory.tables.iter().enumerate() {
        let gpu = directory.gpus[usize::from(entry.gpu)].properties;
        let is_its_own = |job: &&Job| {
            job.operation.signature() == entry.signature
                && job.gpus.iter().any(|&own| properties(&profile.gpus[own]) == gpu)
        };
        let Some(job) = profile.jobs.iter().find(is_its_own) else { continue };
        for configuration in pack.table(index).map_err(Error::input)?.configurations {
            if seen.insert(Digest::of(&(&entry.signature, configuration.unverified()))) {
                unique.push((job.operation.as_ref(), configuration, gpu));
            }
        }
    }
    let changed = |(operation, configuration, gpu): &(_, Configuration, _)| {
        Ok(current_candidate(pack, *operation, configuration, gpu)?
            .is_none()
            .then(|| configuration.params.clone()))
    };
    let changed: Vec<_> =
        unique.par_iter().filter_map(|one| changed(one).transpose()).collect::<Result<_>>()?;
    let (count, all) = (changed.len(), unique.len());
    Ok(changed
        .first()
        .map(|first| format!("{count} of {all} configurations now come out differently, such as `{first}`")))
}

/// The signature, the GPU and the source of each table.
pub fn sources(pack: &Pack) -> Result<Vec<(&str, Gpu, Source)>> {
    let directory = pack.directory();
    let tables = directory.tables.iter().enumerate().map(|(index, entry)| {
        let gpu = directory.gpus[usize::from(entry.gpu)].properties;
        Ok((entry.signature.as_str(), gpu, pack.table(index).map_err(Error::input)?.source))
    });
    tables.collect()
}

/// Refuses to lose a pack's measured table to a pack with these tables, and then gives the `advice`.
pub fn keep_measured(old: &Pack, new: &[(&str, Gpu, Source)], advice: &str) -> Result<()> {
    let is_lost = |table: &(&str, Gpu, Source)| table.2 == Source::Measured && !new.contains(table);
    let Some((signature, gpu, _)) = sources(old)?.into_iter().find(is_lost) else { return Ok(()) };
    let name =
        old.directory().gpus.iter().find(|tuned| tuned.properties == gpu).map_or("", |tuned| &tuned.name);
    let successor = new.iter().find(|table| (table.0, table.1) == (signature, gpu));
    let successor = successor.map_or("none".into(), |table| format!("a {} one", table.2));
    Err(Error::failed(format!(
        "the existing pack has a measured table of {signature} on {name}, and the new one would have {successor}; {advice}"
    )))
}
