//! The operations.

pub(crate) mod custom;
pub mod gemm;
pub mod tensor;
