//! All that the builder knows about GEMM in particular.

mod arrays;
mod check;
mod reference;
mod storage;

use kernelpack::{DType, Layout};

pub use self::{
    arrays::{Arrays, Settings},
    check::{Check, Checked},
};

/// GEMM on one type and layout. A shape is m, n, k and the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Product {
    dtype: DType,
    layout: Layout,
}

impl Product {
    pub fn from_signature(signature: &str) -> Option<Self> {
        let (dtype, layout) = signature.strip_prefix("gemm/")?.split_once('/')?;
        Some(Self { dtype: dtype.parse().ok()?, layout: layout.parse().ok()? })
    }
}
