//! Whether a configuration in a pack is still what this builder makes.

use kernelpack::{Gpu, Pack, format::Configuration};

use crate::{Result, device::LaunchBundle, operation::Operation};

/// Whether a pack's configuration is what its parameters generate now.
pub(crate) fn is_current(
    pack: &Pack,
    operation: &dyn Operation,
    configuration: &Configuration,
    gpu: &Gpu,
) -> Result<bool> {
    let Some(candidate) = operation.regenerate(&configuration.params, gpu)? else { return Ok(false) };
    let (packed, generated) =
        (LaunchBundle::extract(pack, configuration)?, LaunchBundle::generate(&candidate.recipe));
    Ok(by_content(packed) == by_content(generated))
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
