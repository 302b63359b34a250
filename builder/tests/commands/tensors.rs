//! Convolution, pooling and transforms: from a profile to numbers that can be checked by hand.

use std::sync::OnceLock;

use kernelpack::{
    Algorithm,
    DType::{self, F16, F32, S8},
    Pack, Planner,
};
use kernelpack_builder::{bench::Lists, operation::Lowered, ops};

use kernelpack::format::{Call, Var, conv};
use kernelpack_standin::Settings;

use crate::sandbox::{Sandbox, each};

const PROFILE: &str = r#"
gpus = ["t4"]
tree = { samples = 1000, folds = 2 }

[[conv]]
types = "f32"
layouts = "nhwc"
max_kernels = 6
shapes = [{ suite = "resnet", batch = 8, prepared = true }, "layers.csv"]
pinned = { channels = 64, size = [9, 9], filters = 32, window = 3, padding = 1 }

[[conv]]
types = "f16"
layouts = "nchw"
max_kernels = 1
shapes = { batch = [1, 4], channels = 16, size = 100, filters = 16, window = 5 }

[[pool]]
types = "f32"
layouts = "nchw"
max_kernels = 2
shapes = "resnet"

[[transform]]
types = "f32"
layouts = "nchw"
shapes = { channels = 3, size = [224, 224], to = ["f16", "s8"] }
"#;

fn sandbox() -> Sandbox {
    static PACK: OnceLock<Vec<u8>> = OnceLock::new();
    let layers = "channels,size,filters,window,groups,calls\n32,\"(56, 56)\",32,3,32,2\n";
    Sandbox::with_shared_pack(&PACK, "t", &[("t.toml", PROFILE), ("layers.csv", layers)])
}

#[track_caller]
fn check(sandbox: &Sandbox, line: &str, dtype: DType, shape: &[usize], values: &[f64]) {
    sandbox.text(&format!("run t.kpack {line} --emulate t4 -o out.npy"));
    let out = sandbox.read_array("out.npy");
    assert_eq!((out.dtype, &out.shape[..]), (Some(dtype), shape), "{line}");
    assert_eq!(format!("{:?}", out.values), format!("{values:?}"), "{line}");
}

#[test]
fn every_algorithm_gives_the_same_sums() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F32, &[1, 2, 3, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    sandbox.write_array("w.npy", F32, &[1, 3, 3, 1], &[0.0, 0.0, 0.0, 0.0, 24.0, 0.0, 0.0, 0.0, 48.0]);
    let conv = "conv --input x.npy --weight w.npy --layout nhwc --padding 1";
    for flags in [
        "",
        "--workspace 0",
        "--offset 1",
        "--algorithm implicit",
        "--algorithm precomputed",
        "--algorithm precomputed --prepared --workspace 0",
        "--algorithm direct",
        "--algorithm winograd --prepared",
    ] {
        sandbox.text(&format!("run t.kpack {conv} {flags} --emulate t4 -o out.npy"));
        let sums = sandbox
            .read_array("out.npy")
            .values
            .iter()
            .map(|sum| (sum * 100.0).round() / 2400.0)
            .collect::<Vec<_>>();
        assert_eq!(sums, [11.0, 14.0, 3.0, 4.0, 5.0, 6.0], "{flags}");
    }
    sandbox.fails(&format!("run t.kpack {conv} --algorithm gemm -o out.npy"), 2, "no permitted algorithm");
    sandbox.fails(&format!("run t.kpack {conv} --groups 2 -o out.npy"), 2, "does not fit --groups 2");
    sandbox.fails(
        &format!("run t.kpack {conv} --bias w.npy -o out.npy"),
        2,
        "w.npy: its shape is [1, 3, 3, 1], but must be [1]",
    );
    sandbox.fails(&format!("run t.kpack {conv} --dilation 3 -o out.npy"), 2, "the window's extent is 7");
}

