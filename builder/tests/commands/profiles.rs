//! What a profile may say, and what it is told when it says something else.

use std::path::Path;

use expect_test::expect;
use kernelpack_builder::{bench::Lists, log::Log, profile::Profile};

use crate::sandbox::Sandbox;

fn error(text: &str) -> String {
    let error = Profile::parse(Path::new("p.toml"), text).err().unwrap_or_else(|| panic!("accepted: {text}"));
    assert!(error.is_bad_input());
    error.to_string()
}

/// The shapes that are swept for f32 NN, when `s.csv` holds `csv`.
fn swept(shapes: &str, csv: &str) -> Vec<Vec<i64>> {
    let sandbox = Sandbox::new();
    let group = "types = 'FP32'\nlayouts = 'nn'\nMax-Kernels = 1\nmisaligned = false";
    sandbox.write(
        "p.toml",
        format!("gpus = 'T4'\nsearch.added_share = 0\n[[gemm]]\n{group}\nshapes = {shapes}"),
    );
    sandbox.write("s.csv", csv);
    sandbox.text("sweep p.toml --log p.log");
    let log = Log::read(&[sandbox.path("p.log")]).unwrap();
    let mut shapes: Vec<_> = log.timings().map(|(_, shape, ..)| shape.to_vec()).collect();
    shapes.dedup();
    shapes
}

#[test]
fn every_form_of_shapes() {
    assert_eq!(swept("[[3, 2, 1], [1, 2, 3, 4], [3, 2, 1.0]]", ""), [[1, 2, 3, 4], [3, 2, 1, 1]]);
    let product = swept("{ m = [1, 2], n = 3, k = 4, batch = [5, 6] }", "");
    assert_eq!(product, [[1, 3, 4, 5], [1, 3, 4, 6], [2, 3, 4, 5], [2, 3, 4, 6]]);

    let sizes = |m: &str| {
        Vec::from_iter(swept(&format!("{{ m = {m}, n = 1, k = 1 }}"), "").iter().map(|shape| shape[0]))
    };
    assert_eq!(sizes("{ from = 4, to = 64 }"), [4, 8, 16, 32, 64]);
    assert_eq!(sizes("[7, { from = 1, to = 1000, steps = 4 }]"), [1, 7, 10, 96, 1000]);
    assert_eq!(sizes("{ from = 1, to = 1000, steps = 4, multiple_of = 1 }"), [1, 10, 100, 1000]);

    let csv = "Calls seen\nK;N;M;Type;Layout;Count\n1;2;3;f32;NN;5\n4;5;6;f16;NN;1\n7;8;9;;NT;1\n0;1;1;;;1\n2;2;2;;;0,5\n";
    assert_eq!(swept("'s.csv'", csv), [[2, 2, 2, 1], [3, 2, 1, 1]]);
    assert!(swept("{ suite = 'ISAAC', weight = 2 }", "").contains(&vec![2048, 2048, 2048, 1]));
}

/// What a profile's group makes of a list of shapes: its notes, or its error.
fn listed(group: &str, csv: &str) -> Result<String, String> {
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", csv);
    let text = format!("gpus = 't4'\n{group} = {{ types = 'f32', shapes = 's.csv' }}");
    Profile::parse(&sandbox.path("p.toml"), &text)
        .map(|profile| profile.notes.concat())
        .map_err(|error| error.to_string())
}

#[test]
fn a_size_of_one_number_gets_a_note() {
    let notes =
        |groups: &str| Profile::parse(Path::new("p.toml"), &format!("gpus = 't4'\n{groups}")).unwrap().notes;
    let shapes = "[\n'general',\n{ channels = [8, 16], size = 56 },\n{ channels = 8, size = [1000] }]";
    assert_eq!(
        notes(&format!("pool = {{ types = 'all', shapes = {shapes} }}")),
        [
            "p.toml: line 4: `size = 56` means one dimension; write [56, 56] for two, or [56] for one without this note"
        ]
    );
    for group in [
        "conv = { types = 'f16', pinned = { filters = 8, window = 3,",
        "transform = { types = 'f16', shapes = {",
    ] {
        assert_eq!(notes(&format!("{group} channels = 8, size = 9 }} }}")).len(), 1, "{group}");
    }

    let note = listed("pool", "channels,size\n8,9x9\n8,56\n8,28\n8,[7]").unwrap();
    let words = "s.csv: line 3: a `size` of one number means one dimension, here and in 1 more of the rows; write 56x56 \
                 for two, or [56] for one without this note";
    assert!(note.ends_with(words) && note.matches("one dimension").count() == 1, "{note}");
    assert_eq!(listed("pool", "channels,size\n8,[56]"), Ok(String::new()));
    let recorded = "dtype,layout,channels,size,count\nf32,nchw,8,56,1\nf32,nhwc,8,56,1";
    assert_eq!(listed("pool", recorded), Ok(String::new()));

    let sandbox = Sandbox::new();
    sandbox.write("s.csv", "channels,size\n8,56");
    let lists = Lists::read(&["general".into(), sandbox.path("s.csv").display().to_string()], &[]).unwrap();
    assert_eq!(lists.notes().filter(|note| note.contains("one dimension")).count(), 1);
}

