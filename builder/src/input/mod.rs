//! Readers of the files that people give: tables, arrays, TOML and GPU specifications.

pub mod array;
pub mod gpu;
pub mod table;
pub mod toml;
