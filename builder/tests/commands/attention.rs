//! Attention in a profile and on the command line.

use std::sync::OnceLock;

use kernelpack::DType::{F32, S32};

use crate::sandbox::Sandbox;

const PROFILE: &str = r#"
gpus = "a100"
tree = { samples = 200 }
[attention]
types = "f32"
max_kernels = 2
shapes = "calls.csv"
widen = false
pinned = { queries = 2, keys = 48, heads = 4, kv_heads = 2, dim = 16, causal = true, window = 9, page_size = 16 }
"#;
const CALLS: &str = "dtype,queries,keys,heads,dim,count\nf32,1,64,2,16,9\nf32,0,64,2,16,1\n";

/// Two queries whose scores are all 0, and three keys with the values 1, 2 and 6.
fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    let sandbox = Sandbox::with_shared_pack(&PACK, "t", &[("t.toml", PROFILE), ("calls.csv", CALLS)]);
    sandbox.write_array("q.npy", F32, &[1, 2, 1, 1], &[0.0; 2]);
    sandbox.write_array("k.npy", F32, &[1, 3, 1, 1], &[1.0, 2.0, 6.0]);
    sandbox
}

fn line(flags: &str) -> String {
    format!("run t.kpack attention --q q.npy {flags} --emulate a100 -o y.npy")
}

#[test]
fn each_flag_chooses_the_keys_that_are_seen() {
    let sandbox = sandbox();
    sandbox.write_array("length.npy", S32, &[1], &[2.0]);
    sandbox.write_array("mask.npy", F32, &[1, 1, 1, 3], &[f64::NEG_INFINITY, 0.0, 0.0]);
    sandbox.write_array("pages.npy", F32, &[3, 1, 1, 1], &[1.0, 2.0, 6.0]);
    sandbox.write_array("table.npy", S32, &[1, 2], &[2.0, 0.0]);
    for (cache, flags, expected) in [
        ("k", "--offset 1 --workspace 0", [3.0, 3.0]),
        ("k", "--causal", [1.5, 3.0]),
        ("k", "--causal-from-start", [1.0, 1.5]),
        ("k", "--causal --window 1", [2.0, 6.0]),
        ("k", "--kv-lengths length.npy --causal", [1.0, 1.5]),
        ("k", "--mask mask.npy", [4.0, 4.0]),
        ("pages", "--page-table table.npy --causal", [6.0, 3.5]),
    ] {
        sandbox.text(&line(&format!("--k {cache}.npy --v {cache}.npy {flags}")));
        let output = sandbox.read_array("y.npy").values;
        assert!(
            output.iter().zip(expected).all(|(got, mean)| (got - mean).abs() < 1e-5),
            "{flags}: {output:?}"
        );
    }
}

#[test]
fn a_wrong_array_is_named() {
    let sandbox = sandbox();
    sandbox.write_array("heads.npy", F32, &[1, 3, 2, 1], &[0.0; 6]);
    sandbox.write_array("flat.npy", F32, &[3], &[0.0; 3]);
    sandbox.write_array("half.npy", F32, &[1], &[0.5]);
    sandbox.write_array("kept.npy", S32, &[1, 1, 1, 3], &[1.0, 1.0, 0.0]);
    for (flags, words) in [
        ("--k k.npy --v k.npy --mask kept.npy", "0 to keep a key, and -inf to hide it"),
        ("--k heads.npy --v heads.npy", "the number of key heads is 2"),
        ("--k k.npy --v q.npy", "q.npy: its shape is [1, 2, 1, 1], but must be [1, 3, 1, 1]"),
        ("--k flat.npy --v k.npy", "flat.npy: its shape is [3]; it has four axes"),
        ("--k k.npy --v k.npy --mask flat.npy", "a mask is [batch, heads, queries, keys]"),
        ("--k k.npy --v k.npy --mask k.npy", "the mask's number of heads is 3"),
        ("--k k.npy --v k.npy --kv-lengths half.npy", "0.5, which s32 cannot hold"),
        ("--k k.npy --v k.npy --page-table flat.npy", "a page table is [batch, pages]"),
    ] {
        sandbox.fails(&line(flags), 2, words);
    }
    sandbox.fails(
        "explain t.kpack attention --dtype f32 --shape 1,2,3",
        2,
        "BATCH,QUERIES,KEYS,HEADS,KV_HEADS,DIM",
    );
    sandbox.fails("explain t.kpack attention --dtype f32 --shape 1,1,1,1,1,512", 2, "the head size is 512");
}

#[test]
fn a_profiles_keys_mean_what_the_flags_do_and_a_recorded_call_without_queries_is_left_out() {
    let sandbox = sandbox();
    let explained = sandbox.json(
        "explain t.kpack attention --dtype f32 --shape 1,2,48,4,2,16 --causal --window 9 --page-size 16",
    );
    let shape = "batch=1 queries=2 keys=48 heads=4 kv_heads=2 dim=16 causal=1 window=9 page_size=16";
    assert_eq!([&explained["reason"], &explained["shape"]], ["pinned", shape]);
    assert_eq!(sandbox.json("inspect t.kpack")["tables"][0]["swept_shapes"], 2);
}
