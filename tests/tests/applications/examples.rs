//! The example applications, run as processes.

use std::{fs, os::unix::fs::symlink, process::Command};

use kernelpack_standin::{Failure, Settings, environment};

fn first_gemm() -> Command {
    Command::new(env!("CARGO_BIN_EXE_gemm"))
}

#[test]
fn the_first_gemm_is_right_and_is_the_one_in_the_readme() {
    let output = first_gemm().envs(environment("a100", &Settings::default()).unwrap()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "768\n", "{output:?}");
    let (_, code) = include_str!("../../examples/gemm.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../../README.md").contains(code));
}

/// A panic would end an application that is built with `panic = "abort"`.
#[test]
fn a_missing_driver_or_a_stub_of_it_is_an_error_and_no_panic() {
    let check = |command: &mut Command, cause: &str| {
        let output = command.output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && complaint.contains(cause), "{output:?}");
        assert!(!complaint.contains("panicked"), "{complaint}");
    };
    const STUB_LIBRARY: u32 = 34;
    let failures = vec![Failure::new("cuInit", STUB_LIBRARY)];
    check(
        first_gemm().envs(environment("a100", &Settings { failures, ..Settings::default() }).unwrap()),
        "34",
    );

    // Any library of that name that has none of the driver's functions.
    let (folder, maps) = (tempfile::tempdir().unwrap(), fs::read_to_string("/proc/self/maps").unwrap());
    let library = maps.split_whitespace().find(|word| word.contains("/libgcc_s")).unwrap();
    symlink(library, folder.path().join("libcuda.so")).unwrap();
    check(first_gemm().env("LD_LIBRARY_PATH", folder.path()), "it lacks cu");

    if fs::exists("/proc/driver/nvidia").unwrap() {
        kernelpack_tests::skipped("running without a driver", "this machine has one");
    } else {
        check(first_gemm().env_remove("LD_LIBRARY_PATH"), "was not found");
    }
}
