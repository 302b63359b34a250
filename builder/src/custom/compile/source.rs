//! A CUDA C++ source: what it depends on, and the text that a compiler gets for one configuration.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use kernelpack::format::Target;

use super::{
    Options, Setting,
    compiler::{Outcome, Unit},
    words,
};
use crate::{Error, Result, digest::Digest, files, profile::Place};

/// Kernel Tuner makes a constant of a tunable that has this in its name, since `#pragma unroll` expands no macro.
const UNROLL: &str = "loop_unroll_factor";
/// The lines of a compiler's message that are kept.
const MESSAGE_LINES: usize = 12;

pub(in crate::custom) struct Source {
    /// The file's name without its folder, which must not find its way into a pack.
    name: String,
    text: String,
    /// Its own folder is the first to include from.
    options: Options,
    /// Of the text, and of every header of the user's that it may include.
    pub digest: Digest,
    /// False if some `#include` names its file by a macro, so that the digest may miss one.
    is_traced: bool,
    /// Every word in those files.
    words: BTreeSet<String>,
}

impl Source {
    pub fn read(path: &Path, mut options: Options) -> Result<Self> {
        let text = files::read_text(path)?;
        if text.contains('\0') {
            return Err(Error::input("this is not source text").at(path.display()));
        }
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        options.include.insert(0, folder.to_owned());
        let (texts, is_traced) = with_headers(folder, &text, &options.include);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            // A compiler would take a name that starts with a hyphen for an option.
            name: name
                .trim_start_matches('-')
                .replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_"),
            digest: Digest::of_bytes(texts.iter().map(String::as_bytes)),
            words: texts.iter().flat_map(|text| words(text)).map(String::from).collect(),
            text,
            options,
            is_traced,
        })
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.words.contains(word)
    }

    /// The entry's name in the PTX, and the PTX.
    pub(super) fn compile(
        &self,
        entry: &str,
        defines: &[Setting],
        target: Target,
        place: &Place,
    ) -> Result<(String, String)> {
        let unit =
            Unit { name: &self.name, text: &self.configured(defines), entry, target, options: &self.options };
        let Outcome { log, kernel } = unit.compile(self.is_traced.then_some(&self.digest))?;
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
        let macros: String = macros.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
        let constants: String =
            unrolls.iter().map(|(name, value)| format!("constexpr int {name} = {value};\n")).collect();
        // A factor of 0 leaves the loop to the compiler.
        let is_dropped = |line: &str| {
            let is_of = |name: &str| {
                line.trim_start().starts_with('#') && words(line).take(3).eq(["pragma", "unroll", name])
            };
            unrolls.iter().any(|(name, value)| value == "0" && is_of(name))
        };
        let text: String =
            self.text.lines().flat_map(|line| [if is_dropped(line) { "" } else { line }, "\n"]).collect();
        format!("#define kernel_tuner 1\n{macros}{constants}#line 1\n{text}\n{macros}")
    }
}

/// A text and all the headers in these folders that it names, under any condition, and whether that is all.
fn with_headers(folder: &Path, text: &str, include: &[PathBuf]) -> (Vec<String>, bool) {
    let (mut files, mut seen, mut is_traced) =
        (vec![(folder.to_owned(), text.to_owned())], BTreeSet::new(), true);
    let mut next = 0;
    while let Some((folder, text)) = files.get(next).cloned() {
        next += 1;
        let directives = text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
        for operand in directives.filter_map(|directive| directive.trim_start().strip_prefix("include")) {
            let name =
                operand.trim_start().strip_prefix(['"', '<']).and_then(|rest| rest.split(['"', '>']).next());
            is_traced &= name.is_some();
            let places = [&folder].into_iter().chain(include).filter_map(|folder| Some(folder.join(name?)));
            for path in places.filter(|path| path.is_file()) {
                if seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                    files::count_as_read(&path);
                    let text =
                        String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).replace("\r\n", "\n");
                    files.push((path.parent().unwrap_or(&folder).to_owned(), text));
                }
            }
        }
    }
    (files.into_iter().map(|(_, text)| text).collect(), is_traced)
}
