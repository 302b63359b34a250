//! `build`, `inspect`, `explain` and `dump`.

use kernelpack_builder::{log::Log, ptxas::Assembler};

use crate::sandbox::{PROFILE, Sandbox, each};

const F16: &str = "p.kpack gemm --dtype f16 --layout NT --gpu t4";

#[test]
fn a_pack_has_what_its_profile_asks_for() {
    let sandbox = Sandbox::with_pack();
    let tables = &sandbox.json("inspect p.kpack")["tables"];
    assert_eq!(each(tables, "signature"), ["gemm/f16/NT", "gemm/f32/NN", "gemm/s8/NN"]);
    assert_eq!(each(tables, "source"), ["modelled"; 3]);
    assert_eq!(each(tables, "kernels"), [4, 1, 1]);
    assert_eq!(each(tables, "pinned_shapes"), [1, 0, 0]);
    assert!(tables[0]["leaves"].as_u64() > Some(1) && tables[1]["leaves"] == 0);
    assert!(sandbox.text("inspect p.kpack").contains("nothing about speed on a GPU"));
}

#[test]
fn the_bytes_depend_on_no_comment_path_or_count_of_threads() {
    let mut sandbox = Sandbox::with_pack();
    sandbox.write("other name.toml", format!("\u{feff}# Another comment\n{PROFILE}").replace('\n', "\r\n"));
    sandbox.environment.push(("RAYON_NUM_THREADS", "3".into()));
    sandbox.text("build 'other name.toml' -o new/folder/again.kpack");
    assert!(sandbox.read("new/folder/again.kpack") == sandbox.read("p.kpack"));
}

#[test]
fn explain_gives_the_reason_the_match_and_the_range() {
    let sandbox = Sandbox::with_pack();
    let explain = |flags: &str| sandbox.json(&format!("explain {F16} {flags}"));
    assert_eq!(explain("--shape 8,1024,256")["reason"], "pinned");

    let predicted = explain("--shape 4,2048,2048");
    assert_eq!([&predicted["reason"], &predicted["match"]], ["predicted", "exact"]);
    assert!(!each(&predicted["path"], "feature").is_empty());
    assert!(predicted["params"].as_str().unwrap().contains("load=16x16"));

    let misaligned = explain("--shape 8,1024,256 --offset 1 --workspace 0");
    assert!(
        misaligned["params"].as_str().unwrap().contains("load=2x2") && misaligned["workspace_bytes"] == 0
    );
    assert_eq!(
        sandbox.json("explain p.kpack gemm --dtype f32 --shape 1,1,1 --gpu h100")["match"],
        "portable"
    );
}

#[test]
fn explain_counts_the_padded_work_of_the_busiest_multiprocessor() {
    let sandbox = Sandbox::with_pack();
    // The table has only the general kernel: 9 by 9 tiles on 40 multiprocessors, and k padded to 112.
    let command = "explain p.kpack gemm --dtype f32 --layout NN --gpu t4 --shape 513,513,99 --workspace 0";
    let explained = sandbox.json(command);
    assert_eq!(explained["schedule"]["tile"], serde_json::json!([64, 64]), "{explained}");
    assert_eq!(explained["schedule"]["busiest_multiply_adds"], 3 * 64 * 64 * 112);
    assert!(sandbox.text(command).contains("tiles of 64x64; 1376256 multiply-adds"));
}

/// vllm-project/vllm#52192: swept for decoding, called for a long prompt.
#[test]
fn a_shape_out_of_range_is_said_to_be_and_gets_no_skinny_kernel() {
    let explained = Sandbox::with_pack().json(&format!("explain {F16} --shape 2048,2048,2048"));
    assert_eq!(
        [&explained["reason"], &explained["out_of_range"][0]],
        ["robust", "m = 2048 is not from 0 to 32"]
    );
    assert!(!explained["params"].as_str().unwrap().contains("block=16x"), "{explained}");
}

