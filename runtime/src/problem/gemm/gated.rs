//! A product whose columns are pairs, of which the first gates the second: SwiGLU, GeGLU and their like.

use super::{Gemm, Specials, variant::require_all};
use crate::{
    error::Result,
    problem::{Call, check, operands},
    types::{Activation, DType, Layout},
};

impl Gemm {
    /// Makes it `C = activation(A Wgateᵀ) * (A Wupᵀ)`, in one launch that stores neither product. That is SwiGLU with
    /// [`Activation::Silu`], and GeGLU with either GELU.
    ///
    /// C is still `[m, n]`. B is `[2 n, k]`, in layout `NT`: the rows of the two weights alternate in it, the gate's
    /// first, as [`Gemm::interleave`] puts them. A bias has `2 n` values in that order. Alpha and the bias apply to
    /// both products, before the activation.
    ///
    /// ```
    /// use kernelpack::{Activation, DType, Gemm};
    ///
    /// // The first half of Llama's feed-forward block, on 16 tokens.
    /// let layer = Gemm::new(DType::F16, 16, 11008, 4096).gated(Activation::Silu);
    /// ```
    ///
    /// Its tables are those of `gated-gemm`. The types are `f16`, `bf16`, `f32` and `tf32`, and C has that of A. It takes
    /// no beta, scales, residual, row bias, factors on the device or arrays of pointers.
    pub const fn gated(self, activation: Activation) -> Self {
        self.with(Specials { is_gated: true, ..self.specials() }).layout(Layout::NT).activation(activation)
    }

    /// The B of a [gated](Gemm::gated) GEMM, from two weights of `[n, k]`. With a `k` of 1 it joins two biases.
    ///
    /// ```
    /// let (gate, up) = ([1, 2, 3, 4], [5, 6, 7, 8]);
    /// assert_eq!(kernelpack::Gemm::interleave(&gate, &up, 2)?, [1, 2, 5, 6, 3, 4, 7, 8]);
    /// # Ok::<(), kernelpack::Error>(())
    /// ```
    pub fn interleave<T: Clone>(gate: &[T], up: &[T], k: usize) -> Result<Vec<T>> {
        check(
            up.len() == gate.len(),
            "the length of the up weight",
            up.len() as u64,
            "that of the gate weight",
        )?;
        check(
            gate.len().is_multiple_of(k),
            "the length of the gate weight",
            gate.len() as u64,
            "a multiple of k",
        )?;
        let pairs = gate.chunks(k.max(1)).zip(up.chunks(k.max(1)));
        Ok(Vec::from_iter(pairs.flat_map(<[&[T]; 2]>::from)).concat())
    }

    /// Refuses what only a plain GEMM can do.
    pub(super) fn check_gate(&self, output: DType) -> Result<()> {
        let options = &self.options;
        require_all([
            (output == self.dtype.storage(), "a gated GEMM's output has the type of its inputs"),
            (self.layout == Layout::NT, "a gated GEMM's layout is NT: its weights are stored as [2 n, k]"),
            (self.beta == 0.0, "a gated GEMM takes no beta"),
            (options.factor_type.is_none(), "a gated GEMM takes no factors from the device"),
            (
                options.residual_leading.or(options.residual_stride).is_none(),
                "a gated GEMM takes no residual",
            ),
            (!options.has_pointer_arrays, "a gated GEMM takes no arrays of pointers"),
        ])?;
        check(self.n < 1 << 30, "n", self.n, "below 2^30 in a gated GEMM")
    }

    /// Turns the call of a valid product into a gated one.
    pub(super) fn lower_gate(&self, call: &mut Call) -> Result<()> {
        if let Some([Some(bias), others @ ..]) = call.operands.get_mut(usize::from(operands::BIAS)..) {
            bias.elements *= 2;
            others.fill(None);
        }
        self.lower_b(2 * self.n, call)
    }
}
