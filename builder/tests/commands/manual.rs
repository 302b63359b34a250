//! The manual's commands and profiles. Its Rust is compiled by `kernelpack-tests`.

use std::{fs, path::PathBuf};

use kernelpack::Pack;
use kernelpack_builder::profile::Profile;
use kernelpack_profiles::GpuSpec;

use crate::{
    custom::{triton::with_triton, with_toolchain},
    sandbox::Sandbox,
};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A page's blocks of code in one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(String::from).collect()
}

/// The arguments of each `kernelpack` command on a page.
fn commands(page: &str) -> Vec<String> {
    let script = [blocks(page, "sh"), blocks(page, "console")].concat().concat().replace("\\\n", "");
    let lines = script.lines().filter_map(|line| line.trim_start_matches("$ ").strip_prefix("kernelpack "));
    lines.map(|line| line.split(['#', '>', '|']).next().unwrap().trim().replace('"', "'")).collect()
}

#[test]
fn every_command_in_it_is_understood() {
    let pages = fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let pages = pages.map(|page| format!("docs/{}", page.unwrap().file_name().display()));
    let (sandbox, commands) = (Sandbox::new(), Vec::from_iter(pages.flat_map(|page| commands(&page))));
    assert!(commands.len() > 40);
    // Whatever stands before `--help` must parse.
    commands.iter().for_each(|command| _ = sandbox.text(&format!("{command} --help")));
    sandbox.fails("inspect p.kpack --kernel --help", 2, "unexpected argument");
}

#[test]
fn the_readmes_commands_build_a_pack_in_an_empty_folder() {
    let sandbox = Sandbox::new();
    commands("README.md").iter().for_each(|command| _ = sandbox.text(command));
    assert!(sandbox.text("inspect kernels.kpack").contains("gemm/f16/NT"));
}

#[test]
fn its_profiles_and_its_specification_are_valid() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("shapes")).unwrap();
    sandbox.write("conv.csv", "channels,size,filters,window\n8,9x9,8,3");
    for (page, before) in [
        ("profiles", ""),
        ("convolution", "gpus = 'a100'\n"),
        ("pooling", "gpus = 'a100'\n"),
        ("rows", "gpus = 'a100'\n"),
        ("attention", "gpus = 'a100'\n"),
        ("runtime", "gpus = 'a100'\n"),
    ] {
        sandbox.write("shapes/gemm.csv", "dtype,layout,m,n,k\nf16,NT,1,2,3");
        let text = blocks(&format!("docs/{page}.md"), "toml").pop().unwrap();
        Profile::parse(&sandbox.path("p.toml"), &format!("{before}{text}")).map(drop).unwrap();
    }
    GpuSpec::parse(&blocks("docs/gpus.md", "toml")[0]).unwrap();
}

#[test]
fn its_own_kernel_builds_into_the_pack_that_its_rust_is_compiled_against() {
    const PAGE: &str = "docs/custom-kernels.md";
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("axpy.cu", &blocks(PAGE, "cuda")[0]);
    sandbox.write("kernels.toml", &blocks(PAGE, "toml")[0]);
    commands(PAGE).iter().filter(|line| *line != "toolchain install").for_each(|line| _ = sandbox.text(line));
    sandbox.text(&format!("check kernels.toml '{ROOT}/tests/examples/kernels.kpack'"));
}

#[test]
fn its_triton_kernel_is_the_same_operation() {
    const PAGE: &str = "docs/triton.md";
    let Some(sandbox) = with_triton() else { return };
    sandbox.write("axpy.py", &blocks(PAGE, "python")[0]);
    sandbox.write("kernels.toml", &blocks(PAGE, "toml")[0]);
    commands(PAGE).iter().filter(|line| *line != "toolchain install").for_each(|line| _ = sandbox.text(line));
    let interface = |pack: PathBuf| Pack::open(pack).unwrap().directory().operations[0].0.clone();
    assert_eq!(
        interface(sandbox.path("kernels.kpack")),
        interface(format!("{ROOT}/tests/examples/kernels.kpack").into())
    );
}
