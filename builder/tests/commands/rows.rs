//! The row operations in a profile and on the command line.

use std::sync::OnceLock;

use kernelpack::DType::{F32, S32};

use crate::sandbox::{Sandbox, each};

const PROFILE: &str = r#"
gpus = "a100"
tree = { samples = 200 }
norm = { types = "f32", kinds = "rms", shapes = [[2, 64], [64, 64]], pinned = [3, 40] }
softmax = { types = "f32", shapes = [2, 64] }
arg-max = { types = "f32", shapes = [2, 64] }
gate = { types = "f32", shapes = [[1, 64], [2, 64], [4, 256], [8, 256]] }
embedding = { types = "f32", shapes = [2, 64] }
rope = { types = "f32", pinned = { tokens = 6, heads = 4, dim = 16, kv_heads = 2, interleaved = true } }
"#;

fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    Sandbox::with_shared_pack(&PACK, "t", &[("t.toml", PROFILE)])
}

/// Its shape, and its values to three decimals.
fn read(sandbox: &Sandbox, name: &str) -> (Vec<usize>, Vec<f64>) {
    let array = sandbox.read_array(name);
    (array.shape, array.values.iter().map(|value| (value * 1e3).round() / 1e3).collect())
}

fn run(sandbox: &Sandbox, line: &str) -> (Vec<usize>, Vec<f64>) {
    sandbox.text(&format!("run t.kpack {line} --emulate a100 -o y.npy"));
    read(sandbox, "y.npy")
}

#[test]
fn the_last_axis_of_an_array_is_a_row() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F32, &[2, 1, 2], &[1.0, 2.0, 0.0, 0.0]);
    sandbox.write_array("table.npy", F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    sandbox.write_array("ids.npy", S32, &[1, 3], &[1.0, 2.0, 0.0]);
    for (line, shape, values) in [
        ("softmax --input x.npy --offset 1", &[2, 1, 2][..], &[0.269, 0.731, 0.5, 0.5][..]),
        ("arg-max --input x.npy", &[2, 1], &[1.0, 0.0]),
        ("gate --input x.npy", &[2, 1, 1], &[1.462, 0.0]),
        ("gate --input x.npy --up x.npy --activation gelu-erf", &[2, 1, 2], &[0.841, 3.909, 0.0, 0.0]),
        ("embedding --table table.npy --ids ids.npy", &[1, 3, 2], &[3.0, 4.0, 0.0, 0.0, 1.0, 2.0]),
    ] {
        assert_eq!(run(&sandbox, line), (shape.into(), values.into()), "{line}");
    }
}

#[test]
fn a_norm_also_writes_its_sum() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F32, &[2], &[1.0, 3.0]);
    sandbox.write_array("r.npy", F32, &[2], &[0.0, 4.0]);
    let line = "rms-norm --input x.npy --weight x.npy --bias r.npy --residual r.npy --sum-output";
    assert_eq!(run(&sandbox, &format!("{line} sum.npy")).1, [0.2, 8.2]);
    assert_eq!(read(&sandbox, "sum.npy"), (vec![2], vec![1.0, 7.0]));
    sandbox.fails(&format!("run t.kpack {line} y.npy -o y.npy"), 2, "y.npy is named for two outputs");
    sandbox.fails(&format!("run t.kpack {line} t.kpack -o y.npy"), 2, "it is also an input");
}

