//! Matrix products.
//!
//! A [`Blueprint`] holds what changes a kernel's code, and [`space()`] lists those worth timing. A
//! [`Config`] adds the tunable launch arguments, and its [`Recipe`](super::recipe::Recipe) is what goes
//! into a pack.

mod config;
mod kernel;
mod parameters;
mod recipe;
mod reducer;
mod space;

pub use config::{Config, Split};
pub(crate) use kernel::generate;
pub(crate) use recipe::{Matrix, Product};
pub(crate) use reducer::generate as generate_reducer;
pub use space::space;

pub use crate::{config::Unfit, tiled::blueprint::Blueprint};
