//! A pack that is slower than it could be does not ship in silence: ranges, regret, gates and changed kernels.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack_builder::log::Log;
use kernelpack_standin::Settings;
use serde_json::Value;

use crate::{
    on_a_gpu::profile,
    sandbox::{Sandbox, each},
};

/// A prompt of 5 tokens and two more, through two linear layers and attention.
const RECORDING: &str = "dtype,layout,m,n,k,batch,count
f16,NT,1,1024,256,1,2\nf16,NT,5,1024,256,1,1\nf16,NT,1,8192,512,1,2\nf16,NT,5,8192,512,1,1
f16,NT,15,5,64,3,1\nf16,NT,3,6,64,3,1\nf16,NT,3,7,64,3,1\n";
const SHAPES: &str = "[8, 64, 64], [48, 40, 32], [16, 16, 256]";

fn params(sandbox: &Sandbox, shape: &str) -> String {
    sandbox.text(&format!("dump p.kpack gemm --dtype f16 --layout NT --format params --shape {shape}"))
}

fn regret(built: &Value) -> Option<f64> {
    built["tables"][0]["held_out_regret"]["geomean"].as_f64()
}

/// A sandbox without a GPU that has `p.toml`, and its `p.log` and `old.kpack` from the stand-in.
fn swept_elsewhere() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let no_gpu = sandbox.environment.clone();
    sandbox.attach("t4", Settings::default());
    sandbox.write("p.toml", profile(4, SHAPES));
    sandbox.text("sweep p.toml --log p.log");
    sandbox.environment = no_gpu;
    sandbox.text("build p.toml --log p.log -o old.kpack");
    sandbox
}

/// Gives other keys to the logged configurations whose parameters pass a test, as a change to their kernels would.
fn change_kernels(sandbox: &Sandbox, to: &str, has_changed: impl Fn(&str) -> bool) {
    let mut log = sandbox.read_text("p.log");
    for line in sandbox.read_text("p.log").lines() {
        let config = &serde_json::from_str::<Value>(line).unwrap()["config"];
        if let Some(key) = config["key"].as_str().filter(|_| has_changed(config["params"].as_str().unwrap()))
        {
            log = log.replace(key, &key.chars().rev().collect::<String>());
        }
    }
    sandbox.write(to, log);
}

#[test]
fn a_pack_of_small_or_misaligned_shapes_keeps_an_aligned_kernel_for_large_ones() {
    let sandbox = Sandbox::new();
    for shapes in ["[1, 3072, 576], [5, 3072, 576], [1, 576, 1536]", "[2047, 2047, 2047], [4095, 4095, 4095]"]
    {
        sandbox.write("p.toml", profile(4, shapes));
        let built = sandbox.json("build p.toml -o p.kpack");
        assert!(built["tables"][0]["kernels"].as_u64() <= Some(4));
        for shape in ["512,3072,576", "16384,16384,16384"] {
            assert!(params(&sandbox, shape).contains("load=16x16"), "{shapes}: {}", params(&sandbox, shape));
        }
    }
    sandbox.write("p.toml", profile(2, "[1, 3072, 576], [1, 576, 1536]") + "\npinned = [1, 3072, 576]");
    sandbox.fails("build p.toml -o p.kpack", 0, "large calls lie outside the swept shapes");
}

#[test]
fn the_sizes_that_vary_in_a_recording_are_widened() {
    let sandbox = Sandbox::new();
    sandbox.write("calls.csv", RECORDING);
    let swept = |more: &str| {
        let group = "shapes = 'calls.csv'\nmisaligned = false\nmax_kernels = 5";
        sandbox.write("p.toml", format!("gpus = 't4'\n[[gemm]]\n{group}\n{more}"));
        sandbox.write("p.log", "");
        sandbox.text("sweep p.toml --log p.log");
        let log = Log::read(&[sandbox.path("p.log")]).unwrap();
        log.timings().map(|(_, shape, ..)| shape.to_vec()).collect::<BTreeSet<_>>()
    };
    assert_eq!(swept("widen = false").len(), 7);
    let few = swept("widen = 21");
    let expected = [[10, 1024, 256, 1], [21, 8192, 512, 1], [3, 14, 64, 3], [30, 10, 64, 3], [61, 21, 64, 3]];
    assert!(few.len() == 7 + 7 && expected.iter().all(|shape| few.contains(&shape[..])), "{few:?}");

    assert!(swept("types = 'f16'\nlayouts = 'NT'").contains(&[2560, 1024, 256, 1][..]));
    sandbox.text("build p.toml --log p.log -o p.kpack");
    for shape in ["11,1024,256", "2048,8192,512", "6144,2048,64,3"] {
        let explained =
            sandbox.json(&format!("explain p.kpack gemm --dtype f16 --layout NT --shape {shape}"));
        assert!(
            explained["reason"] == "predicted" && params(&sandbox, shape).contains("load=16x16"),
            "{explained}"
        );
    }
    sandbox.write("p.toml", "gpus = 't4'\n[[gemm]]\nshapes = 'calls.csv'\nwiden = 'far'");
    sandbox.fails("build p.toml -o p.kpack", 2, "the greatest size");
}

