//! What image models need of a convolution, by numbers that can be checked by hand.

use std::sync::OnceLock;

use kernelpack::DType::{self, F16, F32, S8};

use crate::sandbox::Sandbox;

const PROFILE: &str = r#"
gpus = ["a100"]
tree = { samples = 200, folds = 2 }

[[conv]]
types = ["f16", "s8"]
layouts = "nchw"
max_kernels = 1
shapes = { channels = 16, size = [8, 8], filters = 16, window = 3, stride = 2, padding_end = 1 }

[[conv-transpose]]
types = "f16"
layouts = "nchw"
max_kernels = 1
shapes = { channels = 16, size = [7, 7], filters = 16, window = 3, stride = 2, padding = 1, output_padding = 1 }
"#;

fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    Sandbox::with_shared_pack(&PACK, "i", &[("i.toml", PROFILE)])
}

/// The output's shape and values, which both algorithms must agree on.
#[track_caller]
fn run(sandbox: &Sandbox, operation: &str, flags: &str, dtype: DType) -> (Vec<usize>, Vec<f64>) {
    let [implicit, direct] = ["implicit", "direct"].map(|algorithm| {
        let arrays = "--input x.npy --weight w.npy -o out.npy";
        sandbox.text(&format!(
            "run i.kpack {operation} {arrays} {flags} --algorithm {algorithm} --emulate a100"
        ));
        let out = sandbox.read_array("out.npy");
        assert_eq!(out.dtype, Some(dtype));
        (out.shape, out.values)
    });
    assert_eq!(format!("{implicit:?}"), format!("{direct:?}"), "{flags}");
    implicit
}

/// Each product of a value of `rows` with one of `columns`.
fn outer(rows: &[f64], columns: &[f64]) -> Vec<f64> {
    rows.iter().flat_map(|row| columns.iter().map(move |column| row * column)).collect()
}

/// tracel-ai/burn#1370.
#[test]
fn padding_only_behind_the_input_halves_an_even_image() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F16, &[1, 1, 8, 8], &[1.0; 64]);
    sandbox.write_array("w.npy", F16, &[1, 1, 3, 3], &[1.0; 9]);
    let taps = [3.0, 3.0, 3.0, 2.0];
    let out = run(&sandbox, "conv", "--stride 2 --padding 0 --padding-end 1", F16);
    assert_eq!(out, (vec![1, 1, 4, 4], outer(&taps, &taps)));
}

/// apache/tvm#19524.
#[test]
fn the_output_padding_of_a_transposed_convolution_is_computed_too() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F16, &[1, 1, 7, 7], &[1.0; 49]);
    sandbox.write_array("w.npy", F16, &[1, 1, 3, 3], &outer(&[1.0, 2.0, 4.0], &[1.0, 2.0, 4.0]));
    let mut line = [2.0, 5.0].repeat(7);
    line[13] = 4.0;
    let out = run(&sandbox, "conv-transpose", "--stride 2 --padding 1 --output-padding 1", F16);
    assert_eq!(out, (vec![1, 1, 14, 14], outer(&line, &line)));
}

/// pytorch/pytorch#1565.
#[test]
fn outputs_that_no_tap_reaches_hold_the_bias() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F16, &[1, 1, 3], &[1.0, 2.0, f64::INFINITY]);
    sandbox.write_array("w.npy", F16, &[1, 1, 2], &[10.0, 100.0]);
    sandbox.write_array("b.npy", F16, &[1], &[0.5]);
    let (_, values) = run(&sandbox, "conv-transpose", "--stride 2 --dilation 2 --bias b.npy", F16);
    assert_eq!(values, [10.5, 0.5, 120.5, 0.5, f64::INFINITY, 0.5, f64::INFINITY]);
}

