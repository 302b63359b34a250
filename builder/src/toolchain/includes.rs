//! What a compiler's preprocessor read for one configuration, by its own account.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::{Digest, files};

/// Follows the text that is preprocessed. Output without it was cut short, as by a missing header.
pub(crate) const LAST_LINE: &str = "kernelpack_end_of_source";
/// nvcc includes this in front of every source, from the folder of its own headers.
const TOOLKIT_HEADER: &str = "cuda_runtime.h";

pub(crate) struct Includes {
    /// The user's headers, in the order in which they were first read.
    pub headers: Vec<PathBuf>,
    /// Of the preprocessed text, if that is whole. It also tells what `__has_include` did not find.
    code: Option<Digest>,
}

impl Includes {
    /// Reads the line markers of preprocessed text. The first names the source, as does `name`. What lies in the
    /// compiler's own `folders`, or is marked as the system's, is not the user's.
    pub fn read(preprocessed: &[u8], name: &str, folders: &[PathBuf]) -> Self {
        let (mut code, mut files) = (Vec::new(), Vec::<(PathBuf, bool)>::new());
        for line in preprocessed.split(|&byte| byte == b'\n') {
            match marker(line) {
                Some((path, _)) if files.iter().rev().any(|(known, _)| *known == path) => {}
                Some(file) => files.push(file),
                None => code.push(line),
            }
        }
        let toolkit = files.iter().find(|(path, _)| path.ends_with(TOOLKIT_HEADER));
        let toolkit = toolkit.filter(|_| folders.is_empty()).and_then(|(path, _)| path.parent());
        let is_compilers = |path: &Path| {
            folders.iter().map(PathBuf::as_path).chain(toolkit).any(|folder| path.starts_with(folder))
        };
        let headers = files.iter().skip(1).filter(|(path, is_system)| !is_system && !is_compilers(path));
        let headers = headers.map(|(path, _)| path.clone()).filter(|path| path != Path::new(name));
        let headers: Vec<_> = headers.filter(|path| path.is_file()).collect();
        headers.iter().for_each(|path| files::count_as_read(path));
        let is_whole = code.iter().any(|line| line.trim_ascii() == LAST_LINE.as_bytes());
        Self { headers, code: is_whole.then(|| Digest::of_bytes(code)) }
    }

    /// Whether the preprocessor reached the end of the source.
    pub fn is_whole(&self) -> bool {
        self.code.is_some()
    }

    /// Names all that the compiler would read. The headers' own bytes count too, since preprocessed text lacks the
    /// macros that a `#pragma` names. `None` if that is not known.
    pub fn digest(&self) -> Option<Digest> {
        let header =
            |path: &PathBuf| Some((path.to_str()?.to_owned(), Digest::of_bytes([&*fs::read(path).ok()?])));
        let headers: Vec<_> = self.headers.iter().map(header).collect::<Option<_>>()?;
        Some(Digest::of(&(self.code.as_ref()?, headers)))
    }
}

/// The file of `#line 1 "a.h"` or of `# 1 "a.h" 1 3`, and whether the flag 3 makes it a system header.
fn marker(line: &[u8]) -> Option<(PathBuf, bool)> {
    let rest = str::from_utf8(line.strip_prefix(b"#")?).ok()?;
    let (number, rest) = rest.trim_start_matches("line").split_once('"')?;
    let (name, flags) = rest.rsplit_once('"').filter(|_| number.trim().parse::<u64>().is_ok())?;
    Some((unescaped(name)?.into(), flags.split_whitespace().any(|flag| flag == "3")))
}

/// The contents of a C string, in which a backslash precedes a character or a byte's three octal digits.
fn unescaped(mut name: &str) -> Option<String> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = name.split_once('\\') {
        let octal = rest.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.extend(plain.bytes().chain(octal.or(rest.bytes().next())));
        name = rest.get(if octal.is_some() { 3 } else { 1 }..)?;
    }
    String::from_utf8([&bytes, name.as_bytes()].concat()).ok()
}
