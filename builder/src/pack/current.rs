//! Whether a configuration in a pack is still what this builder makes.

use kernelpack::{Gpu, Pack, format::Configuration};

use crate::{
    Result,
    device::LaunchBundle,
    operation::{Candidate, Operation},
};

/// What the parameters of a pack's configuration generate now, if that is still the same.
pub(crate) fn current_candidate(
    pack: &Pack,
    operation: &dyn Operation,
    configuration: &Configuration,
    gpu: &Gpu,
) -> Result<Option<Candidate>> {
    let Some(candidate) = operation.regenerate(&configuration.params, gpu)? else { return Ok(None) };
    let (packed, generated) =
        (LaunchBundle::extract(pack, configuration)?, LaunchBundle::generate(&candidate.recipe));
    Ok((by_content(packed) == by_content(generated)).then_some(candidate))
}

/// A configuration with the PTX of each launch in place of a number, wherever it was verified.
fn by_content(
    LaunchBundle { mut configuration, kernels, .. }: LaunchBundle,
) -> (Configuration, Vec<Vec<u8>>) {
    let mut texts = Vec::new();
    configuration.renumber_kernels(|index| {
        texts.push(kernels[index as usize].ptx.clone());
        0
    });
    (configuration.unverified(), texts)
}
