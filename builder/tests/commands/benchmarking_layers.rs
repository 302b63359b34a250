//! `bench` on the layers of networks: fused, unevenly padded and transposed ones, attention, and the choice among
//! cuDNN's plans.

use kernelpack::Activation;
use serde_json::Value;

use crate::{
    benchmarking::{assert_right, bench, sandbox},
    sandbox::{Sandbox, each},
};

const BESIDE_CUDNN: &[&str] = &["kernelpack", "cuDNN", "cuDNN best"];
const BESIDE_CUBLASLT: &[&str] = &["kernelpack", "cuBLASLt", "cuBLASLt best"];

/// Its pack has only this group, for one small layer.
fn sandbox_for(group: &str, dtype: &str) -> Sandbox {
    sandbox_with(group, dtype, "{ channels = 4, size = [6, 6], filters = 4, window = 3, prepared = false }")
}

fn sandbox_with(group: &str, dtype: &str, shape: &str) -> Sandbox {
    let mut sandbox = sandbox();
    let limits = "max_kernels = 1\nmisaligned = false";
    let profile = format!(
        "gpus = 'a100'\ntree = {{ samples = 100 }}\n[[{group}]]\ntypes = '{dtype}'\nshapes = {shape}\n{limits}"
    );
    sandbox.write("p.toml", profile);
    sandbox.text("build p.toml --timing model -o p.kpack");
    sandbox.attach("a100", Default::default());
    sandbox
}

/// The results, and what was said on the way.
fn bench_with_notes(sandbox: &Sandbox, flags: &str) -> (Value, String) {
    let ran = sandbox.run(&format!("bench p.kpack --libraries lib --rounds 1 --json {flags}"));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    (serde_json::from_slice(&ran.stdout).unwrap(), ran.stderr)
}

#[test]
fn cudnn_may_use_tensor_cores_for_tf32_but_not_for_f32_and_never_converts_its_inputs() {
    let default = |sandbox: &Sandbox| {
        let benchmark = bench(sandbox, "--signature conv/nhwc --against vendor");
        benchmark["problems"][0]["timings"][1]["configuration"].clone()
    };
    // The mock's first engine converts, its second has tensor cores, and its third makes no plan.
    assert_eq!(default(&sandbox()), "heuristic 4 (engine 10)");
    assert_eq!(default(&sandbox_for("conv", "tf32")), "heuristic 2 (engine 8)");
}

#[test]
fn fused_convolutions_are_right_on_both_sides_and_count_their_addends() {
    let sandbox = sandbox();
    sandbox.write("conv.csv", "batch,channels,size,filters,groups,window\n2,6,5x7,4,2,3x2\n1,2,3x4x3,3,1,2");
    let fused = |parts: &str| bench(&sandbox, &format!("--suite conv.csv --epilogue {parts}"));
    let [plain, biased, whole] = ["identity", "bias", "relu,residual,bias"].map(fused);
    for benchmark in [&plain, &biased, &whole, &fused("residual")] {
        assert_right(benchmark, 4, BESIDE_CUDNN);
    }
    let first = |benchmark: &Value, field: &str| benchmark["problems"][0][field].clone();
    assert!(
        first(&whole, "shape").as_str().unwrap().ends_with("groups=2 epilogue=bias+residual+relu"),
        "{whole}"
    );
    let [plain, biased, whole] = [plain, biased, whole].map(|one| first(&one, "bytes").as_f64().unwrap());
    assert_eq!([biased - plain, whole - biased], [4.0 * 4.0, 4.0 * (2.0 * 4.0 * 3.0 * 6.0)]);
}

#[test]
fn cudnn_has_every_activation_but_hard_swish() {
    let sandbox = sandbox();
    for &activation in Activation::ALL {
        let (benchmark, notes) =
            bench_with_notes(&sandbox, &format!("--signature conv/nhwc --epilogue bias,{activation}"));
        let is_lacking = activation == Activation::HardSwish;
        assert_right(&benchmark, 1, if is_lacking { &["kernelpack"] } else { BESIDE_CUDNN });
        assert_eq!(notes.contains("cuDNN: it has no hard-swish"), is_lacking, "{notes}");
    }
}

#[test]
fn fused_products_are_right_on_both_sides() {
    let sandbox = sandbox();
    for parts in ["bias", "gelu", "bias,gelu", "residual,relu", "bias,residual,relu"] {
        assert_right(
            &bench(&sandbox, &format!("--shape 19,21,18,2 --signature NT --epilogue {parts}")),
            1,
            BESIDE_CUBLASLT,
        );
    }
    let (benchmark, notes) = bench_with_notes(&sandbox, "--signature NT --epilogue silu");
    assert_right(&benchmark, 1, &["kernelpack"]);
    assert!(notes.contains("cuBLASLt: it has no epilogue with silu"), "{notes}");
}

