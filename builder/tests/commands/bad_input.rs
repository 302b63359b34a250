//! Bad packs, arrays and flags: exit status 2, the place and the cause, and nothing overwritten.

use std::fs::File;

use kernelpack::{DType, Pack};

use crate::sandbox::{PROFILE, Sandbox};

#[test]
fn a_damaged_pack_is_refused_by_every_command() {
    let sandbox = Sandbox::with_pack();
    let whole = sandbox.read("p.kpack");
    let mut flipped = whole.clone();
    flipped[whole.len() - 20] ^= 4;
    for (bytes, words) in [
        (&whole[..whole.len() - 1], "bad.kpack: the pack is damaged: it is cut short"),
        (&flipped, "bad.kpack: the pack is damaged: a section's checksum is wrong"),
        (PROFILE.as_bytes(), "bad.kpack: this is not a pack"),
    ] {
        sandbox.write("bad.kpack", bytes);
        for command in ["inspect", "verify"] {
            sandbox.fails(&format!("{command} bad.kpack"), 2, words);
        }
        sandbox.fails("explain bad.kpack gemm --shape 1,1,1 --dtype f32", 2, words);
        sandbox.fails("run bad.kpack gemm --a a.npy --b b.npy -o c.npy", 2, words);
    }
    sandbox.fails("inspect missing.kpack", 2, "cannot read missing.kpack");
}

#[test]
fn arrays_that_make_no_product() {
    let sandbox = Sandbox::with_pack();
    sandbox.write("out.npy", "old");
    for (name, shape) in
        [("23", &[2, 3][..]), ("32", &[3, 2]), ("6", &[6]), ("213", &[2, 1, 3]), ("331", &[3, 3, 1])]
    {
        let values = vec![1.5; shape.iter().product()];
        sandbox.write_array(&format!("{name}.npy"), DType::F32, shape, &values);
    }
    sandbox.write_array("huge.npy", DType::F64, &[2, 3], &[0.0, 0.0, 0.0, 0.0, 1e6, 0.0]);
    sandbox.write_array("s8.npy", DType::S8, &[1, 1], &[1.0]);
    sandbox.write("cut.npy", &sandbox.read("23.npy")[..sandbox.read("23.npy").len() - 1]);
    for (flags, words) in [
        ("--a 23.npy --b 23.npy", "one has k = 3 and the other k = 2"),
        ("--a 6.npy --b 32.npy", "6.npy: its shape is [6]; a matrix has two axes"),
        ("--a 213.npy --b 331.npy", "their batches differ"),
        ("--a 23.npy --b 32.npy --c 23.npy", "23.npy: its shape is [2, 3], but must be [2, 2]"),
        ("--a 23.npy --b 32.npy --bias 6.npy", "6.npy: its shape is [6], but must be [2]"),
        ("--a 23.npy --b 32.npy --beta 1", "give --c"),
        ("--a 23.npy --b 32.npy --dtype s8", "23.npy: element [0, 0] is 1.5, which s8 cannot hold"),
        (
            "--a huge.npy --b 23.npy --layout NT --dtype f16",
            "element [1, 1] is 1000000.0, which f16 cannot hold",
        ),
        ("--a huge.npy --b 32.npy", "give --dtype"),
        ("--a cut.npy --b 32.npy", "cut.npy: it is cut short"),
        ("--a p.toml --b 32.npy", "p.toml: this is not a .npy file"),
        ("--a 23.npy --b 32.npy --out-dtype f16", "f32 inputs cannot give f16 output"),
        ("--a 23.npy --b 32.npy --dtype f64", "It has gemm/f16/NT, gemm/f32/NN, gemm/s8/NN"),
        ("--a s8.npy --b s8.npy --scale-a 2", "s32 output is exact"),
        ("--a 23.npy --b 32.npy --pad 99999999999", "the pad is 99999999999"),
        ("--a 23.npy --b 32.npy --alpha nan", "finite number"),
        ("--a 23.npy --b 32.npy --emulate a1000", "Did you mean `a100`?"),
        ("--a 23.npy --b 32.npy --params block=3", "--params: `dtype` is missing"),
    ] {
        sandbox.fails(&format!("run p.kpack gemm {flags} -o out.npy"), 2, words);
    }
    assert_eq!(sandbox.read_text("out.npy"), "old");
}

