//! The revision of its operation that a problem needs.
//!
//! Kernels take an activation or an output type as a number, so those in an earlier pack would take a new one for
//! another, and might write past a buffer. What revision 1 has is frozen here. Anything else is served by no table
//! until the operation lists it among its [`Additions`], and a test fails until then.

use crate::types::{Activation, Algorithm, DType};

/// What a problem needs if it asks for something that its operation does not list.
const UNSTATED: u16 = u16::MAX;

/// What an operation gained after revision 1, each with the revision that brought it.
pub(super) struct Additions {
    pub activations: &'static [(Activation, u16)],
    /// The type of the input, and that of the output.
    pub types: &'static [([DType; 2], u16)],
    pub algorithms: &'static [(Algorithm, u16)],
}

/// The activations that came later, in an operation that gained the piecewise ones with this revision.
pub(super) const fn later_activations(piecewise: u16) -> [(Activation, u16); 5] {
    use Activation::*;
    [(GeluErf, 2), (Relu6, piecewise), (Clamp, piecewise), (LeakyRelu, piecewise), (HardSwish, piecewise)]
}

impl Additions {
    pub const NONE: Self = Self { activations: &[], types: &[], algorithms: &[] };

    /// For a product with an epilogue.
    #[inline(always)]
    pub fn product(&self, input: DType, output: DType, activation: Activation) -> u16 {
        use DType::*;
        let are_first = matches!(
            (input, output),
            (F16, F16 | F32)
                | (Bf16, Bf16 | F32)
                | (F32 | Tf32, F32)
                | (F64, F64)
                | (S8, S32 | S8)
                | (E4m3 | E5m2, Bf16 | F16 | F32)
        );
        since([input, output], are_first, self.types).max(self.activation(activation))
    }

    /// For an epilogue whose types came with its tables.
    #[inline(always)]
    pub fn activation(&self, activation: Activation) -> u16 {
        since(activation, activation <= Activation::Gelu, self.activations)
    }

    /// For a change of type.
    pub fn conversion(&self, input: DType, output: DType) -> u16 {
        let is_first =
            |dtype| matches!(dtype, DType::F16 | DType::Bf16 | DType::F32 | DType::F64 | DType::S8);
        since([input, output], is_first(input) && is_first(output), self.types)
    }

    /// For a choice among algorithms, of which any one will do. `permitted` has a bit for each.
    pub fn any_algorithm(&self, permitted: u64) -> u16 {
        let all = Algorithm::ALL.iter().filter(|&&algorithm| permitted >> algorithm as u32 & 1 == 1);
        all.map(|&algorithm| since(algorithm, algorithm <= Algorithm::Gemm, self.algorithms))
            .min()
            .unwrap_or(1)
    }
}

#[inline(always)]
fn since<T: PartialEq>(wanted: T, is_in_first: bool, additions: &[(T, u16)]) -> u16 {
    if is_in_first {
        return 1;
    }
    additions.iter().find(|(added, _)| *added == wanted).map_or(UNSTATED, |&(_, revision)| revision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_operation_does_not_list_needs_a_revision_that_no_table_has() {
        let later = Additions { types: &[([DType::F16, DType::F64], 3)], ..Additions::NONE };
        let needs = |additions: &Additions, output| additions.product(DType::F16, output, Activation::Gelu);
        assert_eq!([DType::F32, DType::F64, DType::S8].map(|output| needs(&later, output)), [1, 3, UNSTATED]);
        assert_eq!(needs(&Additions::NONE, DType::F64), UNSTATED);
        assert_eq!(
            [DType::S8, DType::E4m3].map(|output| later.conversion(DType::F16, output)),
            [1, UNSTATED]
        );
    }
}
