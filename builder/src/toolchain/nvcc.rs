//! `nvcc`, for sources that need a host compiler's headers.

use std::{fs, path::PathBuf, sync::OnceLock};

use xshell::{Shell, cmd};

use super::{
    compiler::{Compilation, Unit},
    includes::Includes,
};
use crate::{Context, Error, Result, toolchain};

const PROGRAM: &str = if cfg!(windows) { "nvcc.exe" } else { "nvcc" };
/// A variable that holds the entry's address. Its initialiser in the PTX is the mangled name.
const MARKER: &str = "kernelpack_entry";

pub(super) struct Nvcc {
    path: PathBuf,
    pub version: String,
}

impl Nvcc {
    /// That on `PATH`, or else in `CUDA_HOME`.
    pub fn get() -> Result<&'static Self> {
        static NVCC: OnceLock<Result<Nvcc>> = OnceLock::new();
        NVCC.get_or_init(Self::find).as_ref().map_err(Error::clone)
    }

    fn find() -> Result<Self> {
        let path = toolchain::find_program(PROGRAM).ok_or_else(|| {
            Error::input("nvcc is neither on PATH nor in CUDA_HOME; NVRTC needs no toolkit")
        })?;
        let shell = Shell::new().or_input("cannot start nvcc")?;
        let version = cmd!(shell, "{path} --version").quiet().read().or_input("cannot run nvcc")?;
        Ok(Self { path, version })
    }

    pub fn compile(&self, unit: &Unit) -> Result<Compilation> {
        let text = format!("{}__device__ auto {MARKER} = &{};\n", unit.text, unit.entry);
        let (log, output) = self.run("--ptx", &Unit { text: &text, ..*unit })?;
        let Some(output) = output else { return Ok(Compilation { log, kernel: None }) };
        let ptx = String::from_utf8_lossy(&output);
        let (marker, rest): (Vec<_>, Vec<_>) = ptx.lines().partition(|line| line.contains(MARKER));
        let entry = marker.iter().find_map(|line| Some(line.split_once('=')?.1.trim().trim_end_matches(';')));
        let entry = entry.ok_or_else(|| Error::failed(format!("nvcc made no kernel of `{}`", unit.entry)))?;
        Ok(Compilation { log, kernel: Some((entry.to_owned(), rest.join("\n"))) })
    }

    pub fn includes(&self, unit: &Unit) -> Result<Includes> {
        let (_, output) = self.run("--preprocess", unit)?;
        Ok(Includes::read(&output.unwrap_or_default(), unit.name, &[]))
    }

    /// What nvcc says in a phase, and what it writes if it succeeds.
    fn run(&self, phase: &str, unit: &Unit) -> Result<(String, Option<Vec<u8>>)> {
        let arguments = unit.arguments(&[]);
        // nvcc pastes its arguments into commands for a shell, and quotes only folders.
        let is_plain = |argument: &&String| {
            let quoted = if argument.starts_with("-I") { " ()" } else { "," };
            argument.chars().all(|c| {
                c.is_alphanumeric()
                    || "-_=+./:@".contains(c)
                    || quoted.contains(c)
                    || c == std::path::MAIN_SEPARATOR
            })
        };
        if let Some(argument) = arguments.iter().find(|argument| !is_plain(argument)) {
            return Err(Error::input(format!(
                "nvcc would hand {argument:?} to a shell; keep it to letters, digits and -_=+./"
            )));
        }
        let (shell, folder) = (Shell::new().or_failed("nvcc")?, tempfile::tempdir().or_failed("nvcc")?);
        let (input, output) = (folder.path().join("kernel.cu"), folder.path().join("kernel.out"));
        shell.write_file(&input, unit.text).or_failed("nvcc")?;
        let path = &self.path;
        let command = cmd!(shell, "{path} {phase} {arguments...} {input} --output-file {output}");
        let ran = command.quiet().ignore_status().output().or_failed("nvcc")?;
        let log = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
        Ok((log, ran.status.success().then(|| fs::read(output)).transpose().or_failed("nvcc")?))
    }
}