#[test]
fn dump_takes_its_own_parameters_back_and_new_ones_too() {
    let sandbox = Sandbox::with_pack();
    let dump = |flags: &str| sandbox.text(&format!("dump {F16} --shape 4,2048,2048 {flags}"));
    let params = dump("--format params");
    assert_eq!(dump(&format!("--params '{params}'")), dump("--format ptx"));

    let new = "dtype=f16 layout=NT math=mma block=128x128x32 warps=2x2x1 transfer=staged stages=2 load=16x16";
    assert!(
        dump(&format!("--params '{new} split=none band=8'")).contains(".entry gemm_f16_NT_mma_128x128x32")
    );
    sandbox.fails(&format!("dump {F16} --shape 4,4,3 --params '{new} split=none band=8'"), 2, "not legal");
    sandbox.fails(&format!("dump {F16} --shape 4,4,4 --format cubin"), 2, "has no cubin");
}

/// rust-lang/cargo#10825: a crate may weigh only so much.
#[test]
fn a_byte_budget_is_met_and_its_cost_is_told() {
    let sandbox = Sandbox::with_pack();
    let budget = sandbox.read("p.kpack").len() * 7 / 10;
    let built = sandbox.json(&format!("build p.toml --max-bytes {budget} -o small.kpack"));
    assert!(sandbox.read("small.kpack").len() <= budget);
    assert!(built["budget"]["dropped_kernels"].as_u64() >= Some(1), "{built}");
    assert!(built["budget"]["slowdown"].as_f64() > Some(1.0));
}

#[test]
fn the_command_line_overrides_the_count_of_kernels() {
    let built = Sandbox::new().json("build p.toml --max-kernels 1 -o one.kpack");
    assert_eq!(each(&built["tables"], "kernels"), [1, 1, 1]);
}

#[test]
fn a_profile_can_name_its_own_constants_for_the_model() {
    let sandbox = Sandbox::new();
    let profile =
        "gpus = 't4'\ngemm = { types = 'f32', layouts = 'NN', max_kernels = 1, shapes = [1, 4096, 4096] }";
    let fitted = include_str!("../../src/model/fitted.toml").lines();
    let slower =
        fitted.map(|line| if line.starts_with("dram_efficiency") { "dram_efficiency = 0.7" } else { line });
    sandbox.write("mine.toml", slower.collect::<Vec<_>>().join("\n"));
    sandbox.write("p.toml", profile);
    sandbox.write("q.toml", format!("constants = 'mine.toml'\n{profile}"));
    let times = |name: &str| {
        sandbox.text(&format!("sweep {name}.toml --timing model --log {name}.log"));
        let log = Log::read(&[sandbox.path(&format!("{name}.log"))]).unwrap();
        log.timings().filter_map(|(.., time)| time).map(u64::from).sum::<u64>()
    };
    assert!(times("q") > times("p"));
    sandbox.write("mine.toml", "dram_efficiency = 0.7");
    sandbox.fails("build q.toml -o q.kpack", 2, "not the cost model's constants");
}

#[test]
fn a_failed_gate_leaves_the_old_pack() {
    let sandbox = Sandbox::new();
    sandbox.write("old.kpack", "old");
    sandbox.fails("build p.toml -o old.kpack --max-regret 1.0001", 1, "gemm/f16/NT on t4 has 1.");
    sandbox.fails("build p.toml -o old.kpack --require measured", 1, "are modelled");
    sandbox.fails("build p.toml -o old.kpack --max-bytes 1kB", 1, "only general and pinned kernels");
    sandbox.fails("build p.toml -o old.kpack --timing gpu", 1, "no GPU");
    assert_eq!(sandbox.read_text("old.kpack"), "old");
}

const TWO_ARCHITECTURES: &str = r#"
gpus = ["l4", "a100", "t4"]
gemm = { types = ["f16", "e4m3"], layouts = "NT", max_kernels = 1, shapes = [64, 64, 64] }
"#;

