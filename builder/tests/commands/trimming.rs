//! `trim`.

use kernelpack::{Pack, Source};

use crate::sandbox::{Sandbox, each};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn the_tables_that_stay_choose_and_compute_as_they_did() {
    let (sandbox, whole) = (Sandbox::new(), format!("'{ROOT}/packs/ampere/ampere.kpack'"));
    let selection = "--gpu A10 --gpu rtx3090 --signature gemm/float64/TN --signature max-pool/s8/nhwc";
    let trimmed = sandbox.json(&format!("trim {whole} {selection} -o small.kpack"));
    assert_eq!(each(&trimmed["tables"], "gpu"), ["a10", "rtx3090", "a10", "rtx3090"]);
    assert_eq!(each(&trimmed["tables"], "signature")[1..3], ["gemm/f64/TN", "max-pool/s8/nhwc"]);
    assert!(sandbox.read("small.kpack").len() < 100_000);
    for shape in ["8,64,4096", "999,999,999"] {
        let dump = |pack: &str| {
            sandbox.text(&format!(
                "dump {pack} gemm --shape {shape} --layout TN --dtype f64 --gpu rtx3090 --format ptx"
            ))
        };
        assert!(dump("small.kpack") == dump(&whole));
    }
    sandbox.text("verify small.kpack");
}

#[test]
fn a_users_operation_and_a_pack_of_the_first_release_can_be_trimmed() {
    let sandbox = Sandbox::new();
    sandbox.text(&format!("trim '{ROOT}/tests/examples/custom.kpack' --signature vector_add -o own.kpack"));
    assert_eq!(Pack::open(sandbox.path("own.kpack")).unwrap().directory().operations.len(), 1);
    sandbox.text(&format!(
        "trim '{ROOT}/tests/tests/applications/released/v1.kpack' --signature conv -o old.kpack"
    ));
    ["own", "old"].into_iter().for_each(|name| _ = sandbox.text(&format!("verify {name}.kpack")));
}

#[test]
fn a_name_that_selects_nothing_is_refused_and_no_table_is_lost() {
    let sandbox = Sandbox::with_pack();
    let cause = "p.kpack: f61: there is no such table; there are gemm/f16/NT, gemm/f32/NN, gemm/s8/NN for t4";
    sandbox.fails("trim p.kpack --signature f32 --signature f61 -o small.kpack", 2, cause);
    sandbox.fails("trim p.kpack --gpu a100 -o small.kpack", 2, "a100: there is no such table");
    sandbox.fails("trim p.kpack --signature f32 -o p.kpack", 2, "it is also an input");
    assert!(!sandbox.path("small.kpack").exists());

    let mut measured = Pack::open(sandbox.path("p.kpack")).unwrap().contents().unwrap();
    measured.tables[0].2.source = Source::Measured;
    sandbox.write("small.kpack", measured.to_pack().unwrap().as_bytes());
    sandbox.fails("trim p.kpack --signature f32 -o small.kpack", 1, "--force");
    sandbox.text("trim p.kpack --signature f32 -o small.kpack --force");
    assert!(sandbox.text("inspect small.kpack").contains("trimmed to f32"));
}
