//! NVIDIA's assembler: finding it, running it, and keeping what it made.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use kernelpack::{
    Capability,
    format::{Kernel, Target},
};
use kernelpack_profiles::GpuSpec;
use xshell::{Shell, cmd};

use crate::{
    Context, Error, Result,
    input::gpu::properties,
    support::{Digest, files},
    toolchain::{cache_folder, find_program, find_programs, triton, variable},
};

const PROGRAM: &str = if cfg!(windows) { "ptxas.exe" } else { "ptxas" };
/// pip's `--target` puts it at `nvidia/cuda_nvcc/bin`; this leaves room for a folder or two above that.
const TOOLCHAIN_DEPTH: usize = 7;

/// A `ptxas` that runs.
#[derive(Clone, Debug)]
pub struct Assembler {
    path: PathBuf,
    version: String,
    cache: Option<PathBuf>,
}

/// A kernel's machine code, and what the assembler said of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assembled {
    /// The ELF file.
    pub cubin: Vec<u8>,
    /// For each thread.
    pub registers: u32,
    /// Stored and loaded, for each thread.
    pub spill_bytes: u32,
    /// All that it printed.
    pub remarks: String,
}

/// The last by name, which of several versions is the newest.
fn find_below(folder: &Path, depth: usize) -> Option<PathBuf> {
    let entries = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    let found = |path: PathBuf| match path.is_dir() {
        true => find_below(&path, depth.checked_sub(1)?),
        false => path.ends_with(PROGRAM).then_some(path),
    };
    entries.filter_map(found).max()
}

impl Assembler {
    /// Looks at `KERNELPACK_PTXAS`, then in the cache's `toolchain` folder, on `PATH` and in `CUDA_HOME`.
    ///
    /// # Errors
    /// If the one that is found, or named, does not run.
    pub fn find() -> Result<Option<Self>> {
        if let Some(path) = variable("KERNELPACK_PTXAS") {
            return Self::at(path).map(Some).map_err(|error| error.at("KERNELPACK_PTXAS"));
        }
        let installed =
            cache_folder().and_then(|cache| find_below(&cache.join("toolchain"), TOOLCHAIN_DEPTH));
        installed.or_else(|| find_program(PROGRAM)).map(Self::at).transpose()
    }

