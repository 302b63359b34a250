//! A product whose weights are quantised.

use super::{Gemm, Specials, variables};
use crate::{
    error::Result,
    problem::{Call, VECTOR_BYTES, check},
    types::{DType, Layout},
    weights::{Quantization, layout::Strips},
};

impl Gemm {
    /// Makes B the `u32` [words](crate::QuantizedWeights::words) of quantised weights of `[n, k]`. The kernel expands
    /// them in its registers, to the type of A: `f16` or `bf16`. Sums are kept in `f32`.
    ///
    /// ```
    /// use kernelpack::{DType, Gemm, Quantization, WeightFormat};
    ///
    /// let gguf = Gemm::new(DType::F16, 1, 4096, 4096).quantized(Quantization::new(WeightFormat::Q4K));
    /// let awq = Gemm::new(DType::Bf16, 1, 4096, 4096).quantized(Quantization::u4(128));
    /// ```
    ///
    /// The rows of A must be aligned to 16 bytes, and so must B, whose leading dimension and batch stride do not count.
    /// It takes [groups](Gemm::grouped), but no batch. Its tables are those of `quantized-gemm`, one for each format.
    pub const fn quantized(self, quantization: Quantization) -> Self {
        self.with(Specials { quantization: Some(quantization), ..self.specials() }).layout(Layout::NT)
    }

    /// Without the strides that were given for B.
    pub(super) fn with_dense_b(self) -> Self {
        let leading = self.leading.map(|[a, _, c]| [a, self.k, c]);
        Self { leading, batch_strides: None, ..self }
    }

    /// Puts so many matrices of weights in the place of a valid product's B.
    pub(super) fn lower_weights(
        &self,
        quantization: Quantization,
        count: u64,
        call: &mut Call,
    ) -> Result<()> {
        quantization.check(self.n, self.k)?;
        let aligned = call.frame.get(variables::ALIGN_A) as u64;
        check(
            aligned == VECTOR_BYTES,
            "the alignment of A's rows",
            aligned,
            "16 bytes beside quantised weights",
        )?;
        let strips = Strips::new(quantization, self.n, self.k);
        call.require(variables::B, DType::U32, [count, strips.count, strips.words], VECTOR_BYTES)?;
        call.set(variables::LDB, strips.words);
        call.set(variables::STRIDE_B, if count > 1 { strips.count * strips.words } else { 0 });
        call.set(variables::ALIGN_B, VECTOR_BYTES);
        call.set(variables::GROUP_SIZE, quantization.group_size() as u64);
        call.set(variables::RECORDS_START, strips.records_start);
        Ok(())
    }
}
