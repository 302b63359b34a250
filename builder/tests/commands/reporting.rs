//! `report` and `diff`.

use kernelpack::{
    Source,
    format::{Contents, Node},
};
use kernelpack_builder::inspect;
use serde_json::json;

use crate::sandbox::{Sandbox, each};

/// Writes `q.kpack`, which is `p.kpack` after a change.
fn change(sandbox: &Sandbox, edit: impl FnOnce(&mut Contents)) {
    let mut contents = inspect::open(&sandbox.path("p.kpack")).unwrap().contents().unwrap();
    edit(&mut contents);
    sandbox.write("q.kpack", contents.to_pack().unwrap().as_bytes());
}

#[test]
fn a_report_is_one_page_that_shows_all_and_loads_nothing() {
    let sandbox = Sandbox::with_pack();
    sandbox.text("report p.kpack");
    let (page, tables) = (sandbox.read_text("p.html"), &sandbox.json("inspect p.kpack")["tables"]);
    let regret = format!("{:.3}", tables[0]["held_out_regret"]["geomean"].as_f64().unwrap());
    for part in [
        "Which kernel wins where",
        "Size against speed",
        "nothing about speed on a GPU",
        "m=8 n=1024 k=256",
        &regret,
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert_eq!(page.matches("<u>yes</u>").count() as u64 + 1, tables[0]["leaves"].as_u64().unwrap());
    assert!(["<script", "src=", "<link", "url(", "NaN"].iter().all(|part| !page.contains(part)));

    sandbox.text("report p.kpack --signature s8 --gpu T4 -o s8.html");
    assert!(!sandbox.read_text("s8.html").contains("gemm/f16"));
    sandbox.fails("report p.kpack --gpu a100", 2, "for t4");
    sandbox.fails("report p.kpack -o p.kpack", 2, "also an input");
}

#[test]
fn a_pack_keeps_evidence_that_agrees_with_its_regret() {
    let contents = inspect::open(&Sandbox::with_pack().path("p.kpack")).unwrap().contents().unwrap();
    let (.., table) = &contents.tables[0];
    let (evidence, regret) = (&table.evidence, table.held_out_regret.unwrap());
    let mean = evidence.losses.iter().map(|&loss| (f64::from(loss) / 1e3).ln_1p()).sum::<f64>() / 100.0;
    assert!((mean.exp() - regret.geomean).abs() < 0.01, "{evidence:?} {regret:?}");
    assert!(evidence.ladder.len() == 4 && evidence.ladder.is_sorted_by(|a, b| a.1 >= b.1));
    assert_eq!(evidence.samples.len(), 24);
}

#[test]
fn a_diff_weighs_the_changed_choices_by_their_times() {
    let sandbox = Sandbox::with_pack();
    assert_eq!(sandbox.text("diff p.kpack p.kpack"), "The packs are identical.\n");
    change(&sandbox, |contents| {
        contents.tables.pop();
        // One of three shapes is pinned to another configuration, and all three are timed as eight times slower.
        let (.., table) = &mut contents.tables[1];
        let shape = vec![32, 32, 4096, 1];
        let unsplit = table.configurations.iter().position(|one| one.params.contains("split=none")).unwrap();
        table.pins.push(kernelpack::format::Pin { shape, configuration: unsplit as u16 });
        table.evidence.samples.iter_mut().for_each(|sample| sample.nanoseconds *= 8.0);
    });
    let diff = sandbox.json("diff p.kpack q.kpack");
    assert_eq!(each(&diff["tables"], "signature"), ["gemm/f32/NN", "gemm/s8/NN"]);
    assert_eq!([&diff["unchanged_tables"], &diff["tables"][1]["new"]], [&json!(1), &json!(null)]);
    assert_eq!(each(&diff["tables"][0]["choices"], "shape"), ["m=32 n=32 k=4096 batch=1"]);

    let text = sandbox.text("diff p.kpack q.kpack");
    for part in [
        "Expected time: +41.4% on modelled timings, not on a GPU",
        "1 of 3 shapes  +100.0%",
        "+700.0%",
        "removed",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert!(
        sandbox.text("diff p.kpack q.kpack --markdown").contains("| `gemm/f32/NN` | `t4` | modelled | 1 |")
    );
}

#[test]
fn a_diff_sees_changed_code_and_never_compares_times_of_two_sources() {
    let sandbox = Sandbox::with_pack();
    change(&sandbox, |contents| {
        contents
            .kernels
            .iter_mut()
            .filter(|kernel| kernel.entry.contains("s8"))
            .for_each(|kernel| kernel.ptx.push(b'\n'));
        contents.tables[2].2.source = Source::Measured;
    });
    let diff = sandbox.json("diff p.kpack q.kpack");
    assert_eq!(
        (&diff["time_ratio"], &diff["tables"][0]["time_ratio"]),
        (&json!({ "modelled": 1.0 }), &json!(null))
    );
    let text = sandbox.text("diff p.kpack q.kpack");
    assert!(
        text.contains("modelled → measured") && text.contains("3 of 3 shapes") && text.contains("other code"),
        "{text}"
    );
}

#[test]
fn text_from_a_pack_stays_text() {
    const TEXT: &str = "<script>`a|b`\n@all \u{1b}[0m</svg>";
    let sandbox = Sandbox::with_pack();
    change(&sandbox, |contents| {
        contents.gpus[0].name = TEXT.into();
        contents.notes.insert(TEXT.into(), TEXT.into());
        let (.., table) = &mut contents.tables[0];
        table
            .configurations
            .iter_mut()
            .zip(0..)
            .for_each(|(one, index)| one.params = format!("{index}{TEXT}"));
        table.tree.features.iter_mut().for_each(|feature| feature.name = TEXT.into());
    });
    sandbox.text("report q.kpack");
    let page = sandbox.read_text("q.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert_eq!(page.matches("<svg").count(), page.matches("</svg>").count());

    let markdown = sandbox.text("diff p.kpack q.kpack --markdown");
    assert!(markdown.contains("| `` <script>`a\\|b`\u{fffd}@all \u{fffd}[0m</svg> `` |"), "{markdown}");
    assert!(!sandbox.text("diff p.kpack q.kpack").contains('\u{1b}'));
}

#[test]
fn a_tree_whose_nodes_share_children_is_drawn_once() {
    let sandbox = Sandbox::with_pack();
    change(&sandbox, |contents| {
        let split = |next| Node::Split { feature: 0, threshold: 0, low: next, high: next };
        contents.tables[0].2.tree.nodes = (1..5000).map(split).chain([Node::Leaf(vec![0])]).collect();
    });
    assert!(sandbox.json("report q.kpack")["bytes"].as_u64() < Some(100_000));
}

#[test]
fn other_operations_are_shown_in_their_own_words() {
    let sandbox = Sandbox::new();
    let shapes =
        "{ channels = [8, 64], size = [8, 8], window = 2 }, { channels = 16, size = [32, 32], window = 2 }";
    sandbox.write(
        "p.toml",
        format!(
            "gpus = 't4'\n[[pool]]\ntypes = 'f32'\nlayouts = 'nhwc'\nreductions = 'max'\nshapes = [{shapes}]"
        ),
    );
    sandbox.text("build p.toml -o p.kpack");
    sandbox.text("report p.kpack");
    assert!(sandbox.read_text("p.html").contains(">input_h = input_w<"));
    change(&sandbox, |contents| contents.kernels.iter_mut().for_each(|kernel| kernel.ptx.push(b'\n')));
    assert!(sandbox.text("diff p.kpack q.kpack").contains("batch=1 channels=16 size=32x32 window=2x2"));
}
