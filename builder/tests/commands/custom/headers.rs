//! The files that a group reads: an edit of any reaches the pack, and no output takes the place of one.

use std::fs;

use kernelpack::DType;

use super::{BUILD, PROFILE, SOURCE, changed, with_toolchain, without_toolchain};
use crate::sandbox::Sandbox;

/// The kernel and its reference both multiply by `FACTOR`, which `head` must define. The source is in `src`.
fn write_source(sandbox: &Sandbox, head: &str) {
    fs::create_dir_all(sandbox.path("src")).unwrap();
    let changes = [("2 *", "FACTOR *"), ("x[blockIdx.x] +", "FACTOR *")];
    sandbox.write("src/k.cu", format!("{head}{}", changed(SOURCE, &changes)));
    sandbox.write("p.toml", changed(PROFILE, &[("k.cu", "src/k.cu"), ("[32, 64]", "[32]")]));
}

/// Writing the factor 7 into a header makes the pack stale, and is in the next, even with the old one's log.
#[track_caller]
fn edit_reaches_the_pack(sandbox: &Sandbox, header: &str) {
    sandbox.text("sweep p.toml --log p.log --no-ptxas");
    sandbox.text(BUILD);
    sandbox.text("check p.toml p.kpack");
    sandbox.write(header, "#define FACTOR 7\n");
    sandbox.fails("check p.toml p.kpack", 1, "again");
    sandbox.text(&format!("{BUILD} --log p.log"));
    assert!(sandbox.text("dump p.kpack custom twice --shape 5").contains("0f40E00000"), "{header}");
    sandbox.fails(&format!("build p.toml -o '{header}'"), 2, "it is also an input");
}

#[test]
fn an_edit_reaches_the_pack_however_the_header_is_named() {
    for (head, header) in [
        ("#define NAME \"f.h\"\n#include NAME", "src/f.h"),
        ("/* a comment */ #inc\\\nlude <f.h>", "src/f.h"),
        ("%:include \"größe 1.h\"", "src/größe 1.h"),
        ("#include \"../f.h\"", "f.h"),
        ("#include \"f.h\"", "f.h"),
    ] {
        let Some(sandbox) = with_toolchain() else { return };
        write_source(&sandbox, head);
        sandbox.write(header, "#define FACTOR 3\n");
        edit_reaches_the_pack(&sandbox, header);
    }
}

#[test]
fn a_header_that_nvrtc_cannot_read_is_named_with_the_cause() {
    let Some(sandbox) = with_toolchain() else { return };
    write_source(&sandbox, "#include \"f.h\"");
    let text = "\u{feff}#define FACTOR 3\r\n";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        sandbox.write("src/f.h", bytes);
        sandbox.fails(BUILD, 2, "f.h: NVRTC takes no header with a byte-order mark");
    }
}

#[test]
fn a_header_that_appears_is_noticed() {
    for head in
        ["#if __has_include(\"f.h\")\n#include \"f.h\"\n#else\n#define FACTOR 3\n#endif", "#include \"f.h\""]
    {
        let Some(sandbox) = with_toolchain() else { return };
        write_source(&sandbox, head);
        if !head.contains("FACTOR") {
            // One beside the source comes before this.
            sandbox.write("f.h", "#define FACTOR 3\n");
        }
        edit_reaches_the_pack(&sandbox, "src/f.h");
    }
}

#[test]
fn a_header_of_only_one_configuration_counts_though_the_pack_lacks_that() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("k.cu", format!("#if BLOCK == 64\n#include \"wide.h\"\n#endif{SOURCE}"));
    sandbox.write("wide.h", "static_assert(false);\n");
    sandbox.fails(BUILD, 0, "`BLOCK=64` is left out");
    sandbox.write("wide.h", "\n");
    sandbox.fails("check p.toml p.kpack", 1, "again");
}

#[test]
fn a_comment_in_a_header_voids_no_timing() {
    let Some(sandbox) = with_toolchain() else { return };
    write_source(&sandbox, "#include \"f.h\"");
    let new_timings = |header: &str| {
        sandbox.write("src/f.h", header);
        sandbox.json("sweep p.toml --log p.log --no-ptxas")["tables"][0]["new_timings"].as_u64().unwrap()
    };
    assert_eq!(
        ["#define FACTOR 3", "#define FACTOR 3 // Three.", "#define FACTOR 4"].map(new_timings),
        [2, 0, 2]
    );
}

#[test]
fn a_change_in_a_nested_header_is_noticed() {
    let Some(sandbox) = with_toolchain() else { return };
    fs::create_dir_all(sandbox.path("my $(headers)/detail")).unwrap();
    sandbox.write("my $(headers)/detail/outer.h", "#include \"inner.h\"\n");
    sandbox.write("my $(headers)/detail/inner.h", "#define FACTOR 2\n");
    sandbox.write("k.cu", format!("# include <detail/outer.h>{}", changed(SOURCE, &[("2 *", "FACTOR *")])));
    sandbox.write("p.toml", format!("{PROFILE}include = ['my $(headers)']"));
    sandbox.text(BUILD);
    let first = sandbox.read("p.kpack");
    assert!(fs::read_dir(sandbox.path("cache/kernelpack/ptx")).unwrap().count() >= 3);
    sandbox.text(BUILD);
    assert_eq!(sandbox.read("p.kpack"), first);
    sandbox.text("check p.toml p.kpack");

    sandbox.write("my $(headers)/detail/inner.h", "#define FACTOR 3\n");
    assert_eq!(sandbox.run("check p.toml p.kpack").status, 1);
    sandbox.fails(BUILD, 1, "none of the 2 configurations that were tried works");
}

#[test]
fn no_output_replaces_an_array_or_ready_ptx() {
    let sandbox = without_toolchain();
    sandbox.write("twice_64.ptx", "");
    sandbox.write_array("x.npy", DType::F32, &[3], &[1.0, 2.0, 3.0]);
    let changes = [(r#"source = "k.cu""#, "ptx = 'twice_{BLOCK}.ptx'"), (r#""x","#, "'x', data = 'x.npy',")];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    for file in ["twice_64.ptx", "x.npy"] {
        sandbox.fails(&format!("build p.toml -o {file}"), 2, "it is also an input");
    }
}

#[test]
fn a_librarys_header_sees_no_macro_of_the_profile_and_lines_keep_their_numbers() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("own.h", "constexpr int own = h;\n");
    let head = "#if 0\n#include <none.h>\n#endif\n#include <cuda_fp16.h>\n#include <own.h>\n\
        static_assert(own == 8 && h == 8 && __LINE__ == 6);\n";
    sandbox.write("k.cu", format!("{head}{SOURCE}"));
    let changes = [(r#"["n"]"#, "['n', 'h']\ncompiled = ['h']"), ("[100, 300]", "[[100, 8]]")];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    assert!(sandbox.text(BUILD).contains("custom/twice/h=8"));
}
