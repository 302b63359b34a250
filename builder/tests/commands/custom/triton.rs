//! Kernels in Triton, compiled by the user's Python.

use std::{
    io::{self, Write},
    process::Command,
};

use kernelpack::{
    DType::{F16, F32},
    Pack,
    format::{Argument, Memory},
};
use kernelpack_builder::toolchain::Toolchain;
use serde_json::Value;

use super::{changed, choice, with_toolchain};
use crate::sandbox::{Sandbox, each};

const BUILD: &str = "build p.toml -o p.kpack";
const PROFILE: &str = r#"gpus = ["a100"]
tree = { samples = 200 }

[[custom]]
name = "twice"
source = "scaling.py"
dimensions = ["n"]
shapes = [1024, 4096]
grid = "ceil_div(n, BLOCK)"
constexprs = { TYPE = "tl.float32", bias_ptr = "None" }
arguments = [
    { name = "y_ptr", type = "f32", access = "out", length = "n" },
    { name = "x_ptr", type = "f32", length = "n" },
    { name = "n" },
    { name = "step", value = 1 },
]
reference = { entry = "plain", grid = "n" }
"#;

/// A sandbox with [`PROFILE`], whose Python has the Triton of `tests/install-tools`. Without that the test is skipped.
pub fn with_triton() -> Option<Sandbox> {
    let nvrtc = Toolchain::in_cache().unwrap().nvrtc().unwrap_or_default();
    let site =
        nvrtc.ancestors().map(|folder| folder.join("triton")).find(|site| site.join("triton").is_dir());
    let Some(site) = site else {
        io::stderr().write_all(b"SKIPPED a test of Triton kernels: run tests/install-tools\n").unwrap();
        return None;
    };
    let python =
        Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output().unwrap();
    let python = String::from_utf8(python.stdout).unwrap();
    let mut sandbox = with_toolchain()?;
    sandbox.environment.extend([("KERNELPACK_PYTHON", python.into()), ("PYTHONPATH", site.into())]);
    sandbox.write("scaling.py", include_str!("files/scaling.py"));
    sandbox.write("factors.py", "import triton.language as tl\nFACTOR = tl.constexpr(2)\n");
    sandbox.write("p.toml", PROFILE);
    Some(sandbox)
}

#[track_caller]
fn assert_doubles(sandbox: &Sandbox, count: usize) {
    let x = Vec::from_iter((0..count).map(|index| index as f64));
    sandbox.write_array("x.npy", F32, &[count], &x);
    sandbox.text(&format!("run p.kpack custom twice --shape {count} --input x_ptr=x.npy -o y.npy"));
    assert_eq!(sandbox.read_array("y.npy").values, Vec::from_iter(x.iter().map(|x| 2.0 * x)));
}

#[test]
fn a_list_stays_a_list_and_specialisations_become_guards() {
    let Some(sandbox) = with_triton() else { return };
    sandbox.text("sweep p.toml --log p.log");
    let timed = sandbox.text("export p.log -o /dev/stdout");
    assert!(timed.contains("size_1,BLOCK,num_warps,num_stages,divisible_by_16,"), "{timed}");
    assert_eq!(
        [",64,1,", ",256,4,", ",64,4,", ",256,1,"].map(|pair| timed.contains(pair)),
        [true, true, false, false]
    );
    let built = sandbox.json(&format!("{BUILD} --log p.log"));
    assert!(each(&built["kernels"], "cubins").iter().all(|cubins| cubins[0] == "sm_80"), "{built}");
    for (call, assumed) in [("4096", "buffers,n"), ("4095", "nothing"), ("4096 --alignment 4", "nothing")] {
        assert!(choice(&sandbox, &format!("twice --shape {call}")).ends_with(assumed), "{call}");
    }
    let ptx = |size| sandbox.text(&format!("dump p.kpack custom twice --shape {size}"));
    assert!(ptx(4096).contains("ld.global.v2") && !ptx(4095).contains("ld.global.v2"));
    assert!(!ptx(4096).contains(sandbox.path("").to_str().unwrap()));
    assert_doubles(&sandbox, 100);

    sandbox.text("check p.toml p.kpack");
    sandbox.write("factors.py", "import triton.language as tl\nFACTOR = tl.constexpr(3)\n");
    assert_eq!(sandbox.run("check p.toml p.kpack").status, 1);
}

