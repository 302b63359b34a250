//! Narrows a command to some dispatch tables.

use std::collections::BTreeSet;

use kernelpack::{DType, format::SignatureParts};

use crate::Error;

/// The default takes all. Letter case does not count.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The name of a GPU.
    pub gpu: Option<String>,
    /// A signature is taken if it has all the parts of one of these, such as `gemm/f16`.
    pub signatures: Vec<String>,
}

impl Filter {
    /// Whether the table of this signature and GPU is wanted.
    pub fn takes(&self, signature: &str, gpu: &str) -> bool {
        let has = |part: &str| {
            let name = part.trim().parse::<DType>().map_or(part.trim(), |dtype| dtype.name());
            SignatureParts::of(signature)
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name) || own.eq_ignore_ascii_case(part.trim()))
        };
        self.gpu.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(gpu))
            && (self.signatures.is_empty() || self.signatures.iter().any(|parts| parts.split('/').all(has)))
    }

    /// Says that none of these signatures and GPUs is wanted.
    pub(crate) fn refusal<'a>(tables: impl Iterator<Item = (&'a str, &'a str)>) -> Error {
        let (signatures, gpus): (BTreeSet<_>, BTreeSet<_>) = tables.unzip();
        let [signatures, gpus] = [signatures, gpus].map(|names| Vec::from_iter(names).join(", "));
        Error::input(match signatures.is_empty() {
            true => "there is no table".into(),
            false => format!("there is no such table; there are {signatures} for {gpus}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_may_be_a_types_alias_or_an_operation_that_is_named_like_one() {
        let filter = Filter { gpu: None, signatures: vec!["double".into()] };
        let signatures = ["gemm/f64/NT", "custom/double", "gemm/f16/NT"];
        assert_eq!(signatures.map(|signature| filter.takes(signature, "")), [true, true, false]);
    }
}