    /// The assembler at a path.
    pub fn at(path: PathBuf) -> Result<Self> {
        let shell = Shell::new().or_failed("cannot start ptxas")?;
        let banner =
            cmd!(shell, "{path} --version").quiet().ignore_stderr().read().or_input("cannot run ptxas")?;
        let version = banner.split_once(", V").and_then(|(_, rest)| rest.split_whitespace().next());
        let version = version
            .ok_or_else(|| Error::input("this is not ptxas: it gives no version").at(path.display()))?;
        Ok(Self {
            version: version.to_owned(),
            cache: cache_folder().map(|cache| cache.join("cubins")),
            path,
        })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Such as `12.9.86`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// What the cubins for one of a pack's GPUs are built for: the oldest GPU whose machine code it runs.
    pub(crate) fn shared_capability(gpu: Capability, all: &[GpuSpec]) -> Capability {
        let all = all.iter().map(|spec| properties(spec).capability);
        all.filter(|other| other.serves(gpu)).min().unwrap_or(gpu)
    }

    /// What to assemble PTX of some target for, so that it runs on this GPU and on later minor versions.
    pub fn target(ptx: Target, gpu: Capability) -> Target {
        Target { capability: gpu.max(ptx.capability), ..ptx }
    }

    /// The major and the minor number of its CUDA.
    fn release(&self) -> (u8, u8) {
        let mut numbers = self.version.split('.').map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    /// This one, unless the kernel's PTX is newer. Then the oldest that reads it, of those on `PATH`, in `CUDA_HOME`
    /// and in Triton.
    pub(crate) fn for_kernel(&self, kernel: &Kernel<Vec<u8>>) -> Option<&Self> {
        static OTHERS: LazyLock<Vec<Assembler>> = LazyLock::new(|| {
            let paths = find_programs(PROGRAM).into_iter().chain(triton::assemblers());
            paths.filter_map(|path| Assembler::at(path).ok()).collect()
        });
        let reads = |one: &&Self| kernel.cuda <= one.release();
        Some(self).filter(reads).or_else(|| OTHERS.iter().filter(reads).min_by_key(|one| one.release()))
    }

    /// Assembles a kernel's PTX, or finds the result in the cache. `None` if no assembler reads its version, or the
    /// one that does is too old or too new for the target.
    pub fn assemble(&self, kernel: &Kernel<Vec<u8>>, target: Target) -> Result<Option<Assembled>> {
        self.for_kernel(kernel).map_or(Ok(None), |one| one.assemble_itself(kernel, target))
    }

    fn assemble_itself(&self, kernel: &Kernel<Vec<u8>>, target: Target) -> Result<Option<Assembled>> {
        let name = Digest::of_bytes([self.version.as_bytes(), target.to_string().as_bytes(), &kernel.ptx]);
        let entry = self.cache.as_ref().map(|cache| cache.join(format!("{name}.zst")));
        if let Some(assembled) = entry.as_deref().and_then(read_cached) {
            return Ok(Some(assembled));
        }
        let assembled = self.run(&kernel.ptx, target).map_err(|error| error.at(&kernel.entry))?;
        if let Some((entry, assembled)) = entry.zip(assembled.as_ref()) {
            // A cache that cannot be written costs only time.
            let _ = write_cached(&entry, assembled);
        }
        Ok(assembled)
    }

    fn run(&self, ptx: &[u8], target: Target) -> Result<Option<Assembled>> {
        let place = format!("ptxas {} for {target}", self.version);
        let (shell, folder) = (Shell::new().or_failed(&place)?, tempfile::tempdir().or_failed(&place)?);
        let is_bare_name = self.path.components().count() == 1;
        let path = if is_bare_name { self.path.clone() } else { shell.current_dir().join(&self.path) };
        // Relative names keep the folder out of the cubin and the remarks.
        shell.change_dir(folder.path());
        shell.write_file("kernel.ptx", ptx).or_failed(&place)?;
        let target = target.to_string();
        let command =
            cmd!(shell, "{path} --verbose --gpu-name {target} kernel.ptx --output-file kernel.cubin");
        let output = command.quiet().ignore_status().output().or_failed(&place)?;
        let remarks = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() {
            let assembled =
                Assembled::new(shell.read_binary_file("kernel.cubin").or_failed(&place)?, remarks);
            return assembled.map(Some).ok_or_else(|| Error::failed("it reported no registers").at(place));
        }
        let unknown = ["is not defined for option 'gpu-name'", "Unsupported .version", "Unsupported .target"];
        if unknown.iter().any(|phrase| remarks.contains(phrase)) {
            return Ok(None);
        }
        let first_lines: Vec<_> = remarks.lines().take(5).collect();
        Err(Error::failed(format!("{}\n{}", output.status, first_lines.join("\n"))).at(place))
    }
}

impl Assembled {
    fn new(cubin: Vec<u8>, remarks: String) -> Option<Self> {
        let figures = |unit: &'static str| {
            let before = remarks.match_indices(unit).map(|(at, _)| &remarks[..at]);
            before.filter_map(|text| text.rsplit(' ').next()?.parse::<u32>().ok())
        };
        let (registers, spill_bytes) = (figures(" registers").max()?, figures(" bytes spill").sum());
        Some(Self { cubin, registers, spill_bytes, remarks })
    }
}

/// An entry is the remarks, a zero and the cubin, in a zstd frame with a checksum. A damaged one is made again.
fn read_cached(entry: &Path) -> Option<Assembled> {
    let bytes = files::read_checked_zstd(entry)?;
    let (remarks, cubin) = bytes.split_at(bytes.iter().position(|&byte| byte == 0)?);
    Assembled::new(cubin[1..].to_vec(), String::from_utf8(remarks.to_vec()).ok()?)
}

fn write_cached(entry: &Path, assembled: &Assembled) -> Result<()> {
    files::write_checked_zstd(entry, &[assembled.remarks.as_bytes(), &[0], &assembled.cubin].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_and_spills_are_read_and_survive_the_cache() {
        let remarks = "ptxas info    : Function properties for gemm\n    \
            24 bytes stack frame, 20 bytes spill stores, 16 bytes spill loads\n\
            ptxas info    : Used 255 registers, used 1 barriers, 468 bytes cmem[0]\n";
        let assembled = Assembled::new(vec![0x7f, 0, 1], remarks.into()).unwrap();
        assert_eq!((assembled.registers, assembled.spill_bytes), (255, 36));

        let folder = tempfile::tempdir().unwrap();
        let entry = folder.path().join("entry");
        write_cached(&entry, &assembled).unwrap();
        assert_eq!(read_cached(&entry), Some(assembled));
        let mut bytes = fs::read(&entry).unwrap();
        bytes[40] ^= 1;
        fs::write(&entry, bytes).unwrap();
        assert_eq!(read_cached(&entry), None);
    }
}
