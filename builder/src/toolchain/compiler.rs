//! One run of a compiler, and the cache of its results.

use std::path::{Path, PathBuf};

use kernelpack::format::Target;
use serde::{Deserialize, Serialize};

use super::{
    includes::{Includes, LAST_LINE},
    nvcc::Nvcc,
    nvrtc::Nvrtc,
};
use crate::{
    Result,
    support::{Digest, files},
    toolchain,
};

/// What turns CUDA C++ into PTX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compiler {
    #[default]
    Nvrtc,
    Nvcc,
}

/// How a source is compiled.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub compiler: Compiler,
    pub include: Vec<PathBuf>,
    pub flags: Vec<String>,
}

pub(crate) struct Unit<'a> {
    /// What messages call the text.
    pub name: &'a str,
    /// Where the source is.
    pub folder: &'a Path,
    pub text: &'a str,
    /// A C++ name, with any template arguments.
    pub entry: &'a str,
    pub target: Target,
    pub options: &'a Options,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Compilation {
    pub log: String,
    /// The entry's name in the PTX, and the PTX, unless the text does not compile.
    pub kernel: Option<(String, String)>,
}

impl Unit<'_> {
    /// Runs only the preprocessor, which takes a fraction of the time.
    pub fn includes(&self) -> Result<Includes> {
        let unit = Unit { text: &format!("{}{LAST_LINE}\n", self.text), ..*self };
        match self.options.compiler {
            Compiler::Nvrtc => Nvrtc::get()?.includes(&unit),
            Compiler::Nvcc => Nvcc::get()?.includes(&unit),
        }
    }

    /// The result is cached under all that the preprocessor reads. A failure is not: its cause may be a program
    /// that is installed next.
    pub fn compile(&self) -> Result<Compilation> {
        let Self { name, text, entry, target, options, .. } = self;
        let version = match options.compiler {
            Compiler::Nvrtc => &Nvrtc::get()?.version,
            Compiler::Nvcc => &Nvcc::get()?.version,
        };
        let includes = self.includes()?;
        let read = includes.digest();
        let key = Digest::of(&(version, name, text, entry, target, &options.flags, &read));
        let file = toolchain::cache_folder().filter(|_| read.is_some());
        let file = file.map(|cache| cache.join("ptx").join(format!("{key}.zst")));
        let cached = file.as_deref().and_then(files::read_checked_zstd);
        if let Some(outcome) = cached.and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(outcome);
        }
        let outcome = match options.compiler {
            Compiler::Nvrtc => Nvrtc::get()?.compile(self)?,
            Compiler::Nvcc => Nvcc::get()?.compile(self)?,
        };
        // A header may have been saved while the compiler ran.
        let file = file.filter(|_| includes.digest() == read);
        if let (Some(file), Some(_), Ok(json)) = (file, &outcome.kernel, serde_json::to_vec(&outcome)) {
            // A cache that cannot be written costs only time.
            let _ = files::write_checked_zstd(&file, &json);
        }
        Ok(outcome)
    }

    /// The arguments that both compilers take. `folders` come after the user's.
    pub fn arguments(&self, folders: &[PathBuf]) -> Vec<String> {
        let architecture = self.target.to_string().replace("sm_", "--gpu-architecture=compute_");
        let include =
            self.options.include.iter().chain(folders).map(|folder| format!("-I{}", folder.display()));
        [architecture].into_iter().chain(include).chain(self.options.flags.iter().cloned()).collect()
    }
}
