//! Within each crate a module uses only those below it, and nothing reaches into an operation's folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// A crate's sources, its modules from the top row down, and the names that any of them may take from its root.
struct Crate {
    folder: &'static str,
    rows: &'static [&'static [&'static str]],
    from_root: &'static [&'static str],
}

#[rustfmt::skip]
const CRATES: [Crate; 3] = [
    Crate {
        folder: "src",
        rows: &[
            &["commands"], &["pipeline"], &["pack"], &["ops"], &["operation"], &["device", "learn", "model"],
            &["toolchain"], &["input"], &["support"],
        ],
        from_root: &["Context", "Error", "Result"],
    },
    Crate {
        folder: "kernels/src",
        rows: &[&["ops", "rates"], &["tiled", "streaming"], &["launch", "config"], &["ptx"]],
        from_root: &[],
    },
    Crate {
        folder: "../runtime/src",
        rows: &[
            &["cudarc_0_19", "build"], &["cuda"], &["launcher", "recorder"], &["planner"], &["pack", "problem"],
            &["format"], &["weights"], &["element", "error"], &["gpu"], &["types"],
        ],
        from_root: &[],
    },
];

/// Each file's path within the folder, and its code without comments and without its unit tests.
fn sources(folder: &str) -> Vec<(Vec<String>, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let (mut waiting, mut sources) = (vec![PathBuf::new()], Vec::new());
    while let Some(path) = waiting.pop() {
        if root.join(&path).is_dir() {
            waiting.extend(
                fs::read_dir(root.join(&path)).unwrap().map(|one| path.join(one.unwrap().file_name())),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("tests.rs") {
            let text = fs::read_to_string(root.join(&path)).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" ");
            let parts = path.with_extension("");
            sources.push((parts.iter().map(|part| part.to_str().unwrap().to_owned()).collect(), code));
        }
    }
    sources
}

/// The paths that the start of a text spells: `a::{b, c::d}` has `a::b` and `a::c::d`.
fn paths(text: &mut &str) -> Vec<Vec<String>> {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('{') {
        let mut all = Vec::new();
        *text = rest;
        while !text.trim_start().starts_with('}') {
            all.extend(paths(text));
            *text = text[text.find([',', '}']).unwrap()..].trim_start_matches(',');
        }
        *text = &text.trim_start()[1..];
        return all;
    }
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    *text = rest.strip_prefix("::").unwrap_or(rest);
    let tails = if rest.starts_with("::") { paths(text) } else { vec![Vec::new()] };
    tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect()
}

/// What a file names through `crate` or `super`, as paths from the crate's root.
fn used(file: &[String], code: &str) -> Vec<Vec<String>> {
    let module = file.strip_suffix(&["mod".into()]).unwrap_or(file);
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    let starts = starts.filter(|&(at, _)| !code[..at].ends_with([':', '$']));
    let resolve = |path: Vec<String>| match path.iter().take_while(|part| *part == "super").count() {
        0 => path[1..].to_vec(),
        ups => [&module[..module.len() - ups], &path[ups..]].concat(),
    };
    starts.flat_map(|(at, _)| paths(&mut &code[at..])).map(resolve).collect()
}

/// What a file uses though its module does not stand above that.
fn breaches(Crate { rows, from_root, .. }: &Crate, file: &[String], code: &str) -> Vec<String> {
    let row = |module: &str| rows.iter().position(|row| row.contains(&module));
    let own = row(&file[0]).unwrap_or_else(|| panic!("give the module `{}` its row", file[0]));
    let is_allowed = |name: &str| name == file[0] || from_root.contains(&name) || row(name) > Some(own);
    let wrong = used(file, code).into_iter().filter(|path| !is_allowed(&path[0]));
    wrong.map(|path| format!("{} uses {}", file.join("/"), path.join("::"))).collect()
}

#[test]
fn a_module_uses_only_those_below_it() {
    for one in &CRATES {
        let files = sources(one.folder).into_iter().filter(|(file, _)| !["lib", "bin"].contains(&&*file[0]));
        let wrong: Vec<_> = files.flat_map(|(file, code)| breaches(one, &file, &code)).collect();
        assert_eq!(wrong, Vec::<String>::new(), "in {}", one.folder);
    }
}

#[test]
fn every_way_of_reaching_upwards_is_seen() {
    let found = |file: [&str; 2], code| breaches(&CRATES[0], &file.map(String::from), code);
    let code =
        "use crate::{Error, input::{gpu as g, toml::Node}, ops::{self, gemm}}; crate::profile::starter()";
    assert_eq!(
        found(["device", "bundle"], code),
        [
            "device/bundle uses ops::self",
            "device/bundle uses ops::gemm",
            "device/bundle uses profile::starter"
        ]
    );
    assert_eq!(found(["device", "mod"], "use super::learn;"), ["device/mod uses learn"]);
    assert_eq!(found(["device", "x"], "use super::{Device}; super::super::pack"), ["device/x uses pack"]);
}

#[test]
fn only_the_registry_names_a_built_in_operation() {
    let sources = sources("src");
    let is_kind =
        |(file, code): &&(Vec<String>, String)| file[0] == "ops" && code.contains("static KIND: Catalogue");
    let folders: Vec<_> = sources.iter().filter(is_kind).map(|(file, _)| &file[1]).collect();
    assert!(folders.len() >= 4, "{folders:?}");
    for (file, code) in sources.iter().filter(|(file, _)| !["lib", "bin"].contains(&&*file[0])) {
        for path in used(file, code) {
            let is_inside = path[0] == "ops" && path.get(1).is_some_and(|name| folders.contains(&name));
            assert!(
                !is_inside || file.starts_with(&path[..2]),
                "{} uses {}",
                file.join("/"),
                path.join("::")
            );
        }
    }
}
