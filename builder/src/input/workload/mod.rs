//! The calls that another tool's file holds: a model, or a log or a benchmark of a BLAS library.
//!
//! Each reader gives what the recorder would have written: a group's name, a type, and the keys of a shape.

mod blas;
mod config;
mod dims;
mod entries;
mod onnx;

use std::path::{Path, PathBuf};

pub use self::dims::Dims;
pub(crate) use self::entries::{Entries, Entry, LeftOut};
use crate::{Result, support::files::Opened};

/// What a file of shapes turns out to be.
pub(crate) enum ShapeFile {
    /// Text for the reader of tables.
    Table(String),
    Foreign(Entries),
}

impl ShapeFile {
    /// The contents decide what a file is. A folder stands for its `config.json`.
    pub fn read(path: &Path, dims: &Dims) -> Result<Self> {
        let path = &in_folder(path);
        let (file, source) = (Opened::new(path)?, path.display().to_string());
        if onnx::is_model(path, file.start()) {
            return onnx::read(file, dims, &source)?.finish().map(Self::Foreign);
        }
        let start = file.start_text();
        if config::is_config(path, &start) {
            return config::read(&file.into_text()?, dims, &source)?.finish().map(Self::Foreign);
        }
        match blas::Format::of(&start) {
            Some(format) => format.read(file, &source)?.finish().map(Self::Foreign),
            None => file.into_text().map(Self::Table),
        }
    }

    /// Only a model has a use for `dims`.
    pub fn is_model(&self) -> bool {
        matches!(self, Self::Foreign(entries) if entries.is_model)
    }
}

fn in_folder(path: &Path) -> PathBuf {
    Some(path.join("config.json")).filter(|config| config.is_file()).unwrap_or_else(|| path.to_owned())
}
