//! `fit` and `search` on a user's own tables.

use kernelpack_builder::log::Log;
use serde_json::json;

use crate::sandbox::{Sandbox, each};

/// The narrow tile wins below m = 100, the wide one above, and the third always fails.
fn with_timings() -> Sandbox {
    let row = |m: u32| {
        let wide = if m < 100 { 2.0 } else { 0.5 };
        format!("{m},narrow,1\n{m},wide,{wide}\n{m},huge,\n")
    };
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.csv",
        (1..=40).map(|step| row(step * step)).fold("m,tile,time_ms\n".to_owned(), |csv, row| csv + &row),
    );
    sandbox
}

#[test]
fn fit_chooses_for_new_shapes_and_says_which_are_out_of_range() {
    let sandbox = with_timings();
    sandbox.write("new.csv", "name,m\nfew,10\nmany,1000\nfar,1000000\n");
    let ran = sandbox.run("fit t.csv --shape m --predict new.csv -o out.csv");
    assert!(ran.status == 0 && ran.stderr.contains("1 of 3 shapes are out of the timed range"), "{ran:?}");
    assert_eq!(
        sandbox.read_text("out.csv"),
        "name,m,tile\nfew,10,narrow\nmany,1000,wide\nfar,1000000,wide\n"
    );

    let report = sandbox.json("fit t.csv --shape m --max-kernels 1");
    assert_eq!((&report["kernels"], &report["timing_source"]), (&json!([["wide"]]), &json!("imported")));
    let lost = 2.0_f64.powf(9.0 / 40.0);
    assert!((report["held_out_regret"]["geomean"].as_f64().unwrap() - lost).abs() < 1e-6, "{report}");
}

#[test]
fn fit_says_when_there_are_too_few_shapes() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "m,tile,time_ms\n8,a,2\n8,b,1\n");
    let ran = sandbox.run("fit t.csv --shape m");
    assert!(ran.status == 0 && ran.stderr.contains("one robust configuration"), "{ran:?}");
}

#[test]
fn search_lists_what_it_tried_or_sums_over_shapes() {
    let sandbox = with_timings();
    sandbox.write("space.csv", "tile,warps,time_ms\n16,4,3\n32,4,\n64,4,1.5\n128,4,1\n");
    let report = sandbox.json("search space.csv --strategy exhaustive --budget 3");
    assert_eq!(each(&report["evaluated"], "time_ms"), [&json!(3.0), &json!(null), &json!(1.5)]);
    assert_eq!(report["best"], json!({ "tile": 64, "warps": 4, "time_ms": 1.5 }));
    assert_eq!(report["regret"]["worst"], 1.5);
    assert!(
        sandbox.text("search t.csv --shape m --budget 2 --neighbours 1").starts_with("80 of 120 timings")
    );
}

#[test]
fn an_exported_log_is_a_table_that_keeps_its_source() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", "gpus = 't4'\ngemm = { types = ['f16', 'f32'], layouts = 'NN', max_kernels = 1, shapes = [8, 16, 4096] }");
    sandbox.text("sweep p.toml --timing model --log t4.log");
    let exported = sandbox.json("export t4.log --signature FP32 -o t.csv");
    assert_eq!(exported["shape_columns"], json!(["gpu", "signature", "m", "n", "k", "batch"]));
    let (csv, log) = (sandbox.read_text("t.csv"), Log::read(&[sandbox.path("t4.log")]).unwrap());
    let logged: Vec<_> = log.timings().filter(|timing| timing.0.signature == "gemm/f32/NN").collect();
    assert_eq!(csv.lines().count(), 1 + logged.len());
    let (_, shape, _, time) = logged[0];
    let (start, end) = (
        format!("t4,gemm/f32/NN,{},{},{},1,f32,NN,", shape[0], shape[1], shape[2]),
        time.unwrap().get() as f64 / 1e6,
    );
    assert!(
        csv.lines()
            .nth(1)
            .is_some_and(|row| row.starts_with(&start) && row.ends_with(&format!(",{end},modelled"))),
        "{csv}"
    );

    assert_eq!(sandbox.json("fit t.csv --shape gpu,signature,m,n,k,batch")["timing_source"], "modelled");
    sandbox.write("other.csv", csv.replace("modelled", "measured"));
    sandbox.fails("fit t.csv other.csv --shape m,n,k", 2, "other.csv: line 2, column `timing_source`");
    sandbox.fails("export t4.log --gpu a100 -o t.csv", 2, "there are gemm/f16/NN, gemm/f32/NN for t4");
}

#[test]
fn each_of_several_tables_has_its_own_decimal_mark_and_order() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "tile;warps;time_ms\n1.024;4;1,5\n");
    sandbox.write("b.csv", "warps,tile,time_ms\n8,16,1.125\n");
    let evaluated = &sandbox.json("search a.csv b.csv --strategy exhaustive")["evaluated"];
    assert_eq!(
        evaluated,
        &json!([{ "tile": 1024, "warps": 4, "time_ms": 1.5 }, { "tile": 16, "warps": 8, "time_ms": 1.125 }])
    );
}

#[test]
fn bad_input_is_named() {
    let sandbox = with_timings();
    sandbox.write("failed.csv", "m,tile,time_ms\n8,a,\n");
    sandbox.write("broken.csv", "m,tile,time_ms\n8,a,1\n# a comment\n#REF!,b,2\n");
    assert_eq!(sandbox.json("search broken.csv")["possible"], 2, "a spreadsheet's error is no comment");
    for (line, words) in [
        ("fit t.csv --shape m,n", "`n`"),
        ("fit t.csv --shape m --folds 1", "`folds` is 1"),
        ("fit t.csv --shape m --max-kernels 0", "--max-kernels"),
        ("fit t.csv --shape m --predict t.csv", "--output"),
        ("fit failed.csv --shape m", "failed.csv: no configuration"),
        ("search failed.csv", "every configuration failed"),
        ("search t.csv --budget 0", "allow at least 1"),
        ("search t.csv --seconds nan", "above 0"),
        ("search t.csv --estimates guess", "`guess`"),
    ] {
        sandbox.fails(line, 2, words);
    }
}
