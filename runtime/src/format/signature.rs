//! The one parser of signatures.

use std::{fmt, str::FromStr};

use crate::types::DType;

/// The parts of a signature such as `gemm/f16/NT`. One that is missing is empty.
///
/// A user's operation has `custom`, its name and its compiled-in sizes in the same three places, as in
/// `custom/filter/radius=2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignatureParts<'a> {
    /// Such as `gemm` or `max-pool`.
    pub operation: &'a str,
    /// Such as `f16`.
    pub dtype: &'a str,
    /// Such as `NT` or `nhwc`.
    pub layout: &'a str,
}

impl<'a> SignatureParts<'a> {
    /// The first part of every user's signature, which keeps those apart from the built-in ones.
    pub const CUSTOM: &'static str = "custom";

    /// Takes any text.
    pub fn of(signature: &'a str) -> Self {
        let (operation, rest) = signature.split_once('/').unwrap_or((signature, ""));
        let (dtype, layout) = rest.split_once('/').unwrap_or((rest, ""));
        Self { operation, dtype, layout }
    }

    /// The parts that are there, in order.
    pub fn iter(self) -> impl Iterator<Item = &'a str> + Clone {
        [self.operation, self.dtype, self.layout].into_iter().filter(|part| !part.is_empty())
    }

    /// The type, if the second part is one. A user's operation may be named like a type, and has none.
    pub fn parse_dtype(self) -> Option<DType> {
        let named = DType::ALL.iter().find(|dtype| dtype.name() == self.dtype);
        named.copied().filter(|_| self.operation != Self::CUSTOM)
    }

    /// The layout, if the third part is one of this kind.
    pub fn parse_layout<L: FromStr>(self) -> Option<L> {
        self.layout.parse().ok()
    }
}

impl fmt::Display for SignatureParts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.iter()).join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Layout, TensorLayout};

    #[test]
    fn a_signature_has_up_to_three_parts() {
        let gemm = SignatureParts::of("gemm/tf32/NT");
        assert_eq!((gemm.operation, gemm.parse_dtype()), ("gemm", Some(DType::Tf32)));
        assert_eq!((gemm.parse_layout(), gemm.parse_layout::<TensorLayout>()), (Some(Layout::NT), None));
        assert_eq!(SignatureParts::of("custom/tf32/n=2").parse_dtype(), None);
        for text in ["", "gemm", "custom/axpy", "custom/filter/a=1,b=2", "a/b/c/d"] {
            assert_eq!(SignatureParts::of(text).to_string(), text);
        }
    }
}