#[test]
fn the_piecewise_activations_take_their_parameters_and_keep_a_nan() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F16, &[1, 1, 6], &[-4.0, -1.5, 0.0, 1.5, 8.0, f64::NAN]);
    sandbox.write_array("w.npy", F16, &[1, 1, 1], &[1.0]);
    let cases = [
        ("--activation relu6", [0.0, 0.0, 0.0, 1.5, 6.0]),
        ("--activation clamp", [-1.0, -1.0, 0.0, 1.0, 1.0]),
        ("--clamp -2,inf", [-2.0, -1.5, 0.0, 1.5, 8.0]),
        ("--leaky-relu 0.25", [-1.0, -0.375, 0.0, 1.5, 8.0]),
        ("--leaky-relu -2", [8.0, 3.0, 0.0, 1.5, 8.0]),
        ("--activation hard-swish", [0.0, -0.375, 0.0, 1.125, 8.0]),
    ];
    for (flags, expected) in cases {
        let (_, values) = run(&sandbox, "conv", flags, F16);
        assert!(values[..5] == expected && values[5].is_nan(), "{flags}: {values:?}");
    }
}

#[test]
fn s8_has_a_scale_for_each_filter() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", S8, &[1, 1, 2], &[4.0, -100.0]);
    sandbox.write_array("w.npy", S8, &[3, 1, 1], &[10.0, 10.0, 10.0]);
    sandbox.write_array("s.npy", F32, &[3], &[0.125, 0.25, -1.0]);
    sandbox.write_array("b.npy", F32, &[3], &[1.0, 0.0, 0.0]);
    let flags = "--filter-scales s.npy --scale-input 0.5 --bias b.npy";
    let (_, values) = run(&sandbox, "conv", &format!("{flags} --out-dtype s8"), S8);
    assert_eq!(values, [4.0, -62.0, 5.0, -125.0, -20.0, 127.0]);
    sandbox.fails(
        &format!("run i.kpack conv --input x.npy --weight w.npy {flags} -o out.npy"),
        2,
        "needs an s8 output",
    );
}

#[test]
fn a_large_transposed_layer_keeps_the_tensor_cores_unless_its_workspace_is_limited() {
    let (sandbox, layer) =
        (sandbox(), "conv-transpose --shape 16,256,256,256 --weight 256,128,2,2 --stride 2 --dtype f16");
    let params = |flags: &str| sandbox.text(&format!("dump i.kpack {layer} {flags} --format params"));
    assert!(params("").contains("math=mma") && params("--workspace 0").contains("algorithm=direct"));
}

#[test]
fn a_configuration_that_yields_to_another_algorithm_says_so() {
    let sandbox = sandbox();
    let layer = "explain i.kpack conv --shape 2,8,5,5 --weight 9,8,3,3 --dtype f16";
    let direct =
        "--params 'algorithm=direct tensors=nchw dtype=f16 isa=sm_80 role=filter stencil=any team=1'";
    sandbox.fails(&format!("{layer} {direct}"), 2, "leaves such a problem to another algorithm");
    sandbox.fails(&format!("{layer} {direct} --forbid direct"), 2, "its algorithm is not permitted");
    sandbox.text(&format!("{layer} {direct} --algorithm direct"));
}

#[test]
fn an_impossible_geometry_or_activation_names_its_parameter() {
    let sandbox = sandbox();
    let cases = [
        ("conv-transpose --weight 4,2,3,3 --stride 2 --output-padding 2", "the output padding is 2"),
        ("conv-transpose --weight 4,2,3,3 --padding 4", "the padding at both ends is 8"),
        ("conv-transpose --weight 2,4,3,3", "the weight's first extent is 2"),
        ("conv-transpose --weight 4,2,3,3 --groups 3", "the number of groups is 3"),
        ("conv-transpose --weight 4,2,3,3 --stride 1000000000", "an extent of the output is"),
        ("conv-transpose --weight 4,2,3,3 --algorithm winograd", "no permitted algorithm"),
        ("conv --weight 2,4,3,3 --padding-end 1,1,1", "the number of values for the padding at the end is 3"),
        ("conv --weight 2,4,3,3 --clamp 6,0", "the lower one first"),
        ("conv --weight 2,4,3,3 --clamp nan,0", "bounds must be numbers"),
        ("conv --weight 2,4,3,3 --clamp 6", "write two numbers"),
    ];
    for (flags, words) in cases {
        sandbox.fails(&format!("explain i.kpack {flags} --shape 1,4,5,5 --dtype f16"), 2, words);
    }
}
