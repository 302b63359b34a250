//! Quantised, scaled and grouped GEMMs on the command line.

use std::sync::OnceLock;

use kernelpack::DType::{F16, F32, S8, S32, U8};

use crate::{
    benchmarking::{self, assert_right, bench},
    sandbox::Sandbox,
};

const PROFILE: &str = r#"
gpus = "a100"
tree = { samples = 100 }
gemm = { types = ["f16", "s8"], layouts = "NT", shapes = [2, 16, 64], max_kernels = 1, misaligned = false }
quantized-gemm = { types = "f16", formats = ["q4_0", "u4"], shapes = { m = 2, n = 16, k = 64 }, max_kernels = 1 }
grouped-gemm = { types = "f16", shapes = { m = 2, n = 16, k = 64, groups = 2 }, max_kernels = 1 }
scaled-gemm = { types = "s8", shapes = [2, 16, 64], max_kernels = 1 }
quantize = { types = "f16", outputs = "s8", shapes = { rows = 2, columns = 64 } }
"#;

/// Its A has a row of ones, and one of twos.
fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    let sandbox = Sandbox::with_shared_pack(&PACK, "q", &[("q.toml", PROFILE)]);
    sandbox.write_array("a.npy", F16, &[2, 32], &[[1.0; 32], [2.0; 32]].concat());
    sandbox
}

fn line(operation: &str) -> String {
    format!("run q.kpack {operation} --emulate a100 -o c.npy")
}

fn output(sandbox: &Sandbox, operation: &str) -> Vec<f64> {
    sandbox.text(&line(operation));
    sandbox.read_array("c.npy").values
}

#[test]
fn run_prepares_weights_and_names_those_that_do_not_fit() {
    let (sandbox, integers) = (sandbox(), "quantized-gemm --a a.npy --weights w.npy --format u4");
    // A scale of 2, and levels of 9 around a zero point of 8.
    sandbox.write_array("w.npy", U8, &[1, 18], &[&[0.0, 64.0][..], &[153.0; 16]].concat());
    assert_eq!(output(&sandbox, "quantized-gemm --a a.npy --weights w.npy --format q4_0"), [64.0, 128.0]);
    sandbox.fails(&line("quantized-gemm --a a.npy --weights w.npy --format q4_k"), 2, "k is 32");
    sandbox.fails(&line(integers), 2, "u4 needs --scales and --zeros");

    let experts = format!("{integers} --scales s.npy --zeros z.npy --offsets o.npy");
    sandbox.write_array("w.npy", U8, &[2, 1, 32], &[5.0; 64]);
    sandbox.write_array("s.npy", F16, &[2, 1, 1], &[1.0, 0.5]);
    sandbox.write_array("z.npy", U8, &[2, 1, 1], &[4.0, 8.0]);
    sandbox.write_array("o.npy", S32, &[3], &[0.0, 1.0, 2.0]);
    assert_eq!(output(&sandbox, &experts), [32.0, -96.0]);
    sandbox.write_array("z.npy", U8, &[2], &[4.0, 8.0]);
    sandbox.fails(&line(&experts), 2, "z.npy: its shape is [2]");
}

#[test]
fn what_quantize_writes_is_what_a_scaled_product_takes() {
    let sandbox = sandbox();
    assert_eq!(output(&sandbox, "quantize --input a.npy --out-dtype s8 --scales-output sa.npy"), [127.0; 64]);
    sandbox.write("q.npy", sandbox.read("c.npy"));
    sandbox.write_array("b.npy", S8, &[2, 32], &[1.0; 64]);
    sandbox.write_array("sb.npy", F32, &[2], &[1.0, 4.0]);
    let product = "gemm --a q.npy --b b.npy --layout NT --a-scales sa.npy --b-scales sb.npy --out-dtype f16";
    assert_eq!(output(&sandbox, product), [32.0, 128.0, 64.0, 256.0]);
    sandbox.write_array("sb.npy", F32, &[3], &[1.0; 3]);
    sandbox.fails(
        &line(product),
        2,
        "sb.npy: its shape is [3], but the scales of [2, 32] are one of [2, 1] (rows)",
    );
}

#[test]
fn bench_times_each_beside_the_plain_product_of_its_size() {
    let mut sandbox = sandbox();
    sandbox.attach("a100", Default::default());
    for (kind, shapes) in [
        ("quantized-gemm", "dtype,format,m,n,k\nf16,q4_0,2,16,64"),
        ("grouped-gemm", "dtype,m,n,k,groups\nf16,4,16,64,2"),
        ("scaled-gemm", "dtype,scales,m,n,k\ns8,rows,2,16,64"),
    ] {
        sandbox.write(&format!("{kind}.csv"), shapes);
        for flags in ["", "--epilogue bias,residual,relu"] {
            let benchmark =
                sandbox.json(&format!("bench q.kpack --suite {kind}.csv --rounds 1 --against plain {flags}"));
            assert_right(&benchmark, 1, &["kernelpack", "plain"]);
            let rival = benchmark["problems"][0]["timings"][1]["configuration"].as_str().unwrap();
            assert!(rival.starts_with("gemm/f16/NT: "), "{benchmark}");
        }
    }
}

#[test]
fn bench_counts_only_the_experts_that_get_rows_and_gives_cublaslt_as_many() {
    let sandbox = benchmarking::sandbox();
    let group = r#"{ types = "f32", layouts = "NT", shapes = { m = 2, n = 16, k = 64 }, max_kernels = 1 }"#;
    let grouped = group.replace("k = 64", "k = 64, groups = 50");
    sandbox.write(
        "p.toml",
        format!("gpus = 't4'\ntree = {{ samples = 100 }}\ngemm = {group}\ngrouped-gemm = {grouped}"),
    );
    sandbox.text("build p.toml --timing model -o p.kpack");
    let benchmark = bench(&sandbox, "--signature grouped-gemm/f32/NT --max-problems 1");
    assert_right(&benchmark, 1, &["kernelpack", "plain", "cuBLASLt", "cuBLASLt best"]);
    let [a, b, c, offsets] = [2 * 64, 2 * 16 * 64, 2 * 16, 51];
    assert_eq!(benchmark["problems"][0]["bytes"], f64::from(4 * (a + b + c + offsets)));
}
