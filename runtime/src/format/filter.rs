//! Selects some dispatch tables, and cuts a pack's contents down to those.

use std::collections::{BTreeMap, BTreeSet};

use super::{Contents, SignatureParts};
use crate::types::DType;

/// The key of the note that a trimmed pack has.
const TRIMMED: &str = "trimmed";

/// Some of a pack's tables. The default takes all, and letter case does not count.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct Filter {
    #[doc(hidden)]
    pub gpus: Vec<String>,
    #[doc(hidden)]
    pub signatures: Vec<String>,
}

impl Filter {
    /// Only the tables that were tuned for this GPU, or for another that is named so. `kernelpack inspect` lists them.
    pub fn gpu(mut self, name: impl Into<String>) -> Self {
        self.gpus.push(name.into());
        self
    }

    /// Only the tables whose signature has all these parts, such as `gemm/f16`, or all those of another such call.
    pub fn signature(mut self, parts: impl Into<String>) -> Self {
        self.signatures.push(parts.into());
        self
    }

    /// Whether the table of this signature and GPU is wanted.
    #[doc(hidden)]
    pub fn takes(&self, signature: &str, gpu: &str) -> bool {
        (self.gpus.is_empty() || self.gpus.iter().any(|wanted| wanted.eq_ignore_ascii_case(gpu)))
            && (self.signatures.is_empty() || self.signatures.iter().any(|parts| has_all(signature, parts)))
    }

    /// Says that what is wanted is not among these signatures and GPUs.
    #[doc(hidden)]
    pub fn refusal<'a>(tables: impl Iterator<Item = (&'a str, &'a str)>) -> String {
        let (signatures, gpus): (BTreeSet<_>, BTreeSet<_>) = tables.unzip();
        let [signatures, gpus] = [signatures, gpus].map(|names| Vec::from_iter(names).join(", "));
        match signatures.is_empty() {
            true => "there is no table".into(),
            false => format!("there is no such table; there are {signatures} for {gpus}"),
        }
    }

    /// Each GPU and each signature that it names, with a filter for the tables that are wanted for its sake.
    fn selectors(&self) -> impl Iterator<Item = (&String, Self)> {
        let gpus = self.gpus.iter().map(|name| (name, Self { gpus: vec![name.clone()], ..self.clone() }));
        let signatures = self.signatures.iter();
        gpus.chain(signatures.map(|parts| (parts, Self { signatures: vec![parts.clone()], ..self.clone() })))
    }
}

fn has_all(signature: &str, parts: &str) -> bool {
    parts.split('/').map(str::trim).all(|part| {
        let name = part.parse::<DType>().map_or(part, |dtype| dtype.name());
        SignatureParts::of(signature)
            .iter()
            .any(|own| [name, part].iter().any(|one| own.eq_ignore_ascii_case(one)))
    })
}

impl Contents {
    /// Keeps the tables that a filter takes, and what they need. It returns the old index of each kernel that stays.
    ///
    /// A name that selects nothing is surely misspelt, and the error then says so.
    pub fn retain(&mut self, filter: &Filter) -> Result<Vec<u32>, String> {
        let gpus = std::mem::take(&mut self.gpus);
        let name = |gpu: u16| gpus.get(usize::from(gpu)).map_or("", |gpu| &gpu.name);
        let named = || self.tables.iter().map(|(signature, gpu, _)| (signature.as_str(), name(*gpu)));
        let is_idle = |one: &Filter| !named().any(|(signature, gpu)| one.takes(signature, gpu));
        let idle =
            Vec::from_iter(filter.selectors().filter(|(_, one)| is_idle(one)).map(|(word, _)| word.as_str()));
        if !idle.is_empty() {
            return Err(format!("{}: {}", idle.join(", "), Filter::refusal(named())));
        }
        let before = self.tables.len();
        self.tables.retain(|(signature, gpu, _)| filter.takes(signature, name(*gpu)));
        if self.tables.len() < before {
            let words = Vec::from_iter(filter.selectors().map(|(word, _)| word.as_str()));
            self.notes.insert(TRIMMED.into(), format!("to {}", words.join(" ")));
        }

        let configurations = self.tables.iter().flat_map(|(.., table)| &table.configurations);
        let kernels = positions(configurations.flat_map(|one| one.launches()).map(|launch| launch.kernel));
        let used_gpus = positions(self.tables.iter().map(|(_, gpu, _)| u32::from(*gpu)));
        for (_, gpu, table) in &mut self.tables {
            *gpu = used_gpus.get(&u32::from(*gpu)).map_or(*gpu, |&position| position as u16);
            for configuration in &mut table.configurations {
                configuration.renumber_kernels(|old| kernels.get(&old).copied().unwrap_or(old));
            }
        }
        self.gpus = only(gpus, &used_gpus);
        self.kernels = only(std::mem::take(&mut self.kernels), &kernels);
        let tables = &self.tables;
        self.operations
            .retain(|(one, _)| tables.iter().any(|(signature, ..)| signature == one.signature.as_str()));
        Ok(kernels.into_keys().collect())
    }
}

/// For each index that is used, its position among those.
fn positions(used: impl Iterator<Item = u32>) -> BTreeMap<u32, u32> {
    BTreeSet::from_iter(used).into_iter().zip(0..).collect()
}

fn only<T>(all: Vec<T>, used: &BTreeMap<u32, u32>) -> Vec<T> {
    all.into_iter().zip(0..).filter(|(_, index)| used.contains_key(index)).map(|(one, _)| one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_may_be_a_types_alias_or_an_operation_that_is_named_like_one() {
        let filter = Filter::default().signature("double");
        let signatures = ["gemm/f64/NT", "custom/double", "gemm/f16/NT"];
        assert_eq!(signatures.map(|signature| filter.takes(signature, "")), [true, true, false]);
    }
}
