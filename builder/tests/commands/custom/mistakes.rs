//! What a user gets wrong in a group, and what they are told.

use expect_test::expect;

use super::{BUILD, PROFILE, SOURCE, changed, with_toolchain, without_toolchain};

#[test]
fn an_error_in_an_expression_is_underlined() {
    let sandbox = without_toolchain();
    sandbox.write("p.toml", format!("{PROFILE}restrictions = ['BLOCK > 0 and 128 % (BLOCK - 64) == 0']"));
    expect![[r#"
        error: custom/twice on t4: this divides by zero, with BLOCK=64
          --> p.toml:18:32
           |
        18 | restrictions = ['BLOCK > 0 and 128 % (BLOCK - 64) == 0']
           |                                ^^^^^^^^^^^^^^^^^^
    "#]]
    .assert_eq(&sandbox.run(BUILD).stderr);
}

#[test]
fn mistakes_in_a_group_are_bad_input() {
    let sandbox = without_toolchain();
    let deep = format!("block = '{}1'", "-".repeat(99));
    for (old, new, words) in [
        ("n, BLOCK", "n, BLOK", "unknown name `BLOK`; did you mean `BLOCK`?"),
        ("ceil_div(n, BLOCK)", "n / BLOCK", "divide with `//` or `ceil_div`"),
        ("ceil_div(n, BLOCK)", "BLOCK ** 20", "overflows 64 bits"),
        (r#"block = "BLOCK""#, &deep, "nests 40 deep at most"),
        ("block =", "restrictions = ['n > BLOCK']\nblock =", "goes in `guards`"),
        ("block =", "restrictions = ['BLOCK > 64']\nblock =", "found no values of the tunables"),
        (r#"length = "n""#, r#"length = "n + align_x""#, "cannot read `align_x`, but only dimensions"),
        (r#"length = "n""#, r#"length = "n - 200""#, "length is negative"),
        (r#"name = "twice""#, r#"name = "f() {} fn g""#, "cannot be a name"),
        (r#"name = "x""#, r#"name = "self""#, "cannot be a name"),
        (r#"name = "x""#, r#"name = "y""#, "the name `y` is taken"),
        (r#"name = "n""#, r#"name = "count""#, "`count` is no dimension"),
        (r#""s32""#, r#""s32", data = 1"#, "`data` is only for what the caller provides"),
        (r#" access = "out","#, "", "nothing here is written"),
        ("[32, 64]", r#"["32\n#include <x>"]"#, "must be one line"),
        ("[32, 64]", "[32, 32.0]", "is listed twice"),
        ("[100, 300]", "[[100, 300]]", "a shape is [n]"),
        ("block =", "flags = ['other.cu']\nblock =", "a flag starts with `-`"),
        ("block =", "flags = ['-Ifolder']\nblock =", "list folders under `include`"),
        ("block =", "target = 'sm_90a'\nblock =", "none of the profile's GPUs"),
        ("k.cu", "missing.cu", "missing.cu"),
        ("reference =", "# ", "add a `reference` kernel"),
    ] {
        sandbox.write("p.toml", changed(PROFILE, &[(old, new)]));
        sandbox.fails(BUILD, 2, words);
    }
}

#[test]
fn a_source_that_disagrees_with_its_group_is_bad_input() {
    let Some(sandbox) = with_toolchain() else { return };
    let constant = "{ name = 'w', type = 'f32', access = 'constant', length = 3 }]";
    for (source, profile, words) in [
        (("\n", "#define BLOCK 128\n"), ("", ""), "k.cu redefines `BLOCK`"),
        (
            ("\n", "#undef BLOCK\n#define BLOCK 128\n"),
            ("block =", "flags = ['-w']\nblock ="),
            "k.cu redefines `BLOCK`",
        ),
        (("int n", "int n, int m"), ("", ""), "takes 4 arguments, but is given 3: y, x, n"),
        (("int n", "size_t n"), ("", ""), "an integer of 8 bytes as argument 3, but `n` is a scalar s32"),
        (("int n", "float n"), ("", ""), "takes a float of 4 bytes as argument 3"),
        (
            ("\n", "__constant__ float w[2];\n"),
            ("\n]", constant),
            "this makes 12 bytes, but the symbol `w` has 8",
        ),
        (("", ""), ("\n]", constant), "no source has a symbol `w`"),
        (("\n", "namespace a { __constant__ float w[3]; }\n"), ("\n]", constant), "outside any namespace"),
        (("y[blockIdx.x] = ", "float unused = "), ("", ""), "all of `y` is unwritten"),
        (("", ""), ("\"plain\"", "\"plane\""), "identifier \"plane\" is undefined"),
        (("", ""), ("block =", "guards = ['n < 200']\nblock ="), "no configuration takes n=300"),
    ] {
        sandbox.write("k.cu", changed(SOURCE, &[source]));
        sandbox.write("p.toml", changed(PROFILE, &[profile]));
        sandbox.fails(BUILD, 2, words);
    }
}

/// Trying all values, each against so long a list, would take hours.
#[test]
fn a_costly_restriction_that_nothing_meets_ends_the_search() {
    let sandbox = without_toolchain();
    let rest = "[32], A = 'range(1, 300)', B = 'range(1, 300)', C = 'range(1, 300)' }\n\
                restrictions = ['A * B * C in range(2000000, 2060000) and (A + B + C) % 2 == 3']";
    sandbox.write("p.toml", changed(PROFILE, &[("[32, 64] }", rest)]));
    sandbox.fails(BUILD, 2, "found no values of the tunables");
}
