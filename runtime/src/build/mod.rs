//! Embeds a pack from a build script.

mod functions;
mod trim;

use std::{env, fs, io, path::Path};

#[doc(inline)]
pub use crate::format::Filter;
use crate::{
    error::{Error, Result},
    pack::{Pack, index::Entries},
};

/// Checks every byte of a pack and prepares it for [`include_pack!`](crate::include_pack), which
/// names it by the file's stem. Call this from `build.rs`; a relative path starts at the package.
///
/// ```no_run
/// kernelpack::build::embed("kernels.kpack")?;
/// # Ok::<(), kernelpack::Error>(())
/// ```
///
/// It also writes a typed function for each of the pack's own operations, which
/// [`include_operations!`](crate::include_operations) brings in.
///
/// A pack is code: embed only one that you would trust as a library.
pub fn embed(path: impl AsRef<Path>) -> Result<()> {
    embed_or_warn(path.as_ref(), None)
}

/// As [`embed`], but only the tables that a filter takes, and their kernels. A name in the filter that selects no
/// table is an error.
///
/// ```no_run
/// use kernelpack::build::{Filter, embed_only};
///
/// embed_only("ampere.kpack", &Filter::default().gpu("a10").signature("gemm/f16").signature("conv/f16/nhwc"))?;
/// # Ok::<(), kernelpack::Error>(())
/// ```
pub fn embed_only(path: impl AsRef<Path>, filter: &Filter) -> Result<()> {
    embed_or_warn(path.as_ref(), Some(filter))
}

fn embed_or_warn(path: &Path, filter: Option<&Filter>) -> Result<()> {
    // A `main` that returns the error would print only its fields.
    write_files(path, filter)
        .inspect_err(|error| println!("cargo::warning=cannot embed {}: {error}", path.display()))
}

fn write_files(path: &Path, filter: Option<&Filter>) -> Result<()> {
    let unusable = |cause: &str| Error::Io { path: path.to_owned(), source: io::Error::other(cause) };
    let folder =
        env::var_os("OUT_DIR").ok_or_else(|| unusable("OUT_DIR is not set; call `embed` from build.rs"))?;
    let stem =
        path.file_stem().and_then(|stem| stem.to_str()).ok_or_else(|| unusable("its name is not UTF-8"))?;
    println!("cargo::rerun-if-changed={}", path.display());

    let pack = Pack::open(path)?;
    pack.check_images()?;
    let pack = filter.map_or(Ok(pack.clone()), |filter| trim::trimmed(&pack, path, filter))?;
    let write = |name: String, bytes: &[u8]| {
        let path = Path::new(&folder).join(name);
        fs::write(&path, bytes).map_err(|source| Error::Io { path, source })
    };
    // The copy is the very bytes that were checked and indexed, whatever happens to the original.
    let copy = format!("{stem}.kpack");
    write(format!("{copy}.rs"), source(&copy, &pack.entries()?).as_bytes())?;
    write(format!("{copy}.operations.rs"), functions::source(pack.directory()).as_bytes())?;
    write(copy, pack.as_bytes())
}

/// A Rust expression for the parts of an `Embedded`.
fn source(file_name: &str, entries: &Entries) -> String {
    let mut tables = phf_codegen::Map::new();
    for (signature, table) in &entries.tables {
        tables.entry(signature.as_str(), table.to_string());
    }
    let mut pins = phf_codegen::Map::new();
    for (key, configuration) in &entries.pins {
        pins.entry(key.as_slice(), configuration.to_string());
    }
    format!(
        "(include_bytes!({file_name:?}), {}, {})\n",
        tables.phf_path("phf").build(),
        pins.phf_path("phf").build()
    )
}
