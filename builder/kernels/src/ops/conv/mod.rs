//! Convolutions. All algorithms but the direct one are a tiled product from [`gemm`](super::gemm).
//!
//! With channels last the product is pixels by filters, in layout `NT`. With channels first it is
//! filters by pixels, in layout `NN`, one for each image. Either way the output's rows are stored
//! as they come.

mod config;
pub mod direct;
mod product;
mod space;
pub(crate) mod tables;
pub mod winograd;

pub use config::{Config, Method};
pub use space::{family, required, space};
