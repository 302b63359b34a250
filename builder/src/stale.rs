//! Whether a pack is still what its profile would give, without building it again.

use std::collections::BTreeSet;

use kernelpack::{Gpu, Pack, Source, format::Configuration};
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Error, Result,
    device::Specimen,
    digest::Digest,
    merge,
    operation::Operation,
    profile::{Job, Profile, properties},
};

/// How a pack stands to its profile and to this builder.
#[derive(Clone, Debug, Serialize)]
pub struct Staleness {
    /// Why it is stale. Empty if it is not.
    pub causes: Vec<String>,
    /// Whether it has timings that only a GPU can give again.
    pub is_measured: bool,
}

/// Compares the profile with the one that the pack was built from, and each configuration with what its
/// parameters generate now. Whether a new sweep would choose alike is not asked, and neither is anything of
/// what was merged in from other profiles.
pub fn check(profile: &Profile, pack: &Pack) -> Result<Staleness> {
    let directory = pack.directory();
    let (mut seen, mut unique, mut is_measured) = (BTreeSet::new(), Vec::new(), false);
    for (index, entry) in directory.tables.iter().enumerate() {
        let gpu = directory.gpus[usize::from(entry.gpu)].properties;
        let table = pack.table(index).map_err(Error::input)?;
        is_measured |= table.source == Source::Measured;
        let job = profile.jobs.iter().find(|job| job.operation.signature() == entry.signature);
        let is_its_own = |job: &&Job| job.gpus.iter().any(|&own| properties(&profile.gpus[own]) == gpu);
        let Some(job) = job.filter(is_its_own) else { continue };
        for configuration in table.configurations {
            if seen.insert(Digest::of(&(&entry.signature, &configuration))) {
                unique.push((job.operation.as_ref(), configuration, gpu));
            }
        }
    }
    let changed = |(operation, configuration, gpu): &(_, Configuration, _)| {
        Ok((!is_current(pack, *operation, configuration, gpu)?).then(|| configuration.params.clone()))
    };
    let changed: Vec<_> =
        unique.par_iter().filter_map(|one| changed(one).transpose()).collect::<Result<_>>()?;

    let mut causes = Vec::new();
    let (digest, mut built_from) = (
        profile.digest().to_string(),
        directory.notes.get("profile").into_iter().flat_map(|note| merge::parts(note)),
    );
    if !built_from.any(|other| other == digest) {
        causes.push("it was built from another profile, or other shapes or GPU specifications".into());
    }
    if let Some(first) = changed.first() {
        let count = changed.len();
        causes.push(format!(
            "{count} of {} configurations now come out differently, such as `{first}`",
            unique.len()
        ));
    }
    Ok(Staleness { causes, is_measured })
}

fn is_current(
    pack: &Pack,
    operation: &dyn Operation,
    configuration: &Configuration,
    gpu: &Gpu,
) -> Result<bool> {
    let Ok(candidate) = operation.candidate(&configuration.params, gpu) else { return Ok(false) };
    let (packed, generated) =
        (Specimen::extract(pack, configuration)?, Specimen::generate(&candidate.recipe));
    Ok(by_content(packed) == by_content(generated))
}

/// A configuration with the PTX of each launch in place of a number.
fn by_content(Specimen { mut configuration, kernels, .. }: Specimen) -> (Configuration, Vec<Vec<u8>>) {
    let mut texts = Vec::new();
    configuration.renumber_kernels(|index| {
        texts.push(kernels[index as usize].ptx.clone());
        0
    });
    (configuration, texts)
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

/// Refuses to let tables with these sources take the place of a pack's measured ones, and gives the `advice`.
pub fn keep_measured(old: &Pack, new: &[(&str, Gpu, Source)], advice: &str) -> Result<()> {
    let is_measured = |table: &&(&str, Gpu, Source)| table.2 == Source::Measured;
    let measured: BTreeSet<_> =
        sources(old)?.iter().filter(is_measured).map(|table| (table.0, table.1)).collect();
    let (kept, others): (Vec<_>, Vec<_>) = new.iter().partition(is_measured);
    let downgraded = others.iter().find(|(signature, gpu, _)| measured.contains(&(*signature, *gpu)));
    match downgraded.or(others.first().filter(|_| kept.is_empty() && !measured.is_empty())) {
        None => Ok(()),
        Some((signature, _, source)) => Err(Error::failed(format!(
            "the existing pack has measured timings, and the new one would have {source} ones for {signature}; {advice}"
        ))),
    }
}
