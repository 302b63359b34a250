//! What is packed, and that the pack stands alone.

use std::fs;

use kernelpack::{DType, Pack};
use kernelpack_standin::Settings;

use super::{BUILD, PROFILE, SOURCE, changed, choice, with_toolchain, without_toolchain};
use crate::sandbox::each;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../profiles/custom.toml");

#[test]
fn the_example_profile_builds_and_its_choice_depends_on_the_shape() {
    let Some(sandbox) = with_toolchain() else { return };
    // Its largest shapes take minutes to emulate.
    let norms = (
        "{ rows = [1, 16, 256, 4096, 65536], columns = [32, 128, 512, 2048, 8192] }",
        "[{ rows = [1024, 2048, 4096, 8192], columns = [16, 32] }, { rows = [1, 2, 4, 8], columns = [4096, 8192] }]",
    );
    let smaller = [("16_777_216", "65536"), norms, (", 2160]", "]"), (", 3840]", "]")];
    let profile = changed(&fs::read_to_string(EXAMPLES).unwrap(), &smaller);
    let sources = EXAMPLES.replace("custom.toml", "kernels/");
    sandbox.write("p.toml", profile.replace("\"kernels/", &format!("\"{sources}")));
    let ran = sandbox.run("build p.toml -o p.kpack --no-ptxas --require emulated");
    assert!(ran.status == 0 && !ran.stderr.contains("left out"), "{}", ran.stderr);
    let lanes = |shape| {
        choice(&sandbox, &format!("rms_norm --shape {shape}"))
            .split(['=', ' '])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert!(lanes("8192,32") <= 32 && lanes("1,8192") >= 128);
    assert!(choice(&sandbox, "vector_add --shape 1000000 --alignment 4").ends_with("WIDTH=1"));
    sandbox.fails(
        "explain p.kpack custom filter --shape 8,8,3",
        2,
        "compiled for radius=1 or radius=2, not radius=3",
    );
    sandbox.fails("explain p.kpack custom filter --shape 8,8", 2, "takes 3 sizes, not 2");

    let committed = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/examples/custom.kpack");
    let ran = sandbox.run(&format!("check '{EXAMPLES}' '{committed}'"));
    assert_eq!(ran.status, 0, "build the example's pack again, as profiles/custom.toml says: {}", ran.stderr);
}

#[test]
fn a_pack_with_a_gemm_verifies_alone_and_notices_a_changed_kernel() {
    let Some(sandbox) = with_toolchain() else { return };
    let gemm = "[[gemm]]\ntypes = 'f32'\nlayouts = 'NN'\nmax_kernels = 1\nshapes = [64, 64, 64]\n";
    sandbox.write("p.toml", format!("{PROFILE}{gemm}"));
    assert_eq!(each(&sandbox.json(BUILD)["tables"], "source"), ["emulated", "modelled"]);

    let elsewhere = without_toolchain();
    elsewhere.write("p.kpack", sandbox.read("p.kpack"));
    assert!(elsewhere.text("verify p.kpack").contains("came out right"));
    elsewhere.write("p.toml", sandbox.read("p.toml"));
    elsewhere.fails("check p.toml p.kpack", 2, "kernelpack toolchain install");
    assert!(elsewhere.text("inspect p.kpack").contains("custom/twice"));
    assert!(elsewhere.text("dump p.kpack custom twice --shape 5").contains(".entry _Z5twicePfPKfi"));

    let mut contents = Pack::open(sandbox.path("p.kpack")).unwrap().contents().unwrap();
    for kernel in contents.kernels.iter_mut().filter(|kernel| kernel.entry.contains("twice")) {
        kernel.ptx = changed(str::from_utf8(&kernel.ptx).unwrap(), &[("add.f32", "mul.f32")]).into();
    }
    elsewhere.write("p.kpack", contents.to_pack().unwrap().as_bytes());
    elsewhere.fails("verify p.kpack", 1, "y[0] is");
}

#[test]
fn steps_share_scratch_and_run_ordinary_cuda() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("k.cu", include_str!("files/histogram.cu"));
    sandbox.write("p.toml", include_str!("files/histogram.toml"));
    let ran = sandbox.run(BUILD);
    assert!(ran.status == 0 && !ran.stderr.contains("left out"), "{}", ran.stderr);
    let explanation = sandbox.json("explain p.kpack custom histogram --shape 5000,100");
    assert_eq!(
        (explanation["launches"].as_array().unwrap().len(), &explanation["workspace_bytes"]),
        (2, &768.into())
    );
}

