//! `run`, on numbers that can be checked by hand.

use kernelpack::DType::{self, F16, F32, F64, S8, S32};

use crate::sandbox::{Sandbox, each};

/// A is `[2, 3]`, and `b.npy` and `bt.npy` are one `[3, 2]` matrix stored both ways.
fn with_operands(dtype: DType) -> Sandbox {
    let sandbox = Sandbox::with_pack();
    sandbox.write_array("a.npy", dtype, &[2, 3], &[1.0, 2.0, 3.0, -4.0, -5.0, -6.0]);
    sandbox.write_array("b.npy", dtype, &[3, 2], &[7.0, 8.0, 9.0, 10.0, 11.0, 12.0]);
    sandbox.write_array("bt.npy", dtype, &[2, 3], &[7.0, 9.0, 11.0, 8.0, 10.0, 12.0]);
    sandbox.write_array("c.npy", F64, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    sandbox.write_array("bias.npy", F32, &[2], &[100.0, 40.0]);
    sandbox
}

#[track_caller]
fn check(sandbox: &Sandbox, flags: &str, dtype: DType, shape: &[usize], values: &[f64]) {
    sandbox.text(&format!("run p.kpack gemm {flags} --emulate t4 -o out.npy"));
    let out = sandbox.read_array("out.npy");
    assert_eq!((out.dtype, &out.shape[..], &out.values[..]), (Some(dtype), shape, values));
}

const PRODUCT: [f64; 4] = [58.0, 64.0, -139.0, -154.0];

#[test]
fn types_layouts_and_awkward_addresses() {
    let sandbox = with_operands(F32);
    check(&sandbox, "--a a.npy --b b.npy", F32, &[2, 2], &PRODUCT);
    check(
        &sandbox,
        "--a a.npy --b bt.npy --layout nt --dtype half --offset 1 --pad 3",
        F16,
        &[2, 2],
        &PRODUCT,
    );
    check(&sandbox, "--a a.npy --b bt.npy --layout NT --dtype f16 --out-dtype f32", F32, &[2, 2], &PRODUCT);
    check(&sandbox, "--a a.npy --b b.npy --dtype s8", S32, &[2, 2], &PRODUCT);
}

#[test]
fn the_whole_epilogue() {
    let flags =
        "--a a.npy --b b.npy --c c.npy --bias bias.npy --alpha -0.5 --beta -2 --scale-a 4 --scale-b 0.5";
    check(
        &with_operands(F32),
        &format!("{flags} --activation relu"),
        F32,
        &[2, 2],
        &[40.0, 0.0, 233.0, 186.0],
    );
    check(&with_operands(S8), &format!("{flags} --out-dtype s8"), S8, &[2, 2], &[40.0, -28.0, 127.0, 127.0]);
}

#[test]
fn a_residual_a_row_bias_and_the_exact_gelu() {
    let (sandbox, product) = (with_operands(F32), "--a a.npy --b b.npy");
    let addends =
        "--residual c.npy --row-bias bias.npy --bias bias.npy --c c.npy --beta 2 --offset 1 --pad 3";
    check(&sandbox, &format!("{product} {addends}"), F32, &[2, 2], &[261.0, 210.0, 10.0, -62.0]);

    sandbox.write_array("rows.npy", F32, &[2, 1, 3], &[1.0, 2.0, 3.0, -4.0, -5.0, -6.0]);
    for (shape, values, expected) in [
        (&[1, 2][..], &[1.0, 2.0][..], [59.0, 66.0, -138.0, -152.0]),
        (&[2, 1, 2], &[1.0, 2.0, 3.0, 4.0], [59.0, 66.0, -136.0, -150.0]),
    ] {
        sandbox.write_array("r.npy", F32, shape, values);
        check(&sandbox, "--a rows.npy --b b.npy --residual r.npy", F32, &[2, 1, 2], &expected);
    }

    sandbox.text(&format!(
        "run p.kpack gemm {product} --alpha 0 --c c.npy --beta -1 --activation gelu-erf -o out.npy"
    ));
    let exact = [-0.158_655_254, -0.045_500_264, -0.004_049_694, -0.000_126_685];
    assert!(
        sandbox.read_array("out.npy").values.iter().zip(exact).all(|(got, exact)| (got - exact).abs() < 1e-5)
    );
}

#[test]
fn a_bias_may_stay_in_f32_and_requests_keep_the_result() {
    let (sandbox, product) = (with_operands(F16), "--a a.npy --b bt.npy --layout NT");
    // In f16, both would be 8192.
    sandbox.write_array("up.npy", F32, &[2], &[8193.0, 8194.0]);
    sandbox.write_array("down.npy", F32, &[2], &[-8192.0; 2]);
    let biases = format!("{product} --bias up.npy --row-bias down.npy");
    check(&sandbox, &biases, F16, &[2, 2], &PRODUCT);
    check(&sandbox, &format!("{biases} --bias-dtype f32"), F16, &[2, 2], &[59.0, 66.0, -138.0, -152.0]);
    let requests = "--batch-invariant --constant-weights --fast-accumulation";
    check(&sandbox, &format!("{product} {requests}"), F16, &[2, 2], &PRODUCT);

    let params = |m| {
        sandbox.text(&format!(
            "dump p.kpack gemm --shape {m},1024,256 --dtype f16 --layout NT {requests} --format params"
        ))
    };
    assert!([1, 8, 5000].iter().all(|&m| params(m) == params(256)));
}

#[test]
fn an_addend_that_does_not_suit_the_problem_or_the_pack_is_bad_input() {
    let sandbox = Sandbox::new();
    sandbox.write("v1.kpack", include_bytes!("../../../tests/tests/applications/released/v1.kpack"));
    sandbox.write_array("a.npy", F16, &[2, 2], &[1.0; 4]);
    sandbox.write_array("row.npy", F16, &[2], &[1.0; 2]);
    let line = "run v1.kpack gemm --a a.npy --b a.npy --emulate h100 -o out.npy";
    let params = sandbox.json(line)["params"].as_str().unwrap().to_owned();
    let outdated = "at revision 1, but this problem needs revision 2; rebuild the pack";
    for (flags, words) in [
        ("--residual row.npy", "its shape is [2], but must be [2, 2]"),
        ("--row-bias a.npy", "its shape is [2, 2], but must be [2]"),
        ("--bias-dtype bf16", "f16 output takes no bf16 bias"),
        ("--dtype s8 --residual a.npy", "takes no residual"),
        ("--dtype s8 --row-bias row.npy", "takes no bias"),
        ("--residual a.npy", outdated),
        ("--row-bias row.npy", outdated),
        ("--activation gelu-erf", outdated),
        ("--batch-invariant", outdated),
        (&format!("--residual a.npy --params '{params}'"), outdated),
    ] {
        sandbox.fails(&format!("{line} {flags}"), 2, words);
    }
}

#[test]
fn batches_share_a_lone_matrix_and_may_be_empty() {
    let sandbox = with_operands(F32);
    sandbox.write_array("rows.npy", F32, &[2, 1, 3], &[1.0, 2.0, 3.0, -4.0, -5.0, -6.0]);
    check(&sandbox, "--a rows.npy --b b.npy", F32, &[2, 1, 2], &PRODUCT);
    sandbox.write_array("none.npy", F32, &[0, 3], &[]);
    check(&sandbox, "--a none.npy --b b.npy", F32, &[0, 2], &[]);
    sandbox.write_array("wide.npy", F32, &[2, 0], &[]);
    sandbox.write_array("tall.npy", F32, &[0, 2], &[]);
    check(&sandbox, "--a wide.npy --b tall.npy --c c.npy --beta 2", F32, &[2, 2], &[2.0, 4.0, 6.0, 8.0]);
}

#[test]
fn without_a_gpu_it_emulates_says_so_and_counts_each_launch() {
    let sandbox = Sandbox::with_pack();
    sandbox.write_array("a.npy", F16, &[1, 2000], &[1.0; 2000]);
    let line = "run p.kpack gemm --a a.npy --b a.npy --layout NT -o c.npy";
    assert!(sandbox.run(line).stderr.contains("so emulating t4"));

    let params = "dtype=f16 layout=NT math=mma block=64x64x32 warps=2x2x1 transfer=staged stages=2 load=2x2 split=2 band=8";
    let ran = sandbox.json(&format!("{line} --counters --params '{params}'"));
    assert_eq!(each(&ran["launches"], "tensor_multiply_adds"), [64 * 64 * 2016]);
    assert_eq!(sandbox.read_array("c.npy").values, [2000.0]);
}
