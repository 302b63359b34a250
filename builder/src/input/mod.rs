//! Readers of the files that people give: tables, arrays, TOML, GPU specifications, models and other tools' logs.

pub mod array;
pub mod dtype;
pub mod gpu;
mod json;
pub mod table;
pub mod toml;
pub mod workload;
