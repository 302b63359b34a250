//! Whether a pack is still what its profile would give, without building it again.

use std::collections::BTreeSet;

use kernelpack::{Gpu, Pack, Source, format::Configuration};
use rayon::prelude::*;
use serde::Serialize;

use crate::{Error, Result, device::Specimen, digest::Digest, operation::Operation, profile::Profile};

/// How a pack stands to its profile and to this builder.
#[derive(Clone, Debug, Serialize)]
pub struct Staleness {
    /// Why it is stale. Empty if it is not.
    pub causes: Vec<String>,
    /// Whether it has timings that only a GPU can give again.
    pub is_measured: bool,
}

/// Compares the profile with the one that the pack was built from, and each configuration with what its
/// parameters generate now. Whether a new sweep would choose alike is not asked.
pub fn check(profile: &Profile, pack: &Pack) -> Result<Staleness> {
    let directory = pack.directory();
    let (mut seen, mut unique) = (BTreeSet::new(), Vec::new());
    for (index, entry) in directory.tables.iter().enumerate() {
        let job = profile.jobs.iter().find(|job| job.operation.signature() == entry.signature);
        let gpu = directory.gpus[usize::from(entry.gpu)].properties;
        for configuration in pack.table(index).map_err(Error::input)?.configurations {
            if let Some(job) = job.filter(|_| seen.insert(Digest::of(&(&entry.signature, &configuration)))) {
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
    if directory.notes.get("profile") != Some(&profile.digest().to_string()) {
        causes.push("it was built from another profile, or other shapes or GPU specifications".into());
    }
    if let Some(first) = changed.first() {
        let count = changed.len();
        causes.push(format!(
            "{count} of {} configurations now come out differently, such as `{first}`",
            unique.len()
        ));
    }
    Ok(Staleness { causes, is_measured: !measured_tables(pack)?.is_empty() })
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

/// The signature and the GPU of each table with measured timings.
pub(crate) fn measured_tables(pack: &Pack) -> Result<BTreeSet<(&str, Gpu)>> {
    let (directory, mut measured) = (pack.directory(), BTreeSet::new());
    for (index, entry) in directory.tables.iter().enumerate() {
        if pack.table(index).map_err(Error::input)?.source == Source::Measured {
            measured.insert((entry.signature.as_str(), directory.gpus[usize::from(entry.gpu)].properties));
        }
    }
    Ok(measured)
}

/// Refuses to let tables with these sources take the place of a pack's measured ones.
pub(crate) fn keep_measured<'a>(old: &Pack, new: impl Iterator<Item = (&'a str, Gpu, Source)>) -> Result<()> {
    let measured = measured_tables(old)?;
    let (kept, others): (Vec<_>, Vec<_>) = new.partition(|table| table.2 == Source::Measured);
    let downgraded = others.iter().find(|(signature, gpu, _)| measured.contains(&(*signature, *gpu)));
    match downgraded.or(others.first().filter(|_| kept.is_empty() && !measured.is_empty())) {
        None => Ok(()),
        Some((signature, _, source)) => Err(Error::failed(format!(
            "the existing pack has measured timings, and the new one would have {source} ones for {signature}; \
             give the logs with --log, build on that GPU, or allow it with --force"
        ))),
    }
}
