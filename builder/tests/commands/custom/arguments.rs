//! Structs, tensor maps, lengths that depend on a tunable, sizes of 0, and lists of configurations.

use super::{BUILD, PROFILE, SOURCE, changed, choice, with_toolchain};

const X: &str = r#"{ name = "x", type = "f32", length = "32 * rows", map = { shape = ["rows", 32], box = ["ROWS", 32] } }"#;
const Y: &str = r#"{ name = "y", type = "f32", length = "32 * rows", access = "out" }"#;
const FACTOR: &str = r#"{ name = "factor", type = "f64" }"#;

fn tiles(entry: &str, arguments: &str) -> String {
    format!(
        r#"gpus = ["h100"]
        tree = {{ samples = 200 }}
        [[custom]]
        name = "{entry}"
        source = "k.cu"
        dimensions = ["rows"]
        shapes = [37]
        tunables = {{ ROWS = [8, 300] }}
        grid = "ceil_div(rows, ROWS)"
        block = 32
        arguments = [{arguments}]
        reference = {{ entry = "plain", grid = "rows", block = 32, arguments = ["x", "y", "factor", "rows"] }}"#
    )
}

#[test]
fn a_buffer_is_passed_as_a_tensor_map() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("k.cu", include_str!("files/tiles.cu"));
    let profile = tiles("alone", &format!("{X}, {Y}, {FACTOR}, {{ name = 'rows' }}"));
    sandbox.write("p.toml", &profile);
    sandbox.fails(
        BUILD,
        0,
        "`ROWS=300` is left out: it has a box of [300, 32] with a swizzle of 0, but each size",
    );
    sandbox.fails("explain p.kpack custom alone --shape 5 --alignment 4", 2, "align_x");
    sandbox.fails("explain p.kpack custom alone --shape 0", 2, "0 < rows");

    for (old, new, status, words) in [
        (r#"["ROWS", 32]"#, "[32]", 2, "give 2, as `shape` has"),
        (r#"["ROWS", 32]"#, "['rows', 32]", 2, "cannot read `rows`"),
        ("32] }", "32], swizzle = 64 }", 1, "no longer than its `swizzle`"),
        ("32] }", "32], strides = [33, 1] }", 2, "found no values of the tunables"),
    ] {
        sandbox.write("p.toml", changed(&profile, &[(old, new), ("[8, 300]", "[8]")]));
        sandbox.fails(BUILD, status, words);
    }
}

#[test]
fn a_struct_is_laid_out_as_c_would() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("k.cu", include_str!("files/tiles.cu"));
    let scaling = format!(
        "{{ name = 'scaling', members = [{{ name = 'unused', type = 's16', value = 0 }}, {FACTOR}] }}"
    );
    let members =
        format!("{{ name = 'tag', type = 's8', value = 7 }}, {X}, {Y}, {scaling}, {{ name = 'rows' }}");
    let profile = tiles("within", &format!("{{ name = 'whole', members = [{members}] }}"));
    sandbox.write("p.toml", &profile);
    sandbox.text(BUILD);
    assert_eq!(choice(&sandbox, "within --shape 100"), "ROWS=8");

    sandbox.write("p.toml", changed(&profile, &[("{ name = 'rows' }", "{ name = 'rows', align = 64 }")]));
    sandbox.fails(BUILD, 2, "takes 256 bytes as argument 1, but `whole` is a struct of 320 bytes");
}

#[test]
fn a_caller_pads_for_the_largest_tile_and_the_padding_is_not_compared() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write(
        "k.cu",
        changed(SOURCE, &[("if (i < n) y[i] = 2 * x[i];", "y[i] = i < n ? 2 * x[i] : BLOCK == 64;")]),
    );
    let changes = [
        (
            r#"access = "out", length = "n""#,
            "access = 'out', length = 'n if BLOCK == 1 else ceil_div(n, BLOCK) * BLOCK'",
        ),
        ("[32, 64]", "[1, 32, 64]"),
    ];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    let ran = sandbox.run(BUILD);
    assert!(ran.status == 0 && !ran.stderr.contains("left out"), "{ran:?}");
    sandbox.write_array("x.npy", kernelpack::DType::F32, &[70], &[1.0; 70]);
    assert_eq!(sandbox.json("run p.kpack custom twice --shape 70 --input x=x.npy -o y.npy")["shape"][0], 128);
}

#[test]
fn a_dimension_may_be_zero() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write(
        "k.cu",
        SOURCE.replace("x[i]", "x[i + skip]").replace("x[blockIdx.x]", "x[blockIdx.x + skip]"),
    );
    sandbox.write("s.csv", "n,skip,spare\n100,0,1\n0,1,1\n50,1,0\n300,2,4\n");
    for shapes in ["'s.csv'", "[[100, 0, 0], [0, 1, 0], { n = 300, skip = 2, spare = [0, 4] }]"] {
        let changes = [
            (r#"["n"]"#, "['n', 'skip', 'spare']\ncompiled = ['skip']"),
            ("[100, 300]", shapes),
            (r#"type = "f32", length = "n""#, "type = 'f32', length = 'n + skip + spare'"),
        ];
        sandbox.write("p.toml", changed(PROFILE, &changes));
        sandbox.text(BUILD);
        choice(&sandbox, "twice --shape 7,0,0");
        sandbox.fails("explain p.kpack custom twice --shape 7,1,0", 2, "skip=0 or skip=2, not skip=1");
    }
}

#[test]
fn listed_configurations_combine_only_with_the_other_tunables() {
    let Some(sandbox) = with_toolchain() else { return };
    let listed = "configurations = [{ BLOCK = 32, A = 1 }, { A = 2, BLOCK = 64 }]\ntunables = { B = [5, 6] }";
    let profile = changed(PROFILE, &[("tunables = { BLOCK = [32, 64] }", listed)]);
    sandbox.write("p.toml", &profile);
    sandbox.text("sweep p.toml --log p.log --no-ptxas");
    let log = sandbox.text("export p.log -o /dev/stdout");
    for (params, is_listed) in
        [(",32,1,5,", true), (",32,1,6,", true), (",64,2,5,", true), (",32,2,", false), (",64,1,", false)]
    {
        assert_eq!(log.contains(params), is_listed, "{params} in {log}");
    }
    sandbox.write("p.toml", changed(&profile, &[("A = 2, ", "")]));
    sandbox.fails(BUILD, 2, "configuration 2 has other keys than the first");
}