#[test]
fn flags_that_make_no_sense() {
    let sandbox = Sandbox::with_pack();
    for (line, words) in [
        ("build p.toml -o p.toml", "it is also an input"),
        ("build p.toml -o .", "it is a folder"),
        ("build p.toml -o p.kpack/new.kpack", "p.kpack is not a folder"),
        ("build p.kpack -o new.kpack", "p.kpack: this is not a text file"),
        ("build p.toml -o new.kpack --max-regret 0.05", "write 1.05 for 5%"),
        ("build p.toml -o new.kpack --max-bytes 4parsecs", "is no size"),
        ("build p.toml -o new.kpack --log missing.log", "cannot read missing.log"),
        ("sweep p.toml --log p.log --shard 3/3", "counts from 0"),
        ("explain p.kpack gemm --dtype f32 --shape 1,2", "three or four whole numbers"),
        (
            "explain p.kpack gemm --dtype f32 --shape 1,2,3000000000",
            "k is 3000000000, but must be below 2^31",
        ),
        ("explain p.kpack gemm --dtype f17 --shape 1,2,3", "unknown type `f17`"),
        ("run p.kpack gemm --a a.npy --b b.npy", "-o OUT.npy"),
    ] {
        sandbox.fails(line, 2, words);
    }
    assert_eq!(sandbox.read_text("p.toml"), PROFILE);
}

#[test]
fn no_file_that_a_command_reads_is_written_over() {
    let sandbox = Sandbox::new();
    let gpu = include_str!("../../../profiles/gpus/t4.toml");
    let table = "m,n,k,block_m,block_n,block_k,stages,warps,time_ms\n64,64,64,32,32,32,2,4,0.01\n";
    sandbox.write("gpu.toml", gpu);
    sandbox.write("t.csv", table);
    sandbox.write("p.toml", "gpus = 'gpu.toml'\ngemm = { types = 'f32', shapes = 't.csv' }");
    for line in [
        "build p.toml -o t.csv",
        "build p.toml -o gpu.toml",
        "estimate t.csv --gpu gpu.toml -o gpu.toml",
        "calibrate --table t4=t.csv -o t.csv",
    ] {
        sandbox.fails(line, 2, "it is also an input");
    }
    assert!(sandbox.read_text("gpu.toml") == gpu && sandbox.read_text("t.csv") == table);

    sandbox.write("all.txt", "earlier\n");
    let all = File::options().append(true).open(sandbox.path("all.txt")).unwrap();
    assert!(
        sandbox.command("estimate t.csv --gpu t4 -o /dev/stdout").stdout(all).status().unwrap().success()
    );
    assert!(sandbox.read_text("all.txt").starts_with("earlier\nm,n,k,"));
}

#[test]
fn a_misspelt_key_of_a_specification_gets_a_suggestion_and_no_name_steers_the_terminal() {
    let sandbox = Sandbox::with_pack();
    sandbox.write(
        "gpu.toml",
        include_str!("../../../profiles/gpus/t4.toml").replace("\nclock_mhz", "\nclok_mhz"),
    );
    sandbox.fails("init new.toml --gpu gpu.toml", 2, "did you mean `clock_mhz`?");

    let mut contents = Pack::open(sandbox.path("p.kpack")).unwrap().contents().unwrap();
    contents.gpus[0].name = "t4\x1b[2J".into();
    sandbox.write("p.kpack", contents.to_pack().unwrap().as_bytes());
    assert!(sandbox.text("inspect p.kpack").contains("For t4\u{fffd}[2J:"));
}
