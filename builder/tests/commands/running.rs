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
    assert_eq!(each(&ran["launches"], "tensor_multiply_adds"), [64 * 64 * 2016, 0]);
    assert_eq!(sandbox.read_array("c.npy").values, [2000.0]);
}