#[test]
fn descriptors_are_made_on_the_device_by_programs_of_two_blocks() {
    let Some(sandbox) = with_triton() else { return };
    let changes = [
        ("a100", "h100"),
        ("grid = \"ceil_div(n, BLOCK)\"", "entry = 'tiles'\ngrid = 'ceil_div(n, 32 * ROWS)'"),
        (r#"{ name = "step", value = 1 },"#, ""),
        ("[1024, 4096]", "[4096]\nguards = ['n % 32 == 0', 'min(align_x_ptr, align_y_ptr) >= 16']"),
        (
            r#"constexprs = { TYPE = "tl.float32", bias_ptr = "None" }"#,
            "configurations = [{ ROWS = 16, num_ctas = 2 }]",
        ),
    ];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    sandbox.text(BUILD);
    let ptx = sandbox.text("dump p.kpack custom twice --shape 4096");
    assert!(ptx.contains("tensormap.replace") && ptx.contains(".reqnctapercluster 2"));
    assert_doubles(&sandbox, 32 * 37);
    let configuration = &Pack::open(sandbox.path("p.kpack")).unwrap().table(0).unwrap().configurations[0];
    let is_aligned =
        |one: &Argument| matches!(one, Argument::Pointer(to) if to.memory == Memory::AlignedWorkspace);
    assert!(configuration.launches().all(|launch| launch.arguments.iter().any(is_aligned)));
}

#[test]
fn ptx_that_is_too_new_for_the_toolchain_gets_tritons_assembler() {
    let Some(sandbox) = with_triton() else { return };
    let newer = "target = 'sm_90a'\nconfigurations = 'narrow'\nconstexprs = { ptx_version = 90, ";
    sandbox.write("p.toml", changed(PROFILE, &[("constexprs = { ", newer), ("a100", "h100")]));
    let ran = sandbox.run(&format!("{BUILD} --json"));
    assert!(
        ran.stderr.contains("CUDA 13.0, which ptxas 12.9.86 cannot read; its cubins are from ptxas 13."),
        "{ran:?}"
    );
    let built: Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert!(each(&built["kernels"], "cubins").iter().all(|cubins| cubins[0] == "sm_90a"));
    assert!(choice(&sandbox, "twice --shape 64").starts_with("BLOCK=32 "));
}

#[test]
fn all_that_a_kernel_depends_on_reaches_each_step() {
    let Some(sandbox) = with_triton() else { return };
    sandbox.write("roundabout.py", include_str!("files/roundabout.py"));
    sandbox.write("factor.json", "2");
    let steps = "tunables = { ON = [true] }
        restrictions = ['BLOCK == 64']
        steps = [{ entry = 'copy', grid = 'ceil_div(n, BLOCK)' }, { entry = 'scale', grid = 'ceil_div(n, BLOCK)' }]";
    let more = "{ name = 'is_on', type = 'u8', data = 1 }, { name = 'spare', type = 'f32', access = 'scratch', length = 'n' },";
    let changes = [
        (r#"["a100"]"#, "['a100', 'h100']"),
        ("scaling", "roundabout"),
        ("[1024, 4096]", "[100]"),
        ("grid = \"ceil_div(n, BLOCK)\"", steps),
        (r#"constexprs = { TYPE = "tl.float32", bias_ptr = "None" }"#, "max_kernels = 1"),
        (r#"{ name = "step", value = 1 },"#, more),
    ];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    sandbox.text(BUILD);
    sandbox.write("factor.json", "3");
    assert_eq!(sandbox.run("check p.toml p.kpack").status, 1);
}

#[test]
fn mistakes_are_named() {
    let Some(mut sandbox) = with_triton() else { return };
    for (old, new, words) in [
        ("name = \"twice\"", "name = 'thrice'", "no `@triton.jit` function `thrice`"),
        ("dimensions", "tunables.num_warp = [1, 2]\ndimensions", "did you mean `num_warps`?"),
        (
            "\"tl.float32\"",
            "'tl.float32', HALF = 'n // 2'",
            "`constexprs` reads `n`, which only a call gives",
        ),
        ("dimensions", "block = 128\ndimensions", "Triton decides this"),
        ("TYPE = \"tl.float32\",", "", "nothing gives the parameter `TYPE`; add it to `constexprs`"),
        ("\"tl.float32\"", "'DEVICE'", "scaling.py, line 8: "),
        (
            "{ name = \"n\" },",
            "{ name = 'n' }, { name = 'HALF', value = 'n' },",
            "`HALF` is a constexpr, so it cannot",
        ),
    ] {
        sandbox.write("p.toml", changed(PROFILE, &[(old, new)]));
        sandbox.fails(BUILD, 2, words);
    }
    sandbox.environment.push(("KERNELPACK_PYTHON", "no-python".into()));
    sandbox.fails(BUILD, 2, "name its Python in KERNELPACK_PYTHON");
}

/// With one configuration and small shapes each, since the whole takes a minute.
#[test]
fn the_examples_are_right_on_the_a100_and_the_h100() {
    let Some(sandbox) = with_triton() else { return };
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../profiles");
    let profile = std::fs::read_to_string(format!("{folder}/triton.toml")).unwrap();
    let changes = [
        (
            "[5, 64, 512, 4096], N = [1024, 4096], K = 1024 }",
            "70, N = 128, K = 144 }\nrestrictions = ['BLOCK_M == 64']",
        ),
        (
            "[8, 64], N_CTX = [256, 2048], HEAD_DIM = 64 }",
            "2, N_CTX = 80, HEAD_DIM = 64 }\nrestrictions = ['BLOCK_M == 64']",
        ),
    ];
    sandbox
        .write("p.toml", changed(&profile, &changes).replace("\"kernels/", &format!("\"{folder}/kernels/")));
    let ran = sandbox.run(BUILD);
    assert!(ran.status == 0 && !ran.stderr.contains("left out"), "{ran:?}");
    for (call, gpu, instruction) in [
        ("matmul --shape 70,128,144", "a100", "cp.async.cg"),
        ("matmul --shape 70,128,144", "h100", "wgmma.mma_async"),
        ("attention --shape 2,80,64", "a100", "mma.sync"),
        ("attention --shape 2,80,64", "h100", "cp.async.bulk.tensor.3d"),
    ] {
        assert!(
            sandbox.text(&format!("dump p.kpack custom {call} --gpu {gpu}")).contains(instruction),
            "{call} on {gpu}"
        );
    }

    // Equal keys get equal weights, so each output is the mean of the values so far.
    sandbox.write_array("ones.npy", F16, &[3, 64], &[1.0; 192]);
    sandbox.write_array("v.npy", F16, &[3, 64], &[[2.0; 64], [4.0; 64], [9.0; 64]].concat());
    let inputs = "--input desc_q=ones.npy --input desc_k=ones.npy --input desc_v=v.npy --input sm_scale=0.1";
    sandbox.text(&format!("run p.kpack --emulate h100 custom attention --shape 1,3,64 {inputs} -o o.npy"));
    assert_eq!(sandbox.read_array("o.npy").values, [[2.0; 64], [3.0; 64], [5.0; 64]].concat());
}