#[test]
fn a_recorded_batch_is_widened_for_images_too() {
    let sandbox = Sandbox::new();
    let rows = [1, 2].map(|batch| format!("max,f16,nhwc,{batch},64,56x56,2x2,1\n")).concat();
    sandbox.write("pool.csv", format!("reduction,dtype,layout,batch,channels,size,window,count\n{rows}"));
    sandbox
        .write("p.toml", "gpus = 't4'\npool = { shapes = 'pool.csv', misaligned = false, max_kernels = 1 }");
    sandbox.text("sweep p.toml --log p.log");
    let log = Log::read(&[sandbox.path("p.log")]).unwrap();
    let batches: BTreeSet<_> = log.timings().map(|(_, shape, ..)| shape[0]).collect();
    assert_eq!(Vec::from_iter(batches), [1, 2, 4, 9, 16, 33, 64, 129, 256, 513]);
}

#[test]
fn the_regret_of_a_kernel_without_a_rival_is_not_known_and_fails_the_gate() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", profile(1, SHAPES));
    assert_eq!(regret(&sandbox.json("build p.toml -o p.kpack")), None);
    assert!(sandbox.text("inspect p.kpack").contains("not known"));
    let ran = sandbox.run("build p.toml --max-regret 100 -o gated.kpack --json");
    assert!(ran.status == 1 && ran.stderr.contains("is not known") && !sandbox.path("gated.kpack").exists());
    assert_eq!(each(&serde_json::from_slice::<Value>(&ran.stdout).unwrap()["tables"], "gpu"), ["t4"]);
}

