//! A product whose rows are groups, each with a B of its own: the experts of a mixture.

use super::{Gemm, Specials, variables};
use crate::{
    error::Result,
    problem::{Call, check, size},
    types::DType,
};

impl Gemm {
    /// Cuts the m rows of A and C into so many groups, and multiplies each by a B of its own, in one launch. B is then
    /// `[groups, n, k]`, so the layout must be `NT`, and a bias is `[groups, n]`.
    ///
    /// The operand `offsets` has the `i32` first row of each group, and then the end of the last. Only the kernel reads
    /// it, so a graph sees its values at each replay. An offset counts as no less than 0 and any before it, and as no more
    /// than m. The rows of C before the first offset and from the last on keep what they held.
    ///
    /// ```
    /// use kernelpack::{DType, Gemm, Layout};
    ///
    /// // 512 tokens, each sent to 8 of 128 experts, and sorted by expert.
    /// let experts = Gemm::new(DType::Bf16, 512 * 8, 1536, 2048).layout(Layout::NT).grouped(128);
    /// ```
    ///
    /// The types are `f16`, `bf16`, `f32` and `tf32`, with the tables of `grouped-gemm`. It takes no batch; B's batch stride
    /// leads from group to group. The weights may also be [quantised](Gemm::quantized), and then have no gaps.
    pub const fn grouped(self, groups: usize) -> Self {
        self.with(Specials { groups: Some(groups as u64), ..self.specials() })
    }

    /// Adds all but the groups' B to the call of a valid product.
    pub(super) fn lower_groups(&self, groups: u64, call: &mut Call) -> Result<()> {
        check((1..=1 << 16).contains(&groups), "the number of groups", groups, "from 1 to 65,536")?;
        let columns = size("n times the groups", self.n * groups)?;
        if let Some(Some(bias)) = call.operands.get_mut(usize::from(variables::BIAS)) {
            bias.elements = columns;
        }
        call.set(variables::GROUPS, groups);
        call.require(variables::OFFSETS, DType::S32, [groups + 1, 1, 1], 1).map(drop)
    }
}
