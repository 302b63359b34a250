//! Maximum and average pooling. Padding is never in memory: a tap outside the input is not loaded.
//!
//! There are three ways to reach the windows, each of which loads whole sectors where it applies:
//!
//! - `pixels` reads them in place, with neighbouring threads on neighbouring channels;
//! - `staged` copies a run of the input to shared memory first, for channels first or few channels;
//! - `planes` takes the channels-first windows that are a whole image.
//!
//! The first two find them with `window`, and all three compute with `reducer`.

mod config;
mod pixels;
mod planes;
mod reducer;
mod space;
mod staged;
mod window;

pub use config::{Config, Kernel, Reduction};
pub use space::{required, space};