#[test]
fn regret_shows_the_loss_of_timings_that_were_dropped() {
    let sandbox = swept_elsewhere();
    let log = Log::read(&[sandbox.path("p.log")]).unwrap();
    let is_general = |params: &str| params.contains("block=64x64x32") && params.contains("load=2x2");
    let best = |shape: &[i64], counts: &dyn Fn(&str) -> bool| {
        let own = log.timings().filter(|timing| timing.1 == shape && counts(timing.2));
        own.filter_map(|(.., time)| time).min().unwrap().get() as f64
    };
    let shapes: BTreeSet<_> = log.timings().map(|timing| timing.1).collect();
    let losses = shapes.iter().map(|shape| best(shape, &is_general) / best(shape, &|_| true));
    let least = losses.product::<f64>().cbrt();
    assert!(least > 1.1, "the general kernel is too good for this test: {least}");

    change_kernels(&sandbox, "changed.log", |params| !is_general(params));
    let failure = r#"{"times":{"shape":[1,1,1,1],"ns":[[NUMBER,null]]}}"#;
    let mut failed = sandbox.read_text("p.log");
    let configs = failed.lines().filter(|line| line.starts_with(r#"{"config""#)).enumerate();
    let rivals: Vec<_> = configs.filter(|(_, line)| !is_general(line)).map(|(number, _)| number).collect();
    failed.extend(rivals.iter().map(|number| failure.replace("NUMBER", &number.to_string()) + "\n"));
    sandbox.write("failed.log", failed);
    for flags in ["--log changed.log", "--log failed.log", "--log p.log --max-kernels 1"] {
        let built = sandbox.json(&format!("build p.toml {flags} -o p.kpack"));
        assert!(
            built["tables"][0]["kernels"] == 1 && regret(&built) >= Some(0.999 * least),
            "{flags}: {built}"
        );
        sandbox.fails("diff old.kpack p.kpack --max-slowdown 1.05", 1, "gemm/f16/NT on t4 takes ");
        sandbox.text("diff p.kpack old.kpack --max-slowdown 1");
    }
    sandbox.text("build p.toml -o p.kpack");
    sandbox.fails("diff old.kpack p.kpack --max-slowdown 9", 1, "from emulated to modelled timings");
    sandbox.text("build p.toml --gpu l4 -o p.kpack");
    sandbox.fails("diff old.kpack p.kpack --max-slowdown 9", 1, "on t4 is gone");
}

#[test]
fn a_table_whose_kernels_have_changed_is_kept_from_the_previous_pack() {
    let sandbox = swept_elsewhere();
    let old = sandbox.json("inspect old.kpack");
    change_kernels(&sandbox, "all.log", |_| true);
    change_kernels(&sandbox, "some.log", |params| params.contains("load=16x16"));
    sandbox.fails("build p.toml --log all.log -o p.kpack", 2, "--keep");
    sandbox.fails("build p.toml --log some.log -o p.kpack", 0, "--keep");
    for logs in ["--log all.log", "--log some.log", ""] {
        let line = format!("build p.toml --keep old.kpack {logs} -o p.kpack");
        sandbox.fails(&line, 0, "gemm/f16/NT on t4: the emulated table is kept from the previous pack");
        let built = sandbox.json("inspect p.kpack");
        assert!(built["tables"] == old["tables"] && built["notes"]["kept"] == "gemm/f16/NT on t4", "{built}");
    }
    sandbox.fails("build p.toml --keep old.kpack --require measured -o p.kpack", 1, "are emulated");

    sandbox.text("build p.toml --log p.log --keep old.kpack -o p.kpack");
    assert!(sandbox.read("p.kpack") == sandbox.read("old.kpack"), "a current log comes first");
    sandbox.write("p.toml", profile(4, SHAPES).replace("'t4'", "['l4', 't4']"));
    let both = sandbox.json("build p.toml --log all.log --keep old.kpack --timing model -o p.kpack");
    assert_eq!(each(&both["tables"], "source"), ["emulated", "modelled"]);
}

#[test]
fn a_kept_table_hides_neither_a_changed_profile_nor_a_budget() {
    let sandbox = swept_elsewhere();
    let keep = "build p.toml --keep old.kpack -o p.kpack";
    sandbox.text(keep);
    sandbox.text("check p.toml p.kpack");
    sandbox.fails(&format!("{keep} --max-bytes 5kB"), 1, "beside the kept tables");

    sandbox.write("p.toml", profile(4, "[512, 512, 512]"));
    sandbox.fails(keep, 0, "the previous pack is from another profile");
    sandbox.text("build p.toml --keep p.kpack -o p.kpack");
    let ran = sandbox.run("check p.toml p.kpack");
    assert!(ran.status == 1 && String::from_utf8_lossy(&ran.stdout).contains("sweep again"), "{ran:?}");
}

/// Its GEMM kernels have all changed since. `pipeline/log/key.rs` tests that an unchanged one keeps its key.
#[test]
fn a_log_of_the_first_release_gives_no_timings_of_changed_kernels_and_a_sweep_goes_on_in_it() {
    let (mut sandbox, old) = (Sandbox::new(), include_str!("files/v1.log"));
    sandbox.write("v1.log", old);
    sandbox.write("p.toml", profile(1, "[8, 8, 256], [48, 40, 32]").replace("'NT'", "['NT', 'TN']"));
    let build = "build p.toml --log v1.log -o p.kpack";
    sandbox.fails(build, 2, "timed a general kernel that has changed since; run `sweep` again on that GPU");

    let no_gpu = sandbox.environment.clone();
    sandbox.attach("t4", Settings::default());
    sandbox.text("sweep p.toml --log v1.log");
    sandbox.environment = no_gpu;
    let ran = sandbox.run(build);
    assert!(ran.status == 0 && !ran.stderr.contains("changed"), "{ran:?}");
    assert_eq!(each(&sandbox.json("inspect p.kpack")["tables"], "swept_shapes"), [2, 2]);
    assert!(sandbox.read_text("v1.log").starts_with(old));
}

#[test]
fn activated_shapes_take_no_timings_and_do_not_count_in_regret() {
    let mut sandbox = swept_elsewhere();
    let foretold =
        |sandbox: &Sandbox| sandbox.json("sweep p.toml --dry-run")["new_timings"].as_f64().unwrap();
    let (plain, plain_timings) = (sandbox.json("inspect old.kpack"), foretold(&sandbox));
    sandbox.write("p.toml", profile(4, SHAPES).replace("[[gemm]]", "[[gemm]]\nactivated = true"));
    // The pool may gain a kernel or two, but no shape counts twice.
    assert!(foretold(&sandbox) < 1.25 * plain_timings, "{} for {plain_timings}", foretold(&sandbox));
    let built = sandbox.json("build p.toml --log p.log -o p.kpack");
    let shapes = |pack: &Value| pack["tables"][0]["swept_shapes"].as_u64().unwrap();
    assert_eq!(shapes(&built), shapes(&plain) + 3);
    assert!((regret(&built).unwrap() / regret(&plain).unwrap() - 1.0).abs() < 0.02, "{built}");

    sandbox.attach("t4", Settings::default());
    sandbox.text("sweep p.toml --log activated.log");
    let timings = |name: &str| {
        let log = Log::read(&[sandbox.path(name)]).unwrap();
        BTreeMap::from_iter(
            log.timings().map(|(_, shape, params, time)| ((shape.to_vec(), params.to_owned()), time)),
        )
    };
    let (old, new) = (timings("p.log"), timings("activated.log"));
    let common = Vec::from_iter(new.keys().filter(|key| old.contains_key(key)));
    assert!(!common.is_empty() && common.iter().all(|key| old[key] == new[key]), "an activation was timed");
}
