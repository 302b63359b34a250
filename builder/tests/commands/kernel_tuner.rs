//! Kernel Tuner's files, laid out as it writes them, with made-up timings.

use kernelpack_builder::{
    files,
    table::{TunerResults, Value},
};
use serde_json::json;

use crate::sandbox::{Sandbox, each};

/// The cache of a run that has not ended. The small block wins on sizes below 1,000.
fn open_cache(size: u32) -> String {
    let small = if size < 1000 { "1.125" } else { "3.0" };
    format!(
        r#"{{
"device_name": "NVIDIA A100",
"kernel_name": "add<\"}}\">",
"problem_size": [
{size},
4
],
"tune_params_keys": ["block_size_x", "kind"],
"tune_params": {{"block_size_x": [32, 64, 128, 256, 2048], "kind": ["float2", true]}},
"objective": "time",
"cache": {{
"32,float2": {{"block_size_x": 32, "kind": "float2", "time": {small}, "times": [1.0, 2.0], "GB/s": NaN}},
"64,True": {{"block_size_x": 64, "kind": true, "time": "CompilationFailedConfig"}},
"128,float2": {{"block_size_x": 128, "kind": "float2", "time": 1e+20, "GB/s": -Infinity}},
"2048,float2": {{"block_size_x": 2048, "kind": "float2", "time": "InvalidConfig"}},
"256,float2": {{"block_size_x": 256, "kind": "float2", "time": "2.0"}},"#
    )
}

fn closed_cache(size: u32) -> String {
    format!("{}}}\n}}", open_cache(size).trim_end_matches(','))
}

#[test]
fn a_cache_is_read_whole_open_or_gzipped() {
    let sandbox = Sandbox::new();
    sandbox.write("closed.json", closed_cache(8));
    files::write_text(&sandbox.path("open.json.gz"), &open_cache(8)).unwrap();
    for file in ["closed.json", "open.json.gz"] {
        let report = sandbox.json(&format!("search {file} --strategy brute_force"));
        assert_eq!(json!(each(&report["evaluated"], "time_ms")), json!([1.125, null, null, 2.0]));
        assert_eq!(report["best"], json!({ "block_size_x": 32, "kind": "float2", "time_ms": 1.125 }));
    }
}

#[test]
fn a_cache_that_is_cut_anywhere_keeps_its_whole_results() {
    let text = closed_cache(8);
    let whole = TunerResults::parse(&text).unwrap();
    assert_eq!(whole.problem_size, [8, 4].map(Value::Integer));
    assert_eq!(whole.rows[1], ([64, 1].map(Value::Integer).to_vec(), None));
    let ends =
        ["NaN}", "FailedConfig\"}", "Infinity}", "2.0\"}"].map(|end| text.find(end).unwrap() + end.len());
    for length in 0..text.len() {
        let rows = TunerResults::parse(&text[..length]).map(|results| results.rows).unwrap_or_default();
        assert_eq!(rows, whole.rows[..ends.iter().filter(|&&end| end <= length).count()], "{length}");
    }
}

#[test]
fn t4_results_are_read_in_their_unit() {
    let result = |tile: u32, invalidity: &str, value: f64, unit: &str| {
        json!({
            "configuration": { "tile": tile }, "invalidity": invalidity, "correctness": 1,
            "measurements": [{ "name": "power", "value": 9 }, { "name": "time", "value": value, "unit": unit }],
        })
    };
    let results = [
        result(1, "correct", 0.002, ""),
        result(2, "correct", 500.0, "us"),
        result(3, "correctness", 1e-9, ""),
        result(4, "constraints", 1e-9, ""),
    ];
    let sandbox = Sandbox::new();
    sandbox
        .write("t4.json", json!({ "metadata": { "timeunit": "seconds" }, "results": results }).to_string());
    let report = sandbox.json("search t4.json --strategy exhaustive");
    assert_eq!(json!(each(&report["evaluated"], "time_ms")), json!([2.0, 0.5, null]));
    assert_eq!(sandbox.json("fit t4.json")["kernels"], json!([[2]]));
}

#[test]
fn caches_of_several_sizes_make_one_tree_but_those_of_several_gpus_do_not() {
    let sandbox = Sandbox::new();
    let write = |power: u32| {
        sandbox.write(&format!("{power}.json"), closed_cache(1 << power));
        format!("{power}.json ")
    };
    let caches: String = (4..16).map(write).collect();
    sandbox.write("new.csv", "problem_size_x,problem_size_y\n100,4\n10000,4\n");
    sandbox.text(&format!("fit {caches} --predict new.csv -o out.csv"));
    assert!(sandbox.read_text("out.csv").ends_with("100,4,32,float2\n10000,4,256,float2\n"));

    sandbox.fails("search 4.json 5.json", 2, "`32` is not `16`");
    sandbox.write("other.json", closed_cache(8).replace("A100", "L4"));
    sandbox.fails("fit 4.json other.json", 2, "other.json: line 1, column `device_name`");
}

#[test]
fn its_names_for_strategies_are_taken_and_other_json_is_not() {
    let sandbox = Sandbox::new();
    sandbox.write("c.json", closed_cache(8));
    for (theirs, ours) in
        [("bayes_opt", "bayes"), ("simulated_annealing", "annealing"), ("basinhopping", "basin-hopping")]
    {
        assert_eq!(
            sandbox.json(&format!("search c.json --strategy {theirs}"))["search"]["strategy"]["name"],
            ours
        );
    }
    let deep = format!("{{\"problem_size\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let lacking = closed_cache(8).replace("\"kind\": true,", "");
    for (text, words) in
        [("{}", "no `cache`"), (&deep, "recursion limit"), (&lacking, "`64,True`: it has no `kind`")]
    {
        sandbox.write("bad.json", text);
        sandbox.fails("search bad.json", 2, words);
    }
}

#[test]
fn an_objective_counts_as_time_only_if_it_ranks_alike() {
    let other = |scores: [f64; 3]| {
        let rows = || (1..).zip(scores);
        let entry =
            |(time, score)| (format!("{time}"), json!({ "tile": time, "time": time, "score": score }));
        let cache = json!({ "tune_params_keys": ["tile"], "objective": "score", "cache": serde_json::Map::from_iter(rows().map(entry)) });
        let result = |(time, score)| {
            json!({
                "configuration": { "tile": time }, "invalidity": "correct", "objectives": ["score"],
                "measurements": [{ "name": "time", "value": time }, { "name": "score", "value": score }],
            })
        };
        let t4 = json!({ "results": Vec::from_iter(rows().map(result)) });
        [cache, t4].map(|file| TunerResults::parse(&file.to_string()).unwrap().other_objective)
    };
    assert_eq!(other([6.0, 3.0, 2.0]), [None, None]);
    assert_eq!(other([5.0, 4.0, 6.0]), [Some("score".into()), Some("score".into())]);
}
