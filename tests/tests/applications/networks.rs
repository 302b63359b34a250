//! The two example networks, as programs on the stand-in driver, against PyTorch's results.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use kernelpack_standin::{Settings, environment};
use safetensors::{Dtype, tensor::TensorView};

/// What a program printed, or its error.
fn run(command: &mut Command, gpu: &str) -> Result<String, String> {
    // The kernels' own tests look for hazards, which would take several times as long here.
    let settings = Settings { hazards: false, ..Settings::default() };
    let output = command.args(["--runs", "1"]).envs(environment(gpu, &settings).unwrap()).output().unwrap();
    let [printed, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(printed) } else { Err(error) }
}

fn resnet(weights: &Path, options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_resnet"));
    command.arg(weights).args(options.split(' '));
    command
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// The lines that name a kernel.
fn layers(printed: &str) -> Vec<&str> {
    printed.lines().filter(|line| line.contains('=')).collect()
}

/// Where `tests/install-tools` puts a model.
pub fn downloaded(name: &str) -> PathBuf {
    cached("models").join(name)
}

/// What `tests/install-tools` has put into the user's cache.
pub fn cached(name: &str) -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("kernelpack").join(name)
}

fn check_resnet18(gpu: &str, options: &str, tolerance: f64) {
    let weights = downloaded("resnet18.a1_in1k.safetensors");
    if !weights.exists() {
        return kernelpack_tests::skipped("ResNet-18", "tests/install-tools has not downloaded its weights");
    }
    let logits = tempfile::NamedTempFile::new().unwrap();
    let printed =
        run(resnet(&weights, options).args(["--size", "64", "--logits"]).arg(logits.path()), gpu).unwrap();
    assert!(printed.contains("times are emulated"), "{printed}");
    assert_eq!(layers(&printed).len(), 20 + 2 + 1, "{printed}");

    let (got, expected) =
        (numbers(&fs::read_to_string(logits).unwrap()), numbers(include_str!("fixtures/resnet18.txt")));
    assert_eq!(got.len(), expected.len());
    for (class, (got, expected)) in got.into_iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "class {class} has {got}, not {expected}");
    }
}

#[test]
fn resnet18_gives_pytorchs_logits_in_f16() {
    // The logits lie between -14 and 7, where halves are up to 0.008 apart.
    check_resnet18("a100", "--dtype f16 --layout nhwc", 0.05);
}

#[test]
fn resnet18_gives_pytorchs_logits_in_f32_on_a_gpu_without_a_pack_of_its_own() {
    check_resnet18("v100", "--dtype f32 --layout nchw", 1e-3);
}

/// The shapes of a ResNet-152 that is only two channels wide.
fn narrow_resnet152() -> BTreeMap<String, Vec<usize>> {
    let mut shapes =
        BTreeMap::from([("fc.weight".to_owned(), vec![10, 8]), ("fc.bias".to_owned(), vec![10])]);
    let mut add = |conv: String, norm: String, shape: [usize; 4]| {
        shapes.insert(format!("{conv}.weight"), shape.to_vec());
        shapes.extend(
            ["weight", "bias", "running_mean", "running_var"]
                .map(|part| (format!("{norm}.{part}"), vec![shape[0]])),
        );
    };
    add("conv1".to_owned(), "bn1".to_owned(), [8, 3, 7, 7]);
    for (stage, blocks) in (1..).zip([3, 8, 36, 3]) {
        add(format!("layer{stage}.0.downsample.0"), format!("layer{stage}.0.downsample.1"), [8, 8, 1, 1]);
        for block in (0..blocks).map(|block| format!("layer{stage}.{block}")) {
            for (number, shape) in (1..).zip([[2, 8, 1, 1], [2, 2, 3, 3], [8, 2, 1, 1]]) {
                add(format!("{block}.conv{number}"), format!("{block}.bn{number}"), shape);
            }
        }
    }
    shapes
}

fn run_checkpoint(shapes: BTreeMap<String, Vec<usize>>) -> Result<String, String> {
    let (file, values) = (tempfile::NamedTempFile::new().unwrap(), 0.1f32.to_le_bytes().repeat(2048));
    let tensors = shapes.into_iter().map(|(name, shape)| {
        let bytes = &values[..4 * shape.iter().product::<usize>()];
        (name, TensorView::new(Dtype::F32, shape, bytes).unwrap())
    });
    fs::write(&file, safetensors::serialize(tensors, None).unwrap()).unwrap();
    run(&mut resnet(file.path(), "--size 32 --batch 2"), "h100")
}

#[test]
fn without_a_checkpoint_resnet18_runs_on_noise() {
    let printed = run(Command::new(env!("CARGO_BIN_EXE_resnet")).args(["--size", "8"]), "t4").unwrap();
    assert_eq!(layers(&printed).len(), 20 + 2 + 1, "{printed}");
}

#[test]
fn the_depth_and_the_kind_of_block_come_from_the_checkpoint() {
    let printed = run_checkpoint(narrow_resnet152()).unwrap();
    assert_eq!(layers(&printed).len(), 152 + 4 + 2);
    let output = |name| printed.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    assert_eq!(
        ["layer2.0.conv1", "layer2.0.conv2", "fc"].map(output),
        ["2x2x8x8", "2x2x4x4", "2x10x1x1"].map(Some)
    );
}

#[test]
fn a_checkpoint_of_another_network_is_refused_by_the_tensor_that_differs() {
    let cases = [
        (
            "layer1.0.se.fc1.weight",
            Some(vec![2, 8, 1, 1]),
            "a standard ResNet has no `layer1.0.se.fc1.weight`",
        ),
        ("layer1.0.bn2.running_var", None, "`layer1.0.bn2.running_var` is missing"),
        ("bn1.bias", Some(vec![7]), "`bn1.bias` has the shape [7], not [8]"),
        (
            "layer2.0.downsample.0.weight",
            None,
            "`layer2.0.conv3` gives the shape [2, 8, 4, 4], but its shortcut",
        ),
    ];
    for (name, shape, message) in cases {
        let mut shapes = narrow_resnet152();
        shapes.remove(name);
        shapes.extend(shape.map(|shape| (name.to_owned(), shape)));
        let error = run_checkpoint(shapes).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn every_algorithm_gives_the_stack_pytorchs_checksum() {
    let printed = run(Command::new(env!("CARGO_BIN_EXE_conv_stack")).args(["--size", "6"]), "a100").unwrap();
    let rows: Vec<_> = printed.lines().skip(2).map(|line| line.split_once(' ').unwrap()).collect();
    let names: Vec<_> = rows.iter().map(|(name, _)| *name).collect();
    assert_eq!(names, ["implicit", "precomputed", "winograd", "direct", "tree"]);
    let expected = numbers(include_str!("fixtures/conv_stack.txt"))[0];
    for (_, figures) in rows {
        let [ms, checksum] = numbers(figures)[..] else { panic!("{printed}") };
        assert!(ms > 0.0 && (checksum / expected - 1.0).abs() < 1e-4, "{printed}");
    }
}
