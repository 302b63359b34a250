//! A CUDA C++ source: what it depends on, and the text that a compiler gets for one configuration.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;
use kernelpack::format::Target;
use rayon::prelude::*;

use super::{Options, Setting, is_word, words};
use crate::{
    Error, Result,
    input::toml::Place,
    support::{Digest, files},
    toolchain::{
        compiler::{Compilation, Compiler, Unit},
        includes::Includes,
    },
};

/// Kernel Tuner makes a constant of a tunable that has this in its name, since `#pragma unroll` expands no macro.
const UNROLL: &str = "loop_unroll_factor";
/// The lines of a compiler's message that are kept.
const MESSAGE_LINES: usize = 12;

pub(in crate::ops::custom) struct Source {
    /// The file's name without its folder, which must not find its way into a pack.
    name: String,
    folder: PathBuf,
    text: String,
    /// Its own folder is the first to include from.
    options: Options,
    /// Of the text, and of the user's headers that it was seen to include.
    pub digest: Digest,
    /// Every word in those files.
    words: BTreeSet<String>,
    /// Whether the preprocessor reached its end in some sample, so that a word which was not seen is not there.
    is_traced: bool,
    /// Why the preprocessor did not run, such as that this machine has no compiler.
    pub untraced: Option<Error>,
}

impl Source {
    /// Has the preprocessor find the headers in each of some sample configurations.
    pub fn read(path: &Path, mut options: Options, samples: &[(Vec<Setting>, Target)]) -> Result<Self> {
        let (text, folder) = (files::read_text(path)?, path.parent().unwrap_or(Path::new("")));
        options.include.insert(0, if folder.as_os_str().is_empty() { ".".into() } else { folder.into() });
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut source = Self {
            // A compiler would take a name that starts with a hyphen for an option.
            name: name
                .trim_start_matches('-')
                .replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_"),
            folder: folder.into(),
            digest: Digest::of_bytes([]),
            words: BTreeSet::new(),
            is_traced: false,
            untraced: None,
            text,
            options,
        };
        let trace = |(defines, target): &(Vec<Setting>, Target)| {
            source.unit(&source.configured(defines), "0", *target).includes()
        };
        let traces = samples.par_iter().map(trace).collect::<Result<Vec<_>>>();
        let traces = traces.map_err(|error| source.untraced = Some(error)).unwrap_or_default();
        source.is_traced = traces.iter().any(Includes::is_whole);
        let mut seen = BTreeSet::new();
        let headers = traces.iter().flat_map(|trace| &trace.headers);
        let headers = headers.filter(|path| seen.insert(path.canonicalize().ok()));
        let headers = headers.map(|path| read_header(path, source.options.compiler));
        let texts = [Ok(source.text.clone())].into_iter().chain(headers).collect::<Result<Vec<_>>>()?;
        source.digest = Digest::of_bytes(texts.iter().map(String::as_bytes));
        source.words = texts.iter().flat_map(|text| words(text)).map(String::from).collect();
        Ok(source)
    }