/// An assembler whose cubin is its target's name. `condition` may set `spills`, or exit.
#[cfg(unix)]
fn with_mock_ptxas(sandbox: &Sandbox, condition: &str) {
    use std::{fs, os::unix::fs::PermissionsExt};
    let script = format!(
        r#"#!/bin/sh
        PATH=/usr/bin:/bin
        [ "$1" = --version ] && echo "Cuda compilation tools, release 12.8, V12.8.1" && exit
        echo "$3" >> "{}"
        spills=0
        {condition}
        echo "$spills bytes spill stores, Used 96 registers" && printf %s "$3" > kernel.cubin"#,
        sandbox.path("calls").display()
    );
    let name = "cache/kernelpack/toolchain/nvidia/cuda_nvcc/bin/ptxas";
    fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    // A file that this process has open for writing, even in a child that is being forked, cannot be run.
    sandbox.write("script", script);
    assert!(
        std::process::Command::new("cp")
            .args([sandbox.path("script"), sandbox.path(name)])
            .status()
            .unwrap()
            .success()
    );
    fs::set_permissions(sandbox.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
#[cfg(unix)]
fn each_architecture_gets_one_cubin_once_unless_ptxas_does_not_know_it() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", TWO_ARCHITECTURES);
    with_mock_ptxas(
        &sandbox,
        r#"[ "$3" = sm_75 ] && echo "Value is not defined for option 'gpu-name'" && exit 255"#,
    );
    let ran = sandbox.run("build p.toml -o p.kpack");
    assert!(ran.stderr.contains("cannot assemble for sm_75") && ran.stderr.contains("a100 lacks"), "{ran:?}");
    let cubin = |flags: &str| {
        sandbox.run(&format!("dump p.kpack gemm --shape 8,8,8 --layout NT --format cubin {flags}"))
    };
    assert_eq!(cubin("--dtype f16 --gpu l4").stdout, b"sm_80");
    assert_eq!(cubin("--dtype e4m3 --gpu l4").stdout, b"sm_89");
    assert_eq!(cubin("--dtype f16 --gpu t4").status, 2);

    sandbox.write("calls", "");
    sandbox.write("p.toml", format!("cubins = false\n{TWO_ARCHITECTURES}"));
    let built = sandbox.json("build p.toml -o p.kpack");
    assert!(each(&built["kernels"], "cubins").iter().all(|cubins| cubins.as_array().unwrap().is_empty()));
    assert!(!sandbox.read_text("calls").contains("sm_8"), "the cache was not used");

    sandbox.write("p.toml", format!("cubins = ['sm_89']\n{TWO_ARCHITECTURES}"));
    sandbox.text("build p.toml -o p.kpack");
    assert_eq!(cubin("--dtype e4m3 --gpu l4").stdout, b"sm_89");
    assert_eq!(cubin("--dtype f16 --gpu l4").status, 2);
    sandbox.write("p.toml", format!("cubins = ['volta']\n{TWO_ARCHITECTURES}"));
    sandbox.fails("build p.toml -o p.kpack", 2, "targets such as");
}

#[test]
#[cfg(unix)]
fn a_kernel_that_spills_gives_way_to_another() {
    let sandbox = Sandbox::with_pack();
    let entries =
        |pack: serde_json::Value| each(&pack["kernels"], "entry").into_iter().cloned().collect::<Vec<_>>();
    let favourite = sandbox.json(&format!("dump {F16} --shape 8,1024,256"))["entry"].clone();
    with_mock_ptxas(&sandbox, &format!("grep -q {favourite} kernel.ptx && spills=8"));
    let (before, after) =
        (entries(sandbox.json("inspect p.kpack")), entries(sandbox.json("build p.toml -o p.kpack")));
    assert!(before.contains(&favourite) && !after.contains(&favourite));
    assert_eq!(after.len(), before.len());
}

#[test]
fn the_real_ptxas_gives_cubins() {
    let Some(assembler) = Assembler::find().unwrap() else {
        return eprintln!("skipped: ptxas was not found");
    };
    let mut sandbox = Sandbox::new();
    sandbox.environment.push(("KERNELPACK_PTXAS", assembler.path().into()));
    sandbox.write(
        "p.toml",
        "gpus = 't4'\ngemm = { types = 'f32', layouts = 'NN', max_kernels = 1, shapes = [8, 8, 8] }",
    );
    assert_eq!(
        sandbox.json("build p.toml -o p.kpack")["notes"]["assembler"],
        format!("ptxas {}", assembler.version())
    );
    assert!(
        sandbox
            .run("dump p.kpack gemm --shape 8,8,8 --dtype f32 --format cubin")
            .stdout
            .starts_with(b"\x7fELF")
    );
}
