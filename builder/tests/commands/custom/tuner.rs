//! Sources that were written for Kernel Tuner, and its cache files as timings.

use serde_json::{Map, json};

use super::{BUILD, PROFILE, changed, choice, with_toolchain};
use crate::sandbox::each;

const SOURCE: &str = "
#ifndef kernel_tuner
#define block_size_x 16
#endif
static_assert(block_size_y == 1 && block_size_z == 1);

__global__ void twice(float* y, const float* x, int n) {
    #pragma unroll loop_unroll_factor_k
    for (int k = 0; k < 4; k++) {
        int i = (blockIdx.x * 4 + k) * block_size_x + threadIdx.x;
        if (i < n) y[i] = 2 * x[i];
    }
}
";

/// Blocks of `best` threads win, and those of 1,024 would, but the profile does not list them.
fn cache(size: u32, best: u32) -> String {
    let mut rows = Map::new();
    for (block, unroll) in [32, 64, 1024].into_iter().flat_map(|block| [(block, 0), (block, 2)]) {
        let time =
            if block == best || block == 1024 { 1.0 } else { 2.0 } - 0.1 * f64::from(unroll + block / 1024);
        rows.insert(
            format!("{block},{unroll}"),
            json!({ "block_size_x": block, "loop_unroll_factor_k": unroll, "time": time }),
        );
    }
    let keys = ["block_size_x", "loop_unroll_factor_k"];
    json!({ "device_name": "Tesla T4", "problem_size": [size], "tune_params_keys": keys, "cache": rows })
        .to_string()
}

#[test]
fn caches_at_several_sizes_become_one_pack() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("k.cu", SOURCE);
    let sizes = (6..18).map(|power| 1 << power);
    sizes.clone().for_each(|size| {
        sandbox.write(&format!("{size}.json"), cache(size, if size < 4000 { 32 } else { 64 }))
    });
    let imported = format!("imported = {:?}", Vec::from_iter(sizes.map(|size| format!("{size}.json"))));
    let changes = [
        ("shapes = [100, 300]", imported.as_str()),
        ("BLOCK = [32, 64]", "block_size_x = [32, 64], loop_unroll_factor_k = [0, 2]"),
        ("n, BLOCK", "n, 4 * block_size_x"),
        ("block = \"BLOCK\"\n", ""),
        (r#"entry = "plain", grid = "n", block = 1"#, "grid = 'ceil_div(n, 128)'"),
    ];
    let profile = changed(PROFILE, &changes);
    sandbox.write("p.toml", &profile);
    assert_eq!(each(&sandbox.json(BUILD)["tables"], "source"), ["imported"]);
    assert_eq!(choice(&sandbox, "twice --shape 200"), "block_size_x=32 loop_unroll_factor_k=2");
    assert_eq!(choice(&sandbox, "twice --shape 50000"), "block_size_x=64 loop_unroll_factor_k=2");

    for (old, new, words) in [
        ("t4", "a100", "these timings are of `Tesla T4`"),
        (", loop_unroll_factor_k = [0, 2]", "", "the file varies `loop_unroll_factor_k`"),
        ("[32, 64]", "[128]", "no timed row of the file"),
    ] {
        sandbox.write("p.toml", changed(&profile, &[(old, new)]));
        sandbox.fails(BUILD, 2, words);
    }
}

