//! One folder for each operation.
//!
//! Each says which configurations are worth timing, spells them as a line of parameters, and gives the
//! [`Recipe`](recipe::Recipe) that launches one. [`KernelId`](kernel_id::KernelId) lists all their kernels.

pub mod attention;
pub mod baseline;
pub mod conv;
pub mod gemm;
pub mod kernel_id;
pub mod pass;
pub mod pool;
pub mod recipe;
pub mod rows;
pub mod transform;
