//! A product whose columns are pairs, of which the first gates the second: SwiGLU, GeGLU and their like.

use super::{Gemm, variables};
use crate::{
    error::{Error, Result},
    problem::{Call, check, operands, signature},
    types::{Activation, DType, Layout},
};

impl Gemm {
    /// The types of a gated GEMM.
    #[doc(hidden)]
    pub const GATED_TYPES: &[DType] = &[DType::F16, DType::Bf16, DType::F32, DType::Tf32];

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
    pub const fn gated(mut self, activation: Activation) -> Self {
        self.options.is_gated = true;
        self.layout(Layout::NT).activation(activation)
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

    /// The name of the gated tables for a type, such as `gated-gemm/f16/NT`.
    #[doc(hidden)]
    pub fn gated_signature(dtype: DType) -> &'static str {
        signature!("gated-gemm", dtype, (), [() => "NT"])
    }

    /// Refuses what only a plain GEMM can do.
    pub(super) fn check_gate(&self) -> Result<()> {
        let (options, output) = (&self.options, self.output.unwrap_or(self.dtype).storage());
        let rules = [
            (Self::GATED_TYPES.contains(&self.dtype), "a gated GEMM multiplies f16, bf16, f32 or tf32"),
            (output == self.dtype.storage(), "a gated GEMM's output has the type of its inputs"),
            (self.layout == Layout::NT, "a gated GEMM's layout is NT: its weights are stored as [2 n, k]"),
            (self.beta == 0.0, "a gated GEMM takes no beta"),
            (options.factor_type.is_none(), "a gated GEMM takes no factors from the device"),
            (
                options.residual_leading.or(options.residual_stride).is_none(),
                "a gated GEMM takes no residual",
            ),
            (!options.has_pointer_arrays, "a gated GEMM takes no arrays of pointers"),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::InvalidEpilogue { rule }),
            None => check(self.n < 1 << 30, "n", self.n, "below 2^30 in a gated GEMM"),
        }
    }

    /// A gated GEMM has rules of its own for its types, so a plain one's advice would mislead.
    #[cold]
    pub(super) fn reword(&self, plain: Error) -> Error {
        self.check_gate().err().filter(|_| self.options.is_gated).unwrap_or(plain)
    }

    /// Turns the call of a plain GEMM, whose B is already twice as long, into a gated one.
    pub(super) fn make_gated(&self, call: &mut Call) {
        (call.schema, call.signature) = (Some(&variables::GATED_SCHEMA), Self::gated_signature(self.dtype));
        if let Some([Some(bias), others @ ..]) = call.operands.get_mut(usize::from(operands::BIAS)..) {
            bias.elements *= 2;
            others.fill(None);
        }
    }
}
