//! `fit` and `search` on a user's own tables.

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
fn bad_input_is_named() {
    let sandbox = with_timings();
    sandbox.write("failed.csv", "m,tile,time_ms\n8,a,\n");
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