/// One token at position 1, which is a quarter turn, with a query, a key and a value.
fn rope_files(sandbox: &Sandbox) -> &'static str {
    sandbox.write_array("x.npy", F32, &[1, 1, 3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    sandbox.write_array("cos.npy", F32, &[2, 1], &[1.0, 0.0]);
    sandbox.write_array("sin.npy", F32, &[2, 1], &[0.0, 1.0]);
    sandbox.write_array("at.npy", S32, &[1, 1], &[1.0]);
    sandbox.write_array("cache.npy", F32, &[1, 2, 1, 2], &[9.0; 4]);
    "rope --input x.npy --cos cos.npy --sin sin.npy --positions at.npy"
}

#[test]
fn a_rotary_embedding_also_writes_its_caches() {
    let sandbox = sandbox();
    let line = rope_files(&sandbox);
    assert_eq!(run(&sandbox, line).1, [-2.0, 1.0, -4.0, 3.0, -6.0, 5.0]);
    sandbox.write_array("paged.npy", F32, &[2, 1, 1, 2], &[9.0; 4]);
    sandbox.write_array("pages.npy", S32, &[1, 2], &[1.0, 0.0]);
    let caches = |name| {
        format!("--key-cache {name} --value-cache {name} --key-cache-output k.npy --value-cache-output v.npy")
    };
    assert_eq!(
        run(&sandbox, &format!("{line} {}", caches("cache.npy"))),
        (vec![1, 1, 1, 2], vec![-2.0, 1.0])
    );
    assert_eq!(
        ["k.npy", "v.npy"].map(|name| read(&sandbox, name).1),
        [[9.0, 9.0, -4.0, 3.0], [9.0, 9.0, 5.0, 6.0]]
    );
    run(&sandbox, &format!("{line} {} --page-table pages.npy", caches("paged.npy")));
    assert_eq!(read(&sandbox, "k.npy"), (vec![2, 1, 1, 2], vec![-4.0, 3.0, 9.0, 9.0]));
}

#[test]
fn wide_tables_give_each_value_an_angle_of_its_own() {
    let sandbox = sandbox();
    let line = format!("{} --wide-tables", rope_files(&sandbox));
    sandbox.fails(&format!("run t.kpack {line} -o y.npy"), 2, "a wide table has pairs of them");
    sandbox.write_array("cos.npy", F32, &[2, 2], &[9.0, 9.0, 0.0, 1.0]);
    sandbox.write_array("sin.npy", F32, &[2, 2], &[9.0, 9.0, 1.0, 10.0]);
    assert_eq!(run(&sandbox, &line).1, [-2.0, 12.0, -4.0, 34.0, -6.0, 56.0]);
}

#[test]
fn a_mistake_is_named() {
    let sandbox = sandbox();
    let rope = rope_files(&sandbox);
    sandbox.write_array("wide.npy", F32, &[1, 2, 2, 2], &[0.0; 8]);
    for (line, words) in [
        ("rms-norm --input x.npy --weight cos.npy", "cos.npy: its shape is [2, 1], but must be [2]"),
        ("gate --input cos.npy", "a row of 1 has no halves; give --up"),
        ("gate --input x.npy --activation relu", "must be silu, gelu or gelu-erf"),
        ("softmax --input at.npy", "no row operation takes its type"),
        ("embedding --table x.npy --ids at.npy", "but must be [entries, columns]"),
        (&rope.replace("--positions at.npy", "--positions cos.npy"), "but must be [1, 1]"),
        (
            &format!("{rope} --key-cache wide.npy --value-cache wide.npy"),
            "its 3 heads are too few for 2 of keys",
        ),
    ] {
        sandbox.fails(&format!("run t.kpack {line} -o y.npy"), 2, words);
    }
    sandbox.fails("explain t.kpack softmax --dtype f32 --shape 1,2,3", 2, "must be ROWS,COLUMNS");
    sandbox.fails(
        "explain t.kpack rope --dtype f32 --shape 1,2,3,8 --pairs 5",
        2,
        "the number of pairs is 5",
    );
}

#[test]
fn a_profiles_keys_mean_what_the_flags_do() {
    let sandbox = sandbox();
    for (flags, shape) in [
        ("rms-norm --shape 3,40", "rows=3 columns=40"),
        (
            "rope --shape 2,3,4,16 --kv-heads 2 --interleaved",
            "tokens=6 heads=4 dim=16 pairs=8 kv_heads=2 interleaved=1",
        ),
    ] {
        let explained = sandbox.json(&format!("explain t.kpack {flags} --dtype f32"));
        assert_eq!([&explained["reason"], &explained["shape"]], ["pinned", shape]);
    }
    sandbox.fails("explain t.kpack layer-norm --shape 3,40 --dtype f32", 2, "layer-norm/f32");
}

#[test]
fn aligned_rows_get_vectors_however_few_they_are() {
    let params =
        |flags| sandbox().text(&format!("dump t.kpack gate --dtype f32 --format params --shape {flags}"));
    assert!(params("2,64").contains("vector=4") && params("2,64 --offset 1").contains("vector=1"));
}

#[test]
fn each_is_benchmarked_and_a_file_of_shapes_is_for_the_kind_that_it_is_named_after() {
    let mut sandbox = sandbox();
    sandbox.attach("a100", Default::default());
    let signatures = |flags: &str| {
        let benchmark =
            sandbox.json(&format!("bench t.kpack --against none --rounds 1 --max-problems 1 {flags}"));
        let problems = &benchmark["problems"];
        assert!(
            each(problems, "timings").iter().all(|timings| timings[0]["median_ms"].is_number()),
            "{problems}"
        );
        Vec::from_iter(each(problems, "signature").into_iter().map(|one| one.as_str().unwrap().to_owned()))
    };
    ["softmax.csv", "any.csv"].into_iter().for_each(|name| sandbox.write(name, "rows,columns\n3,24"));
    assert_eq!(signatures("").len(), 6);
    assert_eq!(signatures("--suite any.csv").len(), 5);
    assert_eq!(signatures("--suite softmax.csv"), ["softmax/f32"]);
}
