//! Convolutions, and transposed ones. All algorithms but the direct one are a tiled product from [`gemm`](super::gemm).
//!
//! With channels last the product is pixels by filters. With channels first it is filters by pixels, one for each
//! image. Either way the output's rows are stored as they come. The product's layout is `NT` if the input has its
//! channels last, as it has after a [`repack`], and else `NN`.

mod config;
pub mod direct;
mod product;
pub(crate) mod repack;
mod space;
pub(crate) mod tables;
pub mod winograd;

pub use config::{Config, Method};
pub use product::is_pointwise;
pub use repack::Repack;
pub use space::{Signature, family, required, space};