#[test]
fn no_column_of_a_list_is_dropped_unseen() {
    let csv = "batch_size,m,n,k,data_type,trans_a,trans_b\n2,3,4,5,f32,0,0\n2,6,7,8,f32,1,0\n";
    assert_eq!(swept("'s.csv'", csv), [[3, 4, 5, 2]]);
    assert_eq!(
        listed("pool", "batch_size,channels,size,kernel_size,strides,pad\n32,8,\"9, 9\",3,2,1"),
        Ok(String::new())
    );
    assert!(
        listed("gemm", "m,n,k,height\n1,2,3,4").unwrap().ends_with("these columns are not read: `height`")
    );
    for (group, csv, words) in [
        ("pool", "channels,size,window,strdie\n8,9,3,2", "is the column `strdie` meant to be `stride`?"),
        ("gemm", "m,n,k,bacth\n1,2,3,4", "is the column `bacth` meant to be `batch`?"),
        ("gemm", "m,n,k,Batch,batches\n1,2,3,4,5", "both `Batch` and `batches` could be `batch`"),
        ("pool", "channels,size\n8,\"224,224\"", "could be one number or several; write 224x224"),
        ("pool", "channels,size,padding\n8,9x9,\"1,0\"", "could be one number or several; write 1x0"),
        ("pool", "channels,size\n8,1x2x3x4", "is not one to three whole numbers"),
    ] {
        let error = listed(group, csv).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_error_shows_its_place() {
    expect![[r#"
        unknown key `max_kernel`; did you mean `max_kernels`?
         --> p.toml:5:1
          |
        5 | max_kernel = 3
          | ^^^^^^^^^^"#]]
    .assert_eq(&error("gpus = ['a100']\n\n[[gemm]]\ntypes = ['f16']\nmax_kernel = 3\n"));
}

#[test]
fn mistakes_are_named() {
    let group = |rest: &str| format!("gpus = 't4'\n[[gemm]]\ntypes = 'f16'\n{rest}");
    let shapes = |shapes: &str| group(&format!("shapes = {shapes}"));
    for (text, words) in [
        (String::new(), "p.toml: `gpus` is missing"),
        ("gpus = [a100]".into(), "p.toml:1:9"),
        ("gpus = [“a100”]".into(), "word processor"),
        ("gpus = []".into(), "`gpus` is empty"),
        ("gpus = 'a100'".into(), "there is nothing to build"),
        ("gpus = 'a101'".into(), "Did you mean `a100`?"),
        ("gpus = ['h100', 'h200']".into(), "cannot tell h200 from h100"),
        ("gpus = 'a100'\nmax_bytes = 'lots'".into(), "is no size"),
        ("gpus = 'a100'\n[search]\nstrategy = 'genetik'".into(), "did you mean `genetic`?"),
        ("gpus = 'a100'\n[tree]\nfolds = 1".into(), "`folds` is 1"),
        (format!("gpus = {}", "[".repeat(100_000)), "p.toml:1:"),
        (group(""), "`shapes` is missing"),
        ("gpus = 't4'\ngemm.shapes = 'llm'".into(), "`types` is missing"),
        (
            "gpus = 't4'\nconv.shapes = { channels = 3, weight = [8, 3, 3, 3] }".into(),
            "`filters` and `window` give",
        ),
        (
            "gpus = 't4'\npool.shapes = { channels = 3, size = [1, 2, 3, 4] }".into(),
            "three spatial dimensions at most",
        ),
        (group("max_bytes = 1"), "above the first table"),
        (shapes("'isaac'").replace("f16", "s32"), "only an output type"),
        (shapes("'isaac'").replace("f16", "e4m3"), "no kernels of this type for t4"),
        (shapes("'isaac'\nlayouts = 'NX'"), "unknown layout `NX`"),
        (shapes("'isaac'\nmax_kernels = 0"), "`max_kernels` takes a whole number from 1 to 256"),
        (shapes("'lmm'"), "unknown suite `lmm`"),
        (shapes("'missing.csv'"), "cannot read missing.csv"),
        (shapes("[[1, 2]]"), "a shape is [m, n, k]"),
        (shapes("[[1, 2, -3]]"), "from 1 to 2147483647"),
        (shapes("[[1, 2, '3']]"), "not this string"),
        (shapes("[[2e9, 2e9, 1, 2e9]]"), "under 2^62 bytes"),
        (shapes("{ m = 1, n = 2 }"), "`k` is missing"),
        (shapes("{ m = 1, n = 2, k = 3, weight = nan }"), "`weight` takes a number"),
        (shapes("{ m = 1, suite = 'llm' }"), "only one of"),
        (shapes("{ m = { from = 9, to = 1 }, n = 1, k = 1 }"), "`to` takes a whole number from 9"),
        (
            shapes(&"{ m = R, n = R, k = R }".replace('R', "{ from = 1, to = 1e6, steps = 999 }")),
            "the limit is 100000",
        ),
    ] {
        let error = error(&text);
        assert!(error.contains(words) && error.len() < 1000, "{error}");
    }
}
