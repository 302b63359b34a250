//! All that goes through the CUDA driver, on the stand-in.

use kernelpack::DType;
use kernelpack_standin::Settings;

use crate::sandbox::{Sandbox, each};

pub fn profile(max_kernels: usize, shapes: &str) -> String {
    format!(
        "gpus = 't4'\nsearch = {{ evaluations = 6 }}\n\
         [[gemm]]\ntypes = 'f16'\nlayouts = 'NT'\nmisaligned = false\nmax_kernels = {max_kernels}\nshapes = [{shapes}]"
    )
}

#[test]
fn the_standins_timings_stay_emulated_in_a_pack_that_is_built_elsewhere() {
    let (mut with_gpu, without) = (Sandbox::new(), Sandbox::new());
    with_gpu.attach("t4", Settings::default());
    let shapes = "[8, 64, 64], [48, 40, 32]";
    with_gpu.write("p.toml", profile(2, shapes));
    without.write("p.toml", profile(2, shapes));
    assert_eq!(each(&with_gpu.json("sweep p.toml --log gpu.log")["tables"], "source"), ["emulated"]);
    let log = with_gpu.read_text("gpu.log");
    assert!(log.contains(r#""driver":"13."#) && !log.contains("null"));
    with_gpu.fails("sweep p.toml --timing model --log gpu.log", 2, "it holds emulated timings");

    without.write("gpu.log", &log);
    assert_eq!(
        each(&without.json("build p.toml --log gpu.log -o p.kpack")["tables"], "source"),
        ["emulated"]
    );
    let direct = with_gpu.json("build p.toml --timing gpu -o p.kpack");
    assert!(direct["verification"]["configurations"].get("the emulator").is_none());
    assert!(without.read("p.kpack") == with_gpu.read("p.kpack"));
    without.fails("build p.toml --log gpu.log --require measured -o p.kpack", 1, "are emulated");

    // Another budget needs no new timings, but new shapes, new tables and a second source are not passed over.
    without.write("p.toml", profile(1, &format!("{shapes}, [5, 5, 5]")));
    assert!(without.run("build p.toml --log gpu.log -o p.kpack").stderr.contains("1 shapes are left out"));
    without.write("p.toml", profile(1, shapes).replace("'NT'", "['NT', 'TN']"));
    without.fails("build p.toml --log gpu.log -o p.kpack", 2, "none of gemm/f16/TN on t4");
    let mixed = without.json("build p.toml --log gpu.log --timing model -o p.kpack");
    assert_eq!(each(&mixed["tables"], "source"), ["emulated", "modelled"]);
    without.text("sweep p.toml --log model.log");
    without.fails("build p.toml --log gpu.log model.log -o p.kpack", 2, "both modelled and emulated");
    without.write("gpu.log", &log[..log.len() - 9]);
    without.fails("build p.toml --log gpu.log --timing model -o p.kpack", 2, "did not finish");
}

#[test]
fn a_kernel_that_has_changed_is_timed_again_and_no_other() {
    let mut sandbox = Sandbox::new();
    sandbox.attach("t4", Settings::default());
    sandbox.write("p.toml", profile(1, "[8, 8, 8]"));
    sandbox.text("sweep p.toml --log p.log");
    let log = sandbox.read_text("p.log");
    let key = &log.rsplit_once(r#""key":""#).unwrap().1[..24];
    sandbox.write("p.log", log.replace(key, "of an older kernel"));
    assert_eq!(sandbox.json("sweep p.toml --log p.log")["tables"][0]["new_timings"], 1);
}

#[test]
fn a_margin_saves_timings_and_what_it_leaves_out_never_wins() {
    let mut sandbox = Sandbox::new();
    sandbox.attach("t4", Settings::default());
    let whole =
        profile(3, "[8, 64, 256], [96, 80, 32]").replace("shapes =", "pinned = [8, 64, 256]\nshapes =");
    let timings =
        |log: &str| sandbox.json(&format!("sweep p.toml --log {log}"))["tables"][0]["new_timings"].as_u64();
    sandbox.write("p.toml", &whole);
    let all = timings("all.log").unwrap();
    sandbox.write("p.toml", whole.replace("= 6", "= 6, margin = 1.05"));
    assert!(2 * timings("few.log").unwrap() < all);

    sandbox.text("build p.toml --log few.log -o p.kpack");
    sandbox.text("export few.log -o few.csv");
    let chosen = sandbox.text("dump p.kpack gemm --shape 8,64,256 --layout NT --dtype f16 --format params");
    let values = Vec::from_iter(chosen.split_whitespace().map(|field| field.split_once('=').unwrap().1));
    assert!(sandbox.read_text("few.csv").contains(&format!(",8,64,256,1,{},", values.join(","))), "{chosen}");
}

#[test]
fn another_gpu_than_the_profiles_is_not_timed() {
    let mut sandbox = Sandbox::new();
    sandbox.attach("l4", Settings::default());
    sandbox.write("p.toml", profile(1, "[8, 8, 8]"));
    sandbox.fails("sweep p.toml --timing gpu --log p.log", 1, "not the profile's t4");
    sandbox.fails("build p.toml --timing gpu -o p.kpack", 1, "not the profile's t4");
    assert!(!sandbox.path("p.log").exists() && !sandbox.path("p.kpack").exists());
    assert_eq!(each(&sandbox.json("build p.toml -o p.kpack")["tables"], "source"), ["modelled"]);
}

/// triton-lang/triton#9230: a candidate that writes half of its output must not win for it.
#[test]
fn a_wrong_output_has_no_time_and_a_shape_too_large_is_left_out() {
    let mut sandbox = Sandbox::new();
    sandbox.attach("t4", Settings { blocks: Some(vec![[0, 0, 0]]), ..Settings::default() });
    sandbox.write("p.toml", profile(1, "[8, 8, 8], [128, 8, 8], [1_000_000, 1_000_000, 8]"));
    let ran = sandbox.run("sweep p.toml --log p.log");
    assert!(
        ran.stderr.contains("of the output is NaN") && ran.stderr.contains("2 shapes are left out"),
        "{ran:?}"
    );
    let log = sandbox.read_text("p.log");
    let line = |shape: &str| log.lines().find(|line| line.contains(shape));
    assert!(
        !line("[8,8,8,1]").unwrap().contains("null")
            && line("[128,8,8,1]").unwrap().contains("of the output is NaN")
    );
    assert!(!line("[128,8,8,1]").unwrap().contains("spread"));
    assert_eq!(line("[1000000,"), None);
}

#[test]
fn run_takes_the_attached_gpu() {
    let mut sandbox = Sandbox::with_pack();
    sandbox.attach("a100", Settings::default());
    sandbox.write_array("a.npy", DType::F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    assert!(
        sandbox.json("run p.kpack gemm --a a.npy --b a.npy -o c.npy")["device"]
            .as_str()
            .unwrap()
            .contains("A100")
    );
    assert_eq!(sandbox.read_array("c.npy").values, [7.0, 10.0, 15.0, 22.0]);
}