#[test]
fn ready_ptx_and_expected_arrays_need_no_compiler() {
    let sandbox = without_toolchain();
    // There is no file for 128, and that for 64 triples.
    for (block, factor) in [(32, "0f40000000"), (64, "0f40400000")] {
        let ptx =
            changed(include_str!("files/twice.ptx"), &[("BLOCK", &block.to_string()), ("FACTOR", factor)]);
        sandbox.write(&format!("twice_{block}.ptx"), ptx);
    }
    sandbox.write_array("x.npy", DType::F32, &[3], &[1.0, 2.0, 3.0]);
    sandbox.write_array("y.npy", DType::F64, &[3], &[2.0, 4.0, 6.001]);
    let profile = changed(
        PROFILE,
        &[
            (r#"source = "k.cu""#, r#"ptx = "twice_{BLOCK}.ptx""#),
            ("[32, 64]", "[32, 64, 128]"),
            (
                r#"reference = { entry = "plain", grid = "n", block = 1 }"#,
                "expected = { shape = [3], inputs.x = 'x.npy', outputs.y = 'y.npy' }",
            ),
        ],
    );
    sandbox.write("p.toml", &profile);
    sandbox.fails(BUILD, 1, "none of the 3 configurations");
    sandbox
        .write("p.toml", changed(&profile, &[(r#""out","#, r#""out", tolerance = { absolute = 0.01 },"#)]));
    let notes = sandbox.run(BUILD).stderr;
    assert!(
        notes.contains("`BLOCK=64` is left out: at n=3: y[0] is 3, not 2") && notes.contains("twice_128.ptx"),
        "{notes}"
    );
    assert!(notes.contains("it has no reference kernel") && notes.contains("not at all on 2"), "{notes}");
    assert_eq!(choice(&sandbox, "twice --shape 100"), "BLOCK=32");
}

#[test]
fn a_billion_combinations_are_searched_without_listing_them() {
    let Some(sandbox) = with_toolchain() else { return };
    let tunables: String = ('a'..='i').map(|name| format!(", t{name} = 'range(1, 11)'")).collect();
    for (restriction, is_sampled) in
        [("ta * tb * tc * td * te * tf * tg * th * ti == 7", false), ("ta != tb", true)]
    {
        let rest = format!("[32]{tunables} }}\nrestrictions = ['{restriction}']");
        let search = "search = { evaluations = 3, strategy = 'random' }\ntree";
        sandbox.write(
            "p.toml",
            changed(PROFILE, &[("[32, 64] }", &rest), ("tree", search), ("100, 300", "100")]),
        );
        let ran = sandbox.run(BUILD);
        assert_eq!((ran.status, ran.stderr.contains("a sample of 16384")), (0, is_sampled), "{}", ran.stderr);
        let values: Vec<u32> = choice(&sandbox, "twice --shape 9")
            .split(['=', ' '])
            .filter_map(|word| word.parse().ok())
            .collect();
        assert!(if is_sampled { values[1] != values[2] } else { values[1..].iter().product::<u32>() == 7 });
    }
}

#[test]
fn a_sweep_on_a_gpu_checks_large_shapes_and_its_log_builds_elsewhere() {
    let Some(mut sandbox) = with_toolchain() else { return };
    // With 64 threads it is wrong only on a large shape, where it is timed before the emulator has tried it.
    let source = changed(SOURCE, &[("2 * x[i]", "(BLOCK == 64 && n > 30000 ? 3 : factor) * x[i]")]);
    sandbox.write("k.cu", format!("__constant__ float factor;{source}"));
    let factor = "    { name = 'factor', type = 'f32', access = 'constant', length = 1, data = 2 },\n]";
    let changes = [("\n]", factor), ("[32, 64]", "[64, 256]"), ("100, 300", "100, 31000")];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    let no_gpu = std::mem::replace(
        &mut sandbox.environment,
        kernelpack_standin::environment("t4", &Settings::default()).unwrap(),
    );
    sandbox.text("sweep p.toml --log a.log --timing gpu --no-ptxas");
    assert!(sandbox.read_text("a.log").contains("causes"));

    sandbox.environment = no_gpu;
    fs::remove_dir_all(sandbox.path("cache/kernelpack/ptx")).unwrap();
    sandbox.text(&format!("{BUILD} --log a.log"));
    sandbox.fails("explain p.kpack custom twice --shape 9 --params BLOCK=64", 2, "no such configuration");
}

#[test]
fn the_blocks_of_a_cluster_read_each_others_shared_memory() {
    let Some(sandbox) = with_toolchain() else { return };
    let body = "__shared__ float theirs[BLOCK];
    unsigned rank, from = __cvta_generic_to_shared(theirs + threadIdx.x);
    asm(\"mov.u32 %0, %%cluster_ctarank;\" : \"=r\"(rank));
    int other = (blockIdx.x ^ 1) * BLOCK + threadIdx.x;
    theirs[threadIdx.x] = other < n ? x[other] : 0;
    asm volatile(\"barrier.cluster.arrive; barrier.cluster.wait;\" ::: \"memory\");
    float own;
    asm volatile(\"mapa.shared::cluster.u32 %1, %1, %2; ld.shared::cluster.f32 %0, [%1];\" : \"=f\"(own), \"+r\"(from) : \"r\"(rank ^ 1));
    asm volatile(\"barrier.cluster.arrive; barrier.cluster.wait;\" ::: \"memory\");
    if (i < n) y[i] = 2 * own;";
    sandbox.write("k.cu", changed(SOURCE, &[("if (i < n) y[i] = 2 * x[i];", body)]));
    let grid = (r#""ceil_div(n, BLOCK)""#, "'2 * ceil_div(n, 2 * BLOCK)'\ncluster = 2");
    sandbox.write("p.toml", changed(PROFILE, &[grid]));
    sandbox.fails(BUILD, 2, "clusters need Hopper or later, and this is compiled for sm_75");
    sandbox.write("p.toml", changed(PROFILE, &[grid, ("t4", "h100"), ("300]", "3000000]")]));
    let ran = sandbox.run(BUILD);
    assert!(ran.status == 0 && !ran.stderr.contains("left out"), "{}", ran.stderr);
}
