//! A model on disk, in either of its forms.

use std::{path::Path, sync::Arc};

use cudarc::driver::CudaStream;
use kernelpack::DType;
use kernelpack_tests::session::{Result, at};
use tokenizers::Tokenizer;

use crate::{
    folder::Folder,
    gguf::Gguf,
    model::{Config, Float, Model},
};

/// Its weights are not read yet.
pub struct Checkpoint {
    pub tokenizer: Tokenizer,
    stored: Stored,
}

enum Stored {
    Folder(Box<Folder>),
    Gguf(Box<Gguf>),
}

impl Checkpoint {
    pub fn open(path: &Path, tokenizer: Option<&Path>) -> Result<Self> {
        let stored = match path.is_dir() {
            true => Stored::Folder(Folder::open(path)?.into()),
            false => Stored::Gguf(Gguf::open(path).map_err(at(path))?.into()),
        };
        let read = |path: &Path| tokenizers::from_file(path).map_err(at(path));
        let tokenizer = match (tokenizer, &stored) {
            (Some(given), _) => read(given)?,
            (None, Stored::Folder(_)) => read(&path.join("tokenizer.json"))?,
            (None, Stored::Gguf(file)) => file.tokenizer().map_err(at(path))?,
        };
        Ok(Self { tokenizer, stored })
    }

    pub fn config(&self) -> &Config {
        match &self.stored {
            Stored::Folder(folder) => &folder.config,
            Stored::Gguf(file) => &file.config,
        }
    }

    /// The type to compute in, unless another is asked for.
    pub fn dtype(&self) -> DType {
        match &self.stored {
            Stored::Folder(folder) => folder.dtype,
            Stored::Gguf(_) => DType::F16,
        }
    }

    /// Brings the weights to the GPU.
    pub fn load<T: Float>(self, stream: &Arc<CudaStream>) -> Result<Model<T>> {
        match self.stored {
            Stored::Folder(folder) => folder.load(stream),
            Stored::Gguf(file) => file.load(stream),
        }
    }
}