#[test]
fn what_cannot_be_fused_is_said_to_be() {
    let mut sandbox = sandbox();
    sandbox.environment.push(("MOCK_FUSES_NOTHING", "1".into()));
    let flags = "--signature nhwc --epilogue bias,relu";
    let (benchmark, notes) = bench_with_notes(&sandbox, flags);
    assert_right(&benchmark, 1, &["kernelpack"]);
    assert_eq!(each(&benchmark["problems"], "signature"), ["conv/f32/nhwc"]);
    assert!(notes.contains("conv/f32/nhwc: cuDNN: it has no engine for a fused layer"), "{notes}");
    assert!(notes.contains("max-pool/f32/nhwc is left out: it has no epilogue"), "{notes}");
    sandbox.fails(
        &format!("bench p.kpack --libraries lib {flags} --require-vendor"),
        1,
        "cuDNN timed nothing",
    );

    sandbox.fails("bench p.kpack --epilogue bais", 2, "`bias`, `residual` or an activation");
    sandbox.fails("bench p.kpack --epilogue relu,silu", 2, "not both relu and silu");
    let exact = Sandbox::with_pack();
    exact.fails(
        "bench p.kpack --signature s8 --epilogue bias",
        2,
        "gemm/s8/NN is left out: it takes no bias",
    );
}

#[test]
fn every_contender_pads_unevenly() {
    let sandbox = sandbox();
    let rows = "3,6x8,4,3,2,0,1\n2,7,3,4,1,3,0\n2,3x4x3,2,2,1,1x0x1,0x1x1";
    sandbox.write("conv.csv", format!("channels,size,filters,window,stride,padding,padding_end\n{rows}"));
    assert_right(&bench(&sandbox, "--suite conv.csv"), 6, &[BESIDE_CUDNN, &["tiled", "naive"]].concat());
}

#[test]
fn a_transposed_convolution_is_cudnns_backward_data() {
    let sandbox = sandbox_for("conv-transpose", "f32");
    let header =
        "batch,channels,size,filters,groups,window,stride,padding,padding_end,output_padding,dilation";
    let rows = "2,6,3x4,4,2,3x2,2x3,1x0,,1x2,1x2\n1,3,5,2,1,8,4,0,4,0,1\n1,2,2x3x2,3,1,2,2,0,,0,1";
    sandbox.write("up.csv", format!("{header}\n{rows}"));
    assert_right(&bench(&sandbox, "--suite up.csv"), 6, BESIDE_CUDNN);
    assert_right(&bench(&sandbox, "--suite up.csv --epilogue bias,residual,leaky-relu"), 6, BESIDE_CUDNN);

    sandbox.write("up.csv", format!("{header}\n1,2,4,2,1,3,1,0,,1,2"));
    let (benchmark, notes) = bench_with_notes(&sandbox, "--suite up.csv");
    assert_right(&benchmark, 2, &["kernelpack"]);
    assert!(notes.contains("its output padding must be less than the stride"), "{notes}");
}

#[test]
fn attention_is_right_on_both_sides_unless_cudnn_is_said_not_to_take_it() {
    let sandbox = sandbox_with("attention", "f32", "{ queries = 8, heads = 2, dim = 16 }");
    let run = |rows: &[&str]| {
        let header = "batch,queries,keys,heads,kv_heads,dim,causal,window,softcap,mask,page_size";
        sandbox.write("attention.csv", [&[header], rows].concat().join("\n"));
        bench_with_notes(&sandbox, "--suite attention.csv")
    };
    let taken = [
        "2,5,7,2,2,8,0,0,0,0,0",
        "2,6,6,6,2,8,1,0,0,0,0",
        "1,3,9,4,1,8,1,0,0,0,0",
        "2,1,9,4,2,8,1,0,0,0,0",
        "1,1,9,2,2,8,1,4,0,0,0",
        "1,4,9,2,1,8,1,3,1,0,0",
        "2,5,5,2,1,8,1,0,1,1,0",
    ];
    assert_right(&run(&taken).0, taken.len(), BESIDE_CUDNN);

    let refused = [
        ("1,1,8,2,2,8,1,0,0,0,4", "it is not compared on paged or packed sequences"),
        ("1,5,2,2,2,8,1,0,0,0,0", "it takes no causal attention with more queries than keys"),
        ("1,5,5,2,2,8,0,2,0,0,0", "it takes a window only in causal attention"),
        ("1,5,5,2,2,8,1,2,0,1,0", "it takes no mask beside a window"),
        ("1,2,5,2,2,8,1,0,0,1,0", "it takes no mask where causal queries follow cached keys"),
    ];
    let (benchmark, notes) = run(&refused.map(|(row, _)| row));
    assert_right(&benchmark, refused.len(), &["kernelpack"]);
    for (_, why) in refused {
        assert!(notes.contains(&format!("attention/f32: cuDNN: {why}")), "{notes}");
    }
}
