//! Looks at an output's path before the work starts, so that none of it is lost.

use std::path::{Path, PathBuf};

use kernelpack::Pack;
use kernelpack_builder::{Error, Result, files};

/// Refuses a folder, a place where no file can be made, and one of the command's own inputs: these, or a text
/// file that it has read so far.
pub fn check<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let refuse =
        |cause: String| Err(Error::input(cause).at(format_args!("cannot write {}", output.display())));
    if output.is_dir()
        || output.file_name().is_none()
        || output.to_string_lossy().ends_with(std::path::is_separator)
    {
        return refuse("it is a folder; name a file".into());
    }
    let folder = output.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return refuse(format!("{} is not a folder", folder.display()));
    }
    // A device such as /dev/null is written in place.
    if (output.is_file() || !output.exists())
        && let Err(cause) = tempfile::tempfile_in(folder)
    {
        return refuse(format!("no file can be made in {}: {}", folder.display(), cause.kind()));
    }
    let Ok(existing) = output.canonicalize() else { return Ok(()) };
    match files::was_read(output)
        || inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == existing))
    {
        true => refuse("it is also an input; name another file".into()),
        false => Ok(()),
    }
}

/// The pack that writing to `output` would replace. One that is too new to read may hold measured timings.
pub fn existing_pack(output: &Path) -> Result<Option<Pack>> {
    match output.is_file().then(|| Pack::open(output)) {
        Some(Err(error @ kernelpack::Error::NewerFormat { .. })) => {
            Err(Error::input(error).at(format_args!("will not replace {}", output.display())))
        }
        opened => Ok(opened.and_then(Result::ok)),
    }
}
