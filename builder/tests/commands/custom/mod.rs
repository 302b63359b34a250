//! A user's own kernels: `[[custom]]` groups, from the profile to the verified pack.

mod arguments;
mod comparing;
mod compiling;
mod field_reports;
mod guards;
mod headers;
mod merging;
mod mistakes;
mod packing;
mod running;
pub mod triton;
mod tuner;
mod unverified;

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
};

use kernelpack_builder::toolchain::{Toolchain, VERSION};

use crate::sandbox::Sandbox;

const BUILD: &str = "build p.toml -o p.kpack --no-ptxas";

/// `y = 2 x`. The tests vary this source and this profile.
const SOURCE: &str = "
__global__ void twice(float* y, const float* x, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
__global__ void plain(float* y, const float* x, int n) { y[blockIdx.x] = x[blockIdx.x] + x[blockIdx.x]; }
";
const PROFILE: &str = r#"gpus = ["t4"]
tree = { samples = 200 }

[[custom]]
name = "twice"
source = "k.cu"
dimensions = ["n"]
shapes = [100, 300]
tunables = { BLOCK = [32, 64] }
grid = "ceil_div(n, BLOCK)"
block = "BLOCK"
arguments = [
    { name = "y", type = "f32", access = "out", length = "n" },
    { name = "x", type = "f32", length = "n" },
    { name = "n", type = "s32" },
]
reference = { entry = "plain", grid = "n", block = 1 }
"#;

/// A sandbox with [`SOURCE`], [`PROFILE`] and the installed toolchain. Without one the test is skipped.
pub fn with_toolchain() -> Option<Sandbox> {
    let Some(nvrtc) = Toolchain::in_cache().unwrap().nvrtc() else {
        // The harness would swallow `eprintln!`.
        io::stderr().write_all(b"SKIPPED a test of custom kernels: run tests/install-tools\n").unwrap();
        return None;
    };
    let sandbox = without_toolchain();
    let toolchains = nvrtc.ancestors().find(|folder| folder.ends_with(VERSION)).unwrap().parent().unwrap();
    fs::create_dir_all(sandbox.path("cache/kernelpack")).unwrap();
    symlink(toolchains, sandbox.path("cache/kernelpack/toolchain")).unwrap();
    Some(sandbox)
}

fn without_toolchain() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", SOURCE);
    sandbox.write("p.toml", PROFILE);
    sandbox
}

#[track_caller]
fn changed(text: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(text.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "there is no {old}");
        text.replacen(old, new, 1)
    })
}

/// The configuration that `p.kpack` chooses for an operation and its arguments.
fn choice(sandbox: &Sandbox, call: &str) -> String {
    sandbox.text(&format!("dump p.kpack custom {call} --format params")).trim().to_owned()
}
