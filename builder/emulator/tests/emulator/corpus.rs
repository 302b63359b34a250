//! Kernels that compilers emitted: they give exact results as they are, and the right fault once broken.

use std::path::PathBuf;

use kernelpack_emulator::Options;

use crate::case::{Case, fixtures};

/// `KERNELPACK_CORPUS` names another folder of cases.
#[test]
fn every_case_gives_its_exact_results_in_any_order() {
    let root = std::env::var_os("KERNELPACK_CORPUS").map_or_else(fixtures, PathBuf::from);
    let folders = std::fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.join("case.json").exists()).collect();
    assert!(!folders.is_empty());
    let mut failures = Vec::new();
    for folder in folders {
        let case = Case::read(&folder);
        let run = |seed| case.run(&Options { seed, hazards: seed > 0, ..Options::default() }).err();
        failures.extend((0..4).find_map(run).map(|error| format!("{}: {error}", folder.display())));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
