//! The one registry, and a folder for each operation. `tensor` has what the operations on images share.

mod activation;
mod attention;
mod conv;
pub(crate) mod custom;
pub mod gemm;
mod pool;
mod rows;
mod subcommand;
mod tensor;
mod transform;

use std::{
    fmt::Debug,
    sync::{PoisonError, RwLock},
};

use kernelpack::{Pack, Problem};

pub use self::subcommand::Described;
use crate::{
    Error, Result,
    device::{Device, LaunchBundle},
    operation::{self, BuiltIn, Catalogue, Check, Checked, Kind, Operation},
};

static KINDS: &[&dyn Kind] = &[
    &gemm::KIND,
    &gemm::GATED_KIND,
    &gemm::SCALED_KIND,
    &gemm::GROUPED_KIND,
    &gemm::QUANTIZED_KIND,
    &conv::KIND,
    &conv::TRANSPOSED_KIND,
    &pool::KIND,
    &transform::KIND,
    &attention::KIND,
    &rows::NORM_KIND,
    &rows::SOFTMAX_KIND,
    &rows::ARG_MAX_KIND,
    &rows::GATE_KIND,
    &rows::EMBEDDING_KIND,
    &rows::ROPE_KIND,
    &rows::QUANTIZE_KIND,
    &custom::CustomKind,
];
static ADDED: RwLock<Vec<&dyn Kind>> = RwLock::new(Vec::new());

/// Adds a kind of operation from another crate, for the rest of this process.
pub fn register(kind: &'static dyn Kind) {
    ADDED.write().unwrap_or_else(PoisonError::into_inner).push(kind);
}

pub(crate) fn kinds() -> Vec<&'static dyn Kind> {
    [KINDS, &ADDED.read().unwrap_or_else(PoisonError::into_inner)].concat()
}

/// The kinds whose operations are known without a profile or a pack.
pub(crate) fn catalogues() -> Vec<&'static Catalogue> {
    kinds().into_iter().filter_map(|kind| kind.catalogue()).collect()
}

/// The operation with a signature, if that is known without a pack.
pub fn built_in(signature: &str) -> Option<Box<dyn BuiltIn>> {
    kinds().into_iter().find_map(|kind| kind.catalogue()?.find(signature))
}

/// The operation that a table of a pack is for.
pub(crate) fn for_table(pack: &Pack, signature: &str) -> Result<Box<dyn Operation>> {
    let found = kinds().into_iter().find_map(|kind| kind.operation(signature, pack).transpose());
    found.unwrap_or_else(|| Err(unknown(signature)))
}

fn unknown(signature: &str) -> Error {
    Error::input(format!("this kernelpack does not know {signature}; update it"))
}

impl<P: Problem + Debug> Check<P> {
    /// As [`Check::run_as`], for the device as it is and the operation that the problem is of.
    pub fn run(&self, bundle: &LaunchBundle, device: &Device) -> Result<Checked> {
        let signature = operation::lower(&self.problem)?.signature;
        let operation = built_in(signature).ok_or_else(|| unknown(signature))?;
        self.run_as(&*operation, bundle, device, device.gpu().multiprocessors)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use kernelpack::DType;
    use kernelpack_profiles::GpuSpec;
    use rayon::prelude::*;

    use super::*;
    use crate::{input::gpu::properties, operation::Candidate};

    /// A search on a GPU refuses a space in which two are the same.
    #[test]
    fn no_two_candidates_of_a_space_have_the_same_parameters() {
        let gpu = properties(GpuSpec::named("h100").unwrap());
        let catalogues = KINDS.iter().filter_map(|kind| kind.catalogue());
        for operation in catalogues.flat_map(|catalogue| (catalogue.operations)(DType::F16)) {
            let place = |one: Candidate| (one.parameters, one.recipe.configuration.params);
            let family = |kernel| operation.family(kernel, &gpu).into_iter().map(place);
            let places: Vec<_> = operation.space(&gpu).par_iter().flat_map_iter(family).collect();
            let mut seen = HashMap::new();
            for (parameters, params) in &places {
                assert_eq!(seen.insert(parameters, params), None, "{params}");
            }
        }
    }
}
