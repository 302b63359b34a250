//! The name of every kernel that this crate can generate.

use kernelpack::TensorLayout;

use super::{attention, baseline, conv, gemm, pool, rows, transform};
use crate::ptx::Ptx;

/// All that decides a kernel's code. Alike kernels sort side by side, and so compress well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KernelId {
    /// A matrix product, or a convolution that is computed as one.
    Gemm(gemm::Blueprint),

    /// Writes the tables of a precomputed convolution.
    GatherTables(TensorLayout),
    /// Copies a convolution's input or its weights into a better layout.
    Repack(conv::repack::Kernel),
    /// One of the three transforms of a Winograd convolution.
    Winograd(conv::winograd::Transform),
    /// A direct convolution.
    Direct(conv::direct::Kernel),
    /// A pooling.
    Pool(pool::Kernel),
    /// A change of type, and maybe of layout.
    Transform(transform::Kernel),
    /// Fused attention.
    Attention(attention::Kernel),
    /// A layer that treats each row by itself.
    Rows(rows::Kernel),
    /// A textbook kernel, for benchmarks.
    Baseline(baseline::Kernel),
    /// A kernel that another compiler wrote.
    Given(&'static Ptx),
}

impl KernelId {
    /// Generates the kernel. A blueprint must have passed [`gemm::Blueprint::validate`].
    pub fn generate(&self) -> Ptx {
        match self {
            Self::Gemm(blueprint) => gemm::generate(blueprint),
            Self::Given(ptx) => (*ptx).clone(),

            Self::GatherTables(layout) => conv::tables::generate(*layout),
            Self::Repack(kernel) => kernel.generate(),
            Self::Winograd(transform) => transform.generate(),
            Self::Direct(kernel) => kernel.generate(),
            Self::Attention(kernel) => kernel.generate(),
            Self::Baseline(kernel) => kernel.generate(),
            Self::Pool(kernel) => kernel.generate(),
            Self::Rows(kernel) => kernel.generate(),
            Self::Transform(kernel) => kernel.generate(),
        }
    }
}
