//! The examples, built outside the checkout in each of the ways that the manual gives.

use std::fs;

use xshell::cmd;

use crate::prefix::{CAPI, CHECKOUT, STRICT, cmake, cuda_headers, install, scratch};

const LINEAR: &str = "16 0\n25 0";

#[test]
fn cmake_builds_both_examples_and_they_run() {
    let (shell, _folder) = scratch();
    let (prefix, cmake, cuda) = (install(&shell), cmake(), cuda_headers());
    let driver = kernelpack_standin::driver_folder().unwrap();
    cmd!(shell, "cp -r {CAPI}/examples source").run().unwrap();
    let log = cmd!(shell, "{cmake} -S source -B build -DCMAKE_PREFIX_PATH={prefix}")
        .args([
            format!("-DCMAKE_INCLUDE_PATH={}", cuda.display()),
            format!("-DCMAKE_LIBRARY_PATH={}", driver.display()),
        ])
        .read()
        .unwrap();
    cmd!(shell, "{cmake} --build build").ignore_stdout().run().unwrap();

    let packs =
        log.lines().find_map(|line| line.strip_prefix("-- Run each example with a pack from ")).unwrap();
    assert_eq!(cmd!(shell, "build/linear {packs}/ampere.kpack").read().unwrap(), LINEAR);
    assert_eq!(cmd!(shell, "build/edges {packs}/ampere.kpack").read().unwrap(), "4 0\n0 8");
    let is_shared =
        |name| cmd!(shell, "readelf -d build/{name}").read().unwrap().contains("[libkernelpack.so.1]");
    assert_eq!(["linear", "edges"].map(is_shared), [true, false]);
}

#[test]
fn cmake_takes_this_release_for_earlier_ones_only() {
    let (shell, _folder) = scratch();
    let (prefix, cmake) = (install(&shell), cmake());
    let is_found = |version: &str| {
        let project = "cmake_minimum_required(VERSION 3.19)\nproject(app NONE)";
        shell
            .write_file("CMakeLists.txt", format!("{project}\nfind_package(kernelpack {version} REQUIRED)"))
            .unwrap();
        cmd!(shell, "{cmake} --fresh -B build -DCMAKE_PREFIX_PATH={prefix}").output().is_ok()
    };
    let exact = concat!(env!("CARGO_PKG_VERSION"), " EXACT");
    assert_eq!(["", "0.0.1", exact, "0.0.1...99"].map(is_found), [true; 4]);
    assert_eq!(["99", "0.0.1 EXACT", "0.0.1...0.0.2"].map(is_found), [false; 3]);
}

#[test]
fn pkg_config_builds_a_shared_and_a_static_program() {
    let (shell, _folder) = scratch();
    let (prefix, cuda, driver) =
        (install(&shell), cuda_headers(), kernelpack_standin::driver_folder().unwrap());
    shell.set_var("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let ask = |options: &[&str]| cmd!(shell, "pkg-config {options...} kernelpack").read().unwrap();
    assert_eq!(ask(&["--modversion"]), env!("CARGO_PKG_VERSION"));

    let (packs, libraries) = (ask(&["--variable=packdir"]), ask(&["--variable=libdir"]));
    let shared = format!("{} -Wl,-rpath,{libraries}", ask(&["--cflags", "--libs"]));
    let archive =
        format!("{libraries}/libkernelpack.a -Wl,--as-needed {}", ask(&["--cflags", "--libs", "--static"]));
    // The static program has no path to the shared library, so it would not start if it needed that.
    for flags in [shared, archive] {
        let flags = flags.split_whitespace();
        cmd!(
            shell,
            "cc -std=c99 {STRICT...} {CAPI}/examples/linear.c {flags...} -isystem {cuda} -L {driver} -lcuda"
        )
        .run()
        .unwrap();
        assert_eq!(cmd!(shell, "./a.out {packs}/ampere.kpack").read().unwrap(), LINEAR);
    }
}

#[test]
fn a_wrong_command_installs_nothing() {
    let (shell, folder) = scratch();
    for (arguments, status, words) in [
        (&["--from", ".", "prefix"][..], 1, "has no libkernelpack_capi.so"),
        (&["--prefix=prefix"], 2, "usage"),
        (&["prefix", "--from"], 2, "usage"),
        (&["prefix", "another"], 2, "usage"),
    ] {
        let output =
            cmd!(shell, "{CHECKOUT}/runtime/install {arguments...}").ignore_status().output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{arguments:?}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_manuals_code_is_from_programs_that_are_run() {
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let files =
        ["examples", "tests/programs"].map(|folder| fs::read_dir(format!("{CAPI}/{folder}")).unwrap());
    let sources = Vec::from_iter(
        files.into_iter().flatten().map(|file| words(&fs::read_to_string(file.unwrap().path()).unwrap())),
    );
    let blocks =
        include_str!("../../../../docs/c.md").split("```").filter_map(|block| block.split_once('\n'));
    let code = Vec::from_iter(blocks.filter(|(language, _)| ["c", "cpp", "cmake"].contains(language)));
    assert!(!code.is_empty());
    for (_, block) in code {
        assert!(sources.iter().any(|source| source.contains(&words(block))), "no program has:\n{block}");
    }
}