#[test]
fn a_large_size_that_is_compiled_in_is_checked_at_its_ends() {
    let Some(sandbox) = with_toolchain() else { return };
    let kernel = "__global__ void twice(float* y, const float* x) {
        int i = blockIdx.x * BLOCK + threadIdx.x;
        y[i] = (BLOCK == 64 && i == n - 1 ? 3 : 2) * x[i];
    }";
    sandbox.write("k.cu", kernel);
    let changes = [
        ("[100, 300]", "[1_048_576]\ncompiled = ['n']"),
        (r#"{ name = "n", type = "s32" },"#, ""),
        (r#"entry = "plain", grid = "n", block = 1"#, "grid = 'n // 128', block = 128, tunables.BLOCK = 128"),
    ];
    sandbox.write("p.toml", changed(PROFILE, &changes));
    sandbox.fails(BUILD, 0, "`BLOCK=64` is left out: at n=1048576: y[1048575] is");
}

#[test]
fn a_t1_file_becomes_a_profile_that_builds() {
    let Some(sandbox) = with_toolchain() else { return };
    let kernel = "__constant__ float taps[3];
    __global__ void blur(float* y, const float* x, const float* unused, float gain, int n) {
        int i = blockIdx.x * block_size_x * items + threadIdx.x;
        for (int item = 0; item < items && i < n; item++, i += block_size_x) {
            T sum = 0;
            for (int tap = 0; tap < width; tap++) sum += taps[tap] * x[i + tap];
            y[i] = gain * sum;
        }
    }";
    std::fs::create_dir(sandbox.path("problem")).unwrap();
    sandbox.write("problem/blur.cu", kernel);
    let tunable = |name, kind, values| json!({ "Name": name, "Type": kind, "Values": values });
    let vector = |name, size| json!({ "Name": name, "Type": "float", "MemoryType": "Vector", "Size": size, "FillType": "Random" });
    let [mut y, x, mut taps] = [
        vector("y", "ProblemSize[0]"),
        vector("x", "ProblemSize[0]+max(width)-1"),
        vector("taps", "max(width)"),
    ];
    (y["AccessType"], taps["MemType"]) = ("WriteOnly".into(), "Constant".into());
    let scalar = |kind, value: f64| json!({ "Type": kind, "MemoryType": "Scalar", "FillValue": value });
    let mut problem = json!({
        "ConfigurationSpace": {
            "TuningParameters": [
                tunable("block_size_x", "int", "[32 * i for i in range(1, 3)]"),
                tunable("items", "int", "[1, 2]"),
                tunable("width", "int", "[3]"),
                tunable("T", "string", "['float']"),
            ],
            "Conditions": [{ "Parameters": ["block_size_x", "items"], "Expression": "block_size_x * items == min(64, ProblemSize[0])" }],
        },
        "KernelSpecification": {
            "Language": "CUDA", "KernelName": "blur", "KernelFile": "blur.cu", "CompilerOptions": ["-I.", "-DUNUSED"], "ProblemSize": [1000],
            "GridDivX": ["block_size_x", "items"], "LocalSize": { "X": "block_size_x" }, "GlobalSize": { "X": "0" },
            "Arguments": [y, x, taps, scalar("float", 0.5), json!({ "Type": "int32", "MemoryType": "Scalar", "FillValue": "ProblemSize[0]" })],
        },
    });
    let init = |problem: &serde_json::Value| {
        sandbox.write("problem/t1.json", format!("\u{feff}{problem:#}").replace('\n', "\r\n"));
        let _ = std::fs::remove_file(sandbox.path("p.toml"));
        "init p.toml --gpu t4 --from problem/t1.json"
    };
    sandbox.fails(init(&problem), 0, "its own reference");
    sandbox.text(BUILD);
    assert!(
        ["block_size_x=32 items=2", "block_size_x=64 items=1"]
            .contains(&&choice(&sandbox, "blur --shape 1000")[..23])
    );
    let length = "length = \"problem_size_x+max([3])-1\"";
    assert!(sandbox.read_text("p.toml").contains(length));

    problem["ConfigurationSpace"]["TuningParameters"][3]["Name"] = "a type".into();
    sandbox.fails(init(&problem), 2, "\"a type\" cannot be a macro's name");
    problem["KernelSpecification"]["Arguments"][3]["Type"] = "unsigned int".into();
    sandbox.fails(init(&problem), 2, "has the type unsigned int");
    problem["KernelSpecification"].as_object_mut().unwrap().remove("ProblemSize");
    sandbox.fails(init(&problem), 2, "whether that counts blocks or threads");
    problem["KernelSpecification"]["Language"] = "OpenCL".into();
    sandbox.fails(init(&problem), 2, "its kernel is in OpenCL");
}