    fn unit<'a>(&'a self, text: &'a str, entry: &'a str, target: Target) -> Unit<'a> {
        Unit { name: &self.name, folder: &self.folder, text, entry, target, options: &self.options }
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.words.contains(word)
    }

    pub fn may_mention(&self, word: &str) -> bool {
        self.mentions(word) || !self.is_traced
    }

    /// The entry's name in the PTX, and the PTX.
    pub(super) fn compile(
        &self,
        entry: &str,
        defines: &[Setting],
        target: Target,
        place: &Place,
    ) -> Result<(String, String)> {
        let Compilation { log, kernel } = self.unit(&self.configured(defines), entry, target).compile()?;
        for (name, _) in defines {
            let phrases = [
                format!("redefinition of macro \"{name}\""),
                format!("\"{name}\" redefined"),
                format!("'{name}' redefined"),
            ];
            if let Some(line) = log.lines().find(|line| phrases.iter().any(|phrase| line.contains(phrase))) {
                return Err(place.error(format_args!(
                    "{} redefines `{name}`, so its kernels would not get the profile's values; put the \
                     definition under `#ifndef {name}`\n{line}",
                    self.name
                )));
            }
        }
        kernel.ok_or_else(|| {
            let first = log.lines().position(|line| line.contains("error")).unwrap_or(0);
            let lines = log.lines().skip(first).filter(|line| !line.trim().is_empty()).take(MESSAGE_LINES);
            Error::failed(format!("it does not compile: {}", lines.collect::<Vec<_>>().join("\n")))
        })
    }

    /// The text between two copies of the defines. The compiler warns of the second if the text has changed one.
    fn configured(&self, defines: &[Setting]) -> String {
        let (unrolls, macros): (Vec<_>, Vec<_>) = defines.iter().partition(|(name, _)| name.contains(UNROLL));
        let macros: String = macros.into_iter().map(definition).collect();
        let constants: String =
            unrolls.iter().map(|(name, value)| format!("constexpr int {name} = {value};\n")).collect();
        // A factor of 0 leaves the loop to the compiler.
        let is_dropped = |line: &str| {
            let is_of = |name: &str| {
                line.trim_start().starts_with('#') && words(line).take(3).eq(["pragma", "unroll", name])
            };
            unrolls.iter().any(|(name, value)| value == "0" && is_of(name))
        };
        let [hide, restore] = self.hiding(defines);
        let configured = |(number, line): (usize, &str)| match directive(line) {
            _ if is_dropped(line) => "\n".to_owned(),
            Some(("include", rest)) if self.is_library(rest) => {
                format!("{hide}#line {number}\n{line}\n{restore}#line {}\n", number + 1)
            }
            // The lines that were added to a branch are counted even if it is skipped.
            Some(("else" | "elif" | "endif", rest)) if !is_continued(rest) => {
                format!("{line}\n#line {}\n", number + 1)
            }
            _ => format!("{line}\n"),
        };
        let text: String = (1..).zip(self.text.lines()).map(configured).collect();
        format!("#define kernel_tuner 1\n{macros}{constants}#line 1 \"{}\"\n{text}\n{macros}", self.name)
    }

    /// The lines that hide the macros from a library's header, which may have its own `h` or `BLOCK_THREADS`, and those that
    /// bring them back. One with an underscore that the user's files never mention can only be meant for such a header.
    fn hiding(&self, defines: &[Setting]) -> [String; 2] {
        let hidden = || {
            defines
                .iter()
                .filter(|(name, _)| !name.contains(UNROLL) && (!name.contains('_') || self.may_mention(name)))
        };
        let restore: String = hidden().map(definition).collect();
        // NVRTC has no `push_macro`. Defining them again first shows whether the text has changed one.
        [hidden().fold(restore.clone(), |lines, (name, _)| format!("{lines}#undef {name}\n")), restore]
    }

    /// Whether what follows `#include` names a header that is in none of the user's folders.
    fn is_library(&self, rest: &str) -> bool {
        let name = rest.trim_start().strip_prefix(['<', '"']).and_then(|name| name.split(['>', '"']).next());
        name.is_some_and(|name| {
            !is_continued(rest) && self.options.include.iter().all(|folder| !folder.join(name).is_file())
        })
    }
}

fn definition((name, value): &Setting) -> String {
    format!("#define {name} {value}\n")
}

/// The name of a preprocessor's directive, and the rest of its line.
fn directive(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start().strip_prefix('#')?.trim_start();
    Some(line.split_at(line.find(|c| !is_word(c)).unwrap_or(line.len())))
}

/// Whether a directive goes on in the next line.
fn is_continued(rest: &str) -> bool {
    rest.trim_end().ends_with('\\') || rest.rfind("/*") > rest.rfind("*/")
}

/// NVRTC reads a header for itself, and would only say that its first token is unknown.
fn read_header(path: &Path, compiler: Compiler) -> Result<String> {
    let has_mark = fs::read(path).is_ok_and(|bytes| Encoding::for_bom(&bytes).is_some());
    if has_mark && matches!(compiler, Compiler::Nvrtc) {
        let cause = "NVRTC takes no header with a byte-order mark; save it as UTF-8 without a signature";
        return Err(Error::input(cause).at(path.display()));
    }
    files::read_text(path)
}
