//! Any file gives shapes or an error: as a model, a log, a benchmark's output, a table or a T1 problem.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the rest of the builder uses more of its modules")]

use std::{fs, sync::LazyLock};

use input::{
    table::Table,
    workload::{Dims, ShapeFile},
};
use support::{Context, Error, Result};
use tempfile::TempDir;

// Only these modules of the builder, which takes minutes to compile as a whole.
#[path = "../../../../builder/src/input"]
mod input {
    pub mod dtype;
    mod json;
    pub mod table;
    pub mod workload;
}
#[path = "../../../../builder/src/support/mod.rs"]
mod support;
#[path = "../../../../builder/src/ops/custom/t1.rs"]
mod t1;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

kernelpack_fuzz::fuzz_target!(|input: &[u8]| {
    let path = FOLDER.path().join("input");
    fs::write(&path, input).unwrap();
    if t1::is_t1(&path) {
        fs::write(FOLDER.path().join("blur.cu"), "").unwrap();
        _ = t1::group(&path, FOLDER.path());
    } else if let Ok(ShapeFile::Table(text)) = ShapeFile::read(&path, &Dims::new()) {
        _ = Table::parse("input", &text, &["m", "n", "k"]);
    }
});