#[test]
fn upsampling_bias_residual_activation_and_a_slice_are_fused() {
    let sandbox = sandbox();
    sandbox.write_array("x.npy", F16, &[1, 1, 2], &[1.0, 10.0]);
    sandbox.write_array("w.npy", F16, &[1, 1, 2], &[1.0, 2.0]);
    sandbox.write_array("b.npy", F16, &[1], &[-5.0]);
    sandbox.write_array("r.npy", F16, &[1, 1, 3], &[1.0, 2.0, 3.0]);
    sandbox.write_array("t.npy", F16, &[1, 2, 3], &[7.0; 6]);
    let conv = "conv --input x.npy --weight w.npy --upsample 2";
    check(&sandbox, conv, F16, &[1, 1, 3], &[3.0, 21.0, 30.0]);
    let fused =
        format!("{conv} --bias b.npy --residual r.npy --activation relu --output-channels 1,2 --into t.npy");
    check(&sandbox, &fused, F16, &[1, 2, 3], &[7.0, 7.0, 7.0, 0.0, 18.0, 28.0]);
    let scaled = format!("{conv} --scale-input 0.5 --alpha 4 --out-dtype f32 --output-channels 0,2");
    check(&sandbox, &scaled, F32, &[1, 2, 3], &[6.0, 42.0, 60.0, 0.0, 0.0, 0.0]);
}

