//! NVIDIA's assembler, NVRTC and headers at pinned versions, in the user's cache.
//!
//! pip fetches them, so its index, proxy and certificate settings all apply, and it checks the pinned hashes.

pub(crate) mod compiler;
pub(crate) mod includes;
mod nvcc;
mod nvrtc;
pub mod ptxas;
pub(crate) mod triton;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde::Serialize;
use xshell::{Shell, cmd};

use crate::{Context, Error, Result};

/// The version of `ptxas` and NVRTC, which names the folder.
pub const VERSION: &str = "12.9.86";
const REQUIREMENTS: &str = include_str!("pins.txt");

/// Each wheel's contents: what they are, their folder below `nvidia`, and a file that they must have.
const PARTS: [(&str, &str, &str); 4] = [
    ("ptxas", "cuda_nvcc", "bin/ptxas"),
    ("NVRTC", "cuda_nvrtc", "lib/libnvrtc.so.12"),
    ("CUDA headers", "cuda_runtime", "include/cuda_fp16.h"),
    ("CCCL headers", "cuda_cccl", "include/cuda/std/version"),
];
/// The ways to start pip, in the order in which they are tried.
const PIPS: [&[&str]; 4] = [&["python3", "-m", "pip"], &["pip3"], &["pip"], &["uv", "pip"]];

/// One part of the toolchain.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    /// Such as `ptxas`.
    pub name: &'static str,
    /// Its main file.
    pub path: PathBuf,
    /// Whether that file is there.
    pub installed: bool,
}

/// The toolchain's place in the cache, whether or not anything is there.
#[derive(Clone, Debug)]
pub struct Toolchain {
    cache: PathBuf,
}

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A program of the CUDA toolkit on `PATH`, or else in `CUDA_HOME`.
fn find_program(name: &str) -> Option<PathBuf> {
    find_programs(name).into_iter().next()
}

fn find_programs(name: &str) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(variable("CUDA_HOME").map(|home| home.join("bin")));
    folders.map(|folder| folder.join(name)).filter(|path| path.is_file()).collect()
}

/// The builder's folder in the user's cache.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Some(cache?.join("kernelpack"))
}

impl Toolchain {
    /// In `XDG_CACHE_HOME`, or else in `~/.cache`.
    pub fn in_cache() -> Result<Self> {
        let homeless = || Error::input("there is no home folder; set XDG_CACHE_HOME");
        cache_folder().map(|cache| Self { cache }).ok_or_else(homeless)
    }

    fn folder(&self) -> PathBuf {
        self.cache.join("toolchain").join(VERSION).join("nvidia")
    }

    /// `ptxas`, NVRTC, the CUDA headers and the CCCL headers.
    pub fn parts(&self) -> [Part; PARTS.len()] {
        PARTS.map(|(name, folder, file)| {
            let path = self.folder().join(folder).join(file);
            Part { name, installed: path.is_file(), path }
        })
    }

    /// The NVRTC library, if it is installed.
    pub fn nvrtc(&self) -> Option<PathBuf> {
        let [_, nvrtc, ..] = self.parts();
        nvrtc.installed.then_some(nvrtc.path)
    }

    /// The folders of headers that are installed.
    pub fn includes(&self) -> Vec<PathBuf> {
        let folders = PARTS.iter().map(|(_, folder, _)| self.folder().join(folder).join("include"));
        folders.filter(|folder| folder.is_dir()).collect()
    }

    /// Installs the parts that are missing, each whole or not at all. With a folder of `wheels`, no index is asked.
    pub fn install(&self, wheels: Option<&Path>) -> Result<()> {
        if self.parts().iter().all(|part| part.installed) {
            return Ok(());
        }
        let place = format!("cannot install into {}", self.cache.display());
        fs::create_dir_all(self.folder()).or_failed(&place)?;
        // Outside `toolchain`, where half a `ptxas` would be found.
        let staging =
            tempfile::Builder::new().prefix("download").tempdir_in(&self.cache).or_failed(&place)?;
        let (requirements, target) = (staging.path().join("toolchain.txt"), staging.path().join("unpacked"));
        fs::write(&requirements, REQUIREMENTS).or_failed(&place)?;
        run_pip(&requirements, &target, wheels)?;
        for (_, folder, file) in PARTS {
            let to = self.folder().join(folder);
            if !to.join(file).is_file() {
                // What is left of a damaged part would be in the way. Most often there is nothing.
                let _ = fs::remove_dir_all(&to);
                fs::rename(target.join("nvidia").join(folder), &to).or_failed(&place)?;
            }
        }
        Ok(())
    }
}

fn run_pip(requirements: &Path, target: &Path, wheels: Option<&Path>) -> Result<()> {
    let shell = Shell::new().or_failed("cannot start pip")?;
    let start = |words: &[&str]| shell.cmd(words[0]).args(&words[1..]).quiet();
    let answers = |words: &&[&str]| start(words).arg("--help").ignore_stdout().ignore_stderr().run().is_ok();
    let no_pip = || Error::failed("pip was not found; install it (python3-pip) or uv, and try again");
    let words = PIPS.into_iter().find(answers).ok_or_else(no_pip)?;
    let (program, before) = (words[0], &words[1..]);
    let mut command = cmd!(
        shell,
        "{program} {before...} install --quiet --no-deps --require-hashes --only-binary :all:
         --target {target} -r {requirements}"
    );
    if let Some(wheels) = wheels {
        command = command.args(["--no-index", "--find-links"]).arg(wheels);
    }
    // pip refuses `--target` beside a configured `user = true`.
    let output = command.env("PIP_USER", "0").quiet().ignore_status().output().or_failed("cannot run pip")?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "pip could not install NVIDIA's wheels, which are for Linux on x86-64 and AArch64:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    )))
}
