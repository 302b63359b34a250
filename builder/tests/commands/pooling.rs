//! Poolings that other libraries have got wrong, and the keys, flags and choices for them.

use std::sync::OnceLock;

use kernelpack::DType::F32;

use crate::sandbox::Sandbox;

const PROFILE: &str = r#"
gpus = "a100"

[[pool]]
types = "f32"
layouts = "nchw"
max_kernels = 6
shapes = ["general", "resnet", "mobilenet", "unet", "pyramid"]
pinned = [
  { channels = 8, size = [8, 8], window = 3, stride = 2, padding_end = 1 },
  { channels = 8, size = [2], window = 3, stride = 2, ceil_mode = true },
  { channels = 8, size = [10, 10], adaptive = [7, 12] },
]
"#;

fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    Sandbox::with_shared_pack(&PACK, "t", &[("t.toml", PROFILE)])
}

/// The output, to three decimals, for one image whose pixels count up from 1.
fn pooled(size: &[usize], line: &str) -> Vec<f64> {
    let sandbox = sandbox();
    let values = Vec::from_iter((1..=size.iter().product()).map(|value: usize| value as f64));
    sandbox.write_array("x.npy", F32, &[&[1, 1], size].concat(), &values);
    sandbox.text(&format!("run t.kpack {line} --input x.npy --emulate a100 -o y.npy"));
    sandbox.read_array("y.npy").values.iter().map(|value| (value * 1e3).round() / 1e3).collect()
}

/// tracel-ai/burn#1370
#[test]
fn padding_only_at_the_end_halves_an_even_image() {
    let ends = [3.0, 5.0, 7.0, 8.0];
    let greatest = Vec::from_iter(ends.iter().flat_map(|row| ends.map(|column| (row - 1.0) * 8.0 + column)));
    assert_eq!(pooled(&[8, 8], "max-pool --window 3 --stride 2 --padding 0 --padding-end 1"), greatest);
}

/// microsoft/onnxruntime#29631
#[test]
fn an_average_counts_the_padding_at_the_end_but_nothing_past_it() {
    let line = "avg-pool --window 7 --stride 3 --padding 0 --padding-end 3 --ceil-mode";
    assert_eq!(pooled(&[9], line), [4.0, 5.571, 4.0]);
    assert_eq!(pooled(&[9], &format!("{line} --exclude-padding")), [4.0, 6.5, 8.0]);
}

/// flagos-ai/FlagGems#4915
#[test]
fn adaptive_windows_overlap() {
    assert_eq!(pooled(&[10], "avg-pool --adaptive 3"), [2.5, 5.5, 8.5]);
    assert_eq!(pooled(&[10], "max-pool --adaptive 3"), [4.0, 7.0, 10.0]);
    // These windows differ in length.
    assert_eq!(pooled(&[5], "avg-pool --adaptive 3"), [1.5, 3.0, 4.5]);
    assert_eq!(pooled(&[2], "avg-pool --adaptive 5"), [1.0, 1.0, 1.5, 2.0, 2.0]);
}

#[test]
fn a_profiles_keys_mean_what_the_flags_do() {
    let sandbox = sandbox();
    for (flags, shape) in [
        ("1,8,8,8 --window 3 --stride 2 --padding-end 1", "size=8x8 window=3x3 stride=2x2 padding_end=1x1"),
        ("1,8,2 --window 3 --stride 2 --ceil-mode", "size=2 window=3 stride=2 ceil_mode=1"),
        ("1,8,10,10 --adaptive 7,12", "size=10x10 adaptive=7x12"),
    ] {
        let explained = sandbox.json(&format!("explain t.kpack avg-pool --dtype f32 --shape {flags}"));
        assert_eq!(explained["reason"], "pinned");
        assert_eq!(explained["shape"], format!("batch=1 channels=8 {shape}"));
    }
    let refusal = "the window is 2, but must be left out of an adaptive pooling";
    sandbox.fails("dump t.kpack max-pool --dtype f32 --shape 1,8,9,9 --adaptive 4 --window 2", 2, refusal);
    let shapes = "{ channels = 8, size = [9, 9], adaptive = 4, window = 2 }";
    sandbox.write("bad.toml", format!("gpus = 't4'\npool = {{ types = 'f32', shapes = {shapes} }}"));
    sandbox.fails("build bad.toml -o bad.kpack", 2, refusal);
}

#[test]
fn small_poolings_in_nchw_do_not_get_the_scalar_kernel() {
    let (sandbox, mut scalar) = (sandbox(), Vec::new());
    for flags in [
        "1,5,7,7",
        "1,101,7,7 --offset 1",
        "1,96,14,14 --adaptive 1",
        "1,256,14,14 --window 2",
        "1,32,28,28 --window 2",
        "2,20,27,27 --window 3 --stride 2",
        "1,16,7,7 --window 3 --stride 1 --padding 1",
        "1,384,20,20 --window 5 --stride 1 --padding 2",
        "1,256,19,19 --window 9 --stride 1 --padding 4",
        "1,256,13,13 --window 13 --stride 1 --padding 6",
        "2,512,9,9 --adaptive 7",
    ] {
        for line in ["max-pool", "avg-pool"].map(|name| format!("{name} --dtype f32 --shape {flags}")) {
            let params = sandbox.text(&format!("dump t.kpack {line} --format params"));
            scalar.extend(params.contains("walk=elements").then_some(line));
        }
    }
    assert!(scalar.is_empty(), "{scalar:#?}");
}