#[test]
fn pooling_and_transforms() {
    let sandbox = sandbox();
    let (nan, low) = (f64::NAN, f64::NEG_INFINITY);
    sandbox.write_array("x.npy", F32, &[1, 1, 5], &[-2.0, low, low, nan, -4.0]);
    check(
        &sandbox,
        "max-pool --input x.npy --window 2 --padding 1 --ceil-mode",
        F32,
        &[1, 1, 3],
        &[-2.0, low, nan],
    );
    sandbox.write_array("x.npy", F32, &[1, 2, 3], &[2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
    let average = "avg-pool --input x.npy --window 2 --padding 1";
    check(&sandbox, average, F32, &[1, 2, 2], &[1.0, 5.0, 4.0, 11.0]);
    check(&sandbox, &format!("{average} --exclude-padding"), F32, &[1, 2, 2], &[2.0, 5.0, 8.0, 11.0]);
    check(&sandbox, "max-pool --input x.npy", F32, &[1, 2, 1], &[6.0, 12.0]);
    let transform = "transform --input x.npy --out-layout nhwc --out-dtype s8 --scale 12";
    check(&sandbox, transform, S8, &[1, 3, 2], &[24.0, 96.0, 48.0, 120.0, 72.0, 127.0]);
    sandbox.fails(
        "run t.kpack avg-pool --input x.npy --window 2 --padding 2 -o out.npy",
        2,
        "the padding is 2",
    );
}

#[test]
fn explain_and_dump_take_every_operation() {
    let sandbox = sandbox();
    let pinned = "t.kpack conv --shape 1,64,9,9 --weight 32,64,3,3 --padding 1 --layout nhwc --dtype f32";
    let explained = sandbox.json(&format!("explain {pinned}"));
    assert_eq!(explained["reason"], "pinned");
    assert_eq!(explained["shape"], "batch=1 channels=64 size=9x9 window=3x3 padding=1x1 filters=32");

    let launches =
        |flags| sandbox.json(&format!("explain {pinned} --algorithm winograd {flags}"))["launches"].clone();
    let is_filter_transform = |entry: &&serde_json::Value| entry.as_str().unwrap().contains("_filter_");
    assert!(each(&launches(""), "entry").iter().any(is_filter_transform));
    assert!(!each(&launches("--prepared"), "entry").iter().any(is_filter_transform));
    // Its product does the work, though the transform of the input runs first.
    let main = sandbox.json(&format!("dump {pinned} --algorithm winograd"))["entry"].clone();
    assert!(main.as_str().unwrap().starts_with("gemm_f32"), "{main}");

    for problem in [
        pinned,
        "t.kpack avg-pool --shape 8,512,7,7 --dtype f32",
        "t.kpack transform --shape 1,3,9,9 --dtype f32",
    ] {
        let params = sandbox.text(&format!("dump {problem} --format params"));
        let ptx = sandbox.text(&format!("dump {problem} --params '{}'", params.trim()));
        assert!(ptx.contains(".entry") && ptx == sandbox.text(&format!("dump {problem}")), "{problem}");
    }
}

#[test]
fn every_problem_of_the_suites_plans_and_can_be_forced() {
    let pack = Pack::from_bytes(sandbox().read("t.kpack")).unwrap();
    let planner = Planner::new(&pack, pack.directory().gpus[0].properties).unwrap();
    let suite = |name: &str, signature| {
        let operation = ops::built_in(signature).unwrap();
        let shapes = Lists::read(&[name.into()], &[]).unwrap().of(&*operation).unwrap();
        Vec::from_iter(shapes.iter().map(|(shape, _)| operation.call(shape, &planner.gpu()).unwrap()))
    };
    let plan_with = |mut call: Call, var, value| {
        call.frame.set(var, value);
        planner.plan(&Lowered(&call)).unwrap()
    };
    // Some of its rows are alike.
    let deepbench =
        Lists::read(&["deepbench".into()], &[]).unwrap().of(&*ops::built_in("conv/f32/nhwc").unwrap());
    assert_eq!(deepbench.unwrap().iter().map(|(_, weight)| weight).sum::<f64>(), 217.0);
    for name in ["general", "deepbench", "resnet", "mobilenet"] {
        for call in suite(name, "conv/f32/nhwc") {
            assert_eq!(plan_with(call, Var::WORKSPACE_LIMIT, 0).workspace_bytes(), 0);
            for algorithm in [Algorithm::Implicit, Algorithm::Direct] {
                let choice = plan_with(call, conv::ALGORITHMS, 1 << algorithm as u32).choice();
                assert!(planner.params(choice).unwrap().contains(algorithm.name()));
            }
        }
        for signature in ["max-pool/f32/nchw", "avg-pool/f32/nchw", "transform/f32/nchw"] {
            suite(name, signature).iter().for_each(|call| _ = planner.plan(&Lowered(call)).unwrap());
        }
    }
}

#[test]
fn every_algorithm_passes_the_spot_checks_of_a_timing() {
    let mut sandbox = Sandbox::new();
    sandbox.attach("t4", Settings::default());
    let group = |name, own| {
        let common = "types = 'f32'\nlayouts = 'nhwc'\nmax_kernels = 1\nmisaligned = false";
        format!("[[{name}]]\n{common}\nshapes = {{ channels = 4, size = [4, 5]{own} }}\n")
    };
    let groups = [
        ("conv", ", filters = 3, window = 3, padding = 1, prepared = true"),
        ("pool", ", window = 2"),
        ("transform", ", to = 'f16'"),
    ];
    sandbox.write("p.toml", format!("gpus = 't4'\n{}", groups.map(|(name, own)| group(name, own)).concat()));
    sandbox.text("sweep p.toml --timing gpu --log gpu.log");
    let log = sandbox.read_text("gpu.log");
    assert!(!log.contains("null"), "a configuration failed:\n{log}");
    for word in
        ["=implicit", "=precomputed", "tile=2", "tile=4", "=direct", "max-pool", "avg-pool", "transform"]
    {
        assert!(log.contains(word), "{word}");
    }
}

#[test]
fn a_bad_group_names_the_place_and_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.csv", "channels,size,filters,window\n8,9x9,8,3\n8,2x2,8,3\n");
    sandbox.write("error.csv", "channels,size\n8,9\n#DIV/0!,9\n");
    for (group, words) in [
        ("[[pool]]\ntypes = 'f16'\nshapes = 'error.csv'", "error.csv: line 3, column `channels`"),
        ("[[conv]]\ntypes = 'e4m3'\nshapes = 'resnet'", "this operation takes no e4m3"),
        ("[[conv]]\ntypes = 'f16'\nshapes = 'resnt'", "did you mean `resnet`?"),
        ("[[conv]]\ntypes = 'f16'\nshapes = [[1, 2, 3]]", "`shapes` takes shapes such as"),
        ("[[conv]]\ntypes = 'f16'\nshapes = { channels = 8, size = 9, window = 3 }", "`filters` is missing"),
        (
            "[[conv]]\ntypes = 'f16'\nshapes = { suite = 'resnet', groups = 2 }",
            "3 channels cannot be divided into 2 groups",
        ),
        (
            "[[conv]]\ntypes = 'f16'\nshapes = 'bad.csv'",
            "bad.csv: line 3: invalid problem: the window's extent is 3",
        ),
        ("[[pool]]\ntypes = 'f16'\nreductions = 'min'\nshapes = 'resnet'", "unknown reduction `min`"),
        (
            "[[pool]]\ntypes = 'f16'\nshapes = { channels = 8, size = 9, filters = 3 }",
            "unknown key `filters`",
        ),
    ] {
        sandbox.write("bad.toml", format!("gpus = 't4'\n{group}\n"));
        sandbox.fails("build bad.toml -o bad.kpack", 2, words);
    }
}
