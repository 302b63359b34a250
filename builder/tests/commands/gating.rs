//! A gated GEMM on the command line.

use std::sync::OnceLock;

use kernelpack::DType::F32;

use crate::sandbox::{Sandbox, each};

const PROFILE: &str = r#"
gpus = "t4"
tree = { samples = 100 }
[[gemm]]
types = "f32"
layouts = "NT"
shapes = [2, 6, 2]
max_kernels = 1
misaligned = false
[[gated-gemm]]
types = "f32"
shapes = [2, 3, 2]
max_kernels = 1
misaligned = false
"#;

const RUN: &str = "run g.kpack gated-gemm --a a.npy --gate gate.npy --up up.npy --emulate t4 -o c.npy";

fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    let sandbox = Sandbox::with_shared_pack(&PACK, "g", &[("g.toml", PROFILE)]);
    sandbox.write_array("a.npy", F32, &[1, 2], &[2.0, 5.0]);
    sandbox.write_array("gate.npy", F32, &[3, 2], &[1.0, 0.0, -2.0, 0.0, 0.5, 1.0]);
    sandbox.write_array("up.npy", F32, &[3, 2], &[0.0, 3.0, 0.0, 1.0, -1.0, -1.0]);
    sandbox
}

/// The gate's products are 2, -4 and 6, and the other weight's 15, 5 and -7.
#[test]
fn run_activates_the_gate_with_its_own_bias() {
    let sandbox = sandbox();
    let output = |flags: &str| {
        sandbox.text(&format!("{RUN} {flags}"));
        Vec::from_iter(sandbox.read_array("c.npy").values.iter().map(|value| (value * 1e3).round() / 1e3))
    };
    assert_eq!(output(""), [26.424, -0.36, -41.896]);
    sandbox.write_array("g.npy", F32, &[3], &[0.0, 5.0, -8.0]);
    sandbox.write_array("u.npy", F32, &[3], &[1.0, 2.0, 3.0]);
    assert_eq!(output("--activation relu --gate-bias g.npy --up-bias u.npy"), [32.0, 7.0, 0.0]);
}

#[test]
fn weights_that_do_not_fit_are_named() {
    let sandbox = sandbox();
    sandbox.fails(
        "explain g.kpack gated-gemm --shape 1,1,1 --dtype s8",
        2,
        "multiplies f16, bf16, f32 or tf32",
    );
    sandbox.write_array("up.npy", F32, &[2, 3], &[0.0; 6]);
    sandbox.fails(RUN, 2, "up.npy: its shape is [2, 3], but must be [3, 2]");
}

/// Its columns are those of a plain GEMM's.
#[test]
fn bench_knows_a_recorded_file_by_its_name_and_counts_both_products() {
    let mut sandbox = sandbox();
    sandbox.attach("t4", Default::default());
    sandbox.write("gated-gemm.csv", "dtype,layout,m,n,k,batch,count\nf32,NT,2,3,5,1,1\n");
    let benchmark = sandbox.json("bench g.kpack --suite gated-gemm.csv --rounds 1");
    assert_eq!(each(&benchmark["problems"], "signature"), ["gated-gemm/f32/NT"]);
    assert_eq!(benchmark["problems"][0]["flop"], 2.0 * 2.0 * 6.0 * 5.0);
}
