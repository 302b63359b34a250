//! A product of 8-bit numbers that have scales.

use super::{Gemm, Specials, variables, variant::require_all};
use crate::{
    error::Result,
    problem::{Call, Operand, size},
    types::{DType, Scales},
};

impl Scales {
    /// The terms along k, and the rows, that share a scale in [`Scales::Groups`] and [`Scales::Blocks`].
    pub const BLOCK: usize = 128;

    /// The rows and the columns of the `f32` scales, for an operand of `[rows, k]`. They are row-major, without gaps.
    pub const fn shape(self, rows: usize, k: usize) -> [usize; 2] {
        match self {
            Self::Tensor => [1, 1],
            Self::Rows => [rows, 1],
            Self::Groups => [rows, k.div_ceil(Self::BLOCK)],
            Self::Blocks => [rows.div_ceil(Self::BLOCK), k.div_ceil(Self::BLOCK)],
        }
    }

    /// Whether a row has several.
    #[doc(hidden)]
    pub const fn changes_along_k(self) -> bool {
        matches!(self, Self::Groups | Self::Blocks)
    }
}

impl Gemm {
    /// Says how many scales an 8-bit A and B have. Each element counts times its own. They are the operands `scale_a` and
    /// `scale_b`, and B's rows are those of its `[n, k]`: the layout must be `NT`.
    ///
    /// ```
    /// use kernelpack::{DType, Gemm, Layout, Scales};
    ///
    /// let layer = |dtype| Gemm::new(dtype, 512, 4096, 7168).layout(Layout::NT);
    /// // A scale for each token and each output, as SmoothQuant has them.
    /// let int8 = layer(DType::S8).scales(Scales::Rows, Scales::Rows).output(DType::F16);
    /// // As DeepSeek's and Qwen's checkpoints have them.
    /// let fp8 = layer(DType::E4m3).scales(Scales::Groups, Scales::Blocks);
    /// ```
    ///
    /// Only `e4m3` and `e5m2` take scales that change along k. The output is `bf16` unless it is set to `f16`, `f32` or,
    /// from fp8, `e4m3`. That last is multiplied by the operand `scale_c` after the activation, saturates, and takes
    /// no beta or residual. The tables are those of `scaled-gemm`. A batch shares its scales.
    pub const fn scales(self, a: Scales, b: Scales) -> Self {
        self.with(Specials { scales: Some([a, b]), ..self.specials() })
    }

    /// Adds to the call of a valid product.
    pub(super) fn lower_scales(&self, scales: [Scales; 2], output: DType, call: &mut Call) -> Result<()> {
        let sides = [
            (variables::SCALE_A, variables::SCALES_A, self.m),
            (variables::SCALE_B, variables::SCALES_B, self.n),
        ];
        for ((place, var, rows), scales) in sides.into_iter().zip(scales) {
            let [rows, columns] = scales.shape(rows as usize, self.k as usize).map(|extent| extent as u64);
            let needed = Operand::required(
                call.words(place),
                DType::F32,
                size("the number of scales", rows * columns)?,
            );
            call.set_operand(place, Operand { optional: scales == Scales::Tensor, ..needed });
            call.set(var, scales as u64);
        }
        if output == DType::E4m3 {
            require_all([(self.beta == 0.0, "an fp8 output takes no beta")])?;
            call.allow(variables::SCALE_C, DType::F32, 1);
            call.operands.get_mut(usize::from(variables::RESIDUAL)).map(Option::take);
        }
        Ok(())
    }
}
