//! `bench` on the stand-in, beside a mock of NVIDIA's libraries.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::OnceLock,
    thread,
    time::Duration,
};

use kernelpack::{DType, Gemm, Layout};
use kernelpack_builder::{
    bench::Format,
    device::{Device, LaunchBundle},
    gpu, inspect,
    operation::Check,
};
use kernelpack_kernels::baseline::{Kernel, Operation};
use kernelpack_standin::{Failure, Mishap, Settings};
use serde_json::Value;

use crate::sandbox::{Sandbox, each};

const PROFILE: &str = r#"
gpus = "t4"
tree = { samples = 100 }
[[gemm]]
types = "f32"
shapes = [24, 20, 36]
max_kernels = 1
misaligned = false
[[conv]]
types = "f32"
shapes = { channels = 4, size = [6, 6], filters = 4, window = 3, prepared = true }
max_kernels = 1
misaligned = false
[[pool]]
types = "f32"
shapes = { channels = 4, size = [6, 6], window = 2 }
max_kernels = 1
misaligned = false
"#;

const LIBRARIES: [&str; 5] =
    ["cublasLt.so.12", "cudnn.so.9", "cudnn_graph.so.9", "cudnn_ops.so.9", "cudnn_cnn.so.9"];

/// It has the pack `p.kpack`, the mock in `lib`, and a stand-in T4.
pub fn sandbox() -> Sandbox {
    static FILES: OnceLock<[Vec<u8>; 2]> = OnceLock::new();
    let mut sandbox = Sandbox::new();
    let [pack, mock] = FILES.get_or_init(|| {
        sandbox.write("p.toml", PROFILE);
        sandbox.text("build p.toml --timing model -o p.kpack");
        sandbox.write("vendor_mock.c", include_str!("vendor_mock.c"));
        sandbox.write("vendor_mock_attention.c", include_str!("vendor_mock_attention.c"));
        sandbox.write("mock.c", include_str!("vendor_mock_graph.c"));
        let arguments = "-shared -fPIC -Wl,-Bsymbolic mock.c -o mock.so -ldl -lm".split(' ');
        assert!(Command::new("cc").args(arguments).current_dir(sandbox.path("")).status().unwrap().success());
        ["p.kpack", "mock.so"].map(|name| sandbox.read(name))
    });
    sandbox.write("p.kpack", pack);
    fs::create_dir(sandbox.path("lib")).unwrap();
    LIBRARIES.iter().for_each(|name| sandbox.write(&format!("lib/lib{name}"), mock));
    sandbox.environment = kernelpack_standin::environment("t4", &Settings::default()).unwrap();
    sandbox
}

pub fn bench(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.json(&format!("bench p.kpack --libraries lib --rounds 1 {flags}"))
}

/// That there are so many problems, on each of which just these contenders ran, and got it right.
#[track_caller]
pub fn assert_right(benchmark: &Value, problems: usize, contenders: &[&str]) {
    assert_eq!(benchmark["problems"].as_array().unwrap().len(), problems, "{benchmark}");
    for timings in each(&benchmark["problems"], "timings") {
        assert_eq!(each(timings, "contender"), contenders, "{benchmark}");
        assert!(each(timings, "mismatch").iter().all(|mismatch| mismatch.is_null()), "{benchmark}");
    }
}

#[test]
fn every_contender_gets_a_gemm_right_in_all_four_layouts() {
    let benchmark = bench(&sandbox(), "--shape 19,21,18,2");
    assert_right(&benchmark, 4, &["kernelpack", "cuBLASLt", "cuBLASLt best", "tiled", "naive"]);
    assert_eq!([&benchmark["timing_source"], &benchmark["environment"]["cuBLASLt"]], ["emulated", "12.9.1"]);

    let timings = &benchmark["problems"][0]["timings"];
    assert_eq!(timings[1]["configuration"], "heuristic 2", "the first that runs is the default");
    let figure = |contender: usize, name: &str| timings[contender][name].as_f64().unwrap();
    let (flop, bytes, ours_ms) = (
        2.0 * 19.0 * 21.0 * 18.0 * 2.0,
        8.0 * (19.0 * 18.0 + 18.0 * 21.0 + 19.0 * 21.0),
        figure(0, "median_ms"),
    );
    for (got, expected) in [
        (figure(0, "tflop_per_s"), flop / (ours_ms * 1e9)),
        (
            figure(0, "roofline_share"),
            bytes / (1e6 * f64::from(gpu::load_gpu("t4").unwrap().dram_gb_per_s)) / ours_ms,
        ),
        (figure(4, "speedup"), figure(4, "median_ms") / ours_ms),
    ] {
        assert!((got / expected - 1.0).abs() < 1e-9, "{got} is not {expected}");
    }
}

#[test]
fn every_contender_gets_convolutions_and_poolings_right() {
    let sandbox = sandbox();
    let rows = "2,6,5x7,4,2,3x2,2x1,1x0,1x2\n1,2,3x4x3,3,1,2,1,1,1\n1,3,9,18,1,3,2,0,1";
    sandbox.write(
        "conv.csv",
        format!("batch,channels,size,filters,groups,window,stride,padding,dilation\n{rows}"),
    );
    assert_right(
        &bench(&sandbox, "--suite conv.csv"),
        6,
        &["kernelpack", "cuDNN", "cuDNN best", "tiled", "naive"],
    );
    sandbox.write("pool.csv", "batch,channels,size,window,stride,padding\n2,3,5x6,3x2,2x1,1x0");
    assert_right(&bench(&sandbox, "--suite pool.csv"), 4, &["kernelpack", "cuDNN", "cuDNN best", "naive"]);

    // By default, the pack's own shapes. The library's workspace must not touch what ours has prepared.
    assert_right(
        &bench(&sandbox, "--signature conv --against vendor"),
        2,
        &["kernelpack", "cuDNN", "cuDNN best"],
    );
}

#[test]
fn the_textbook_kernels_take_every_type_that_needs_no_tensor_core() {
    let device = Device::emulated(gpu::properties(&gpu::load_gpu("p100").unwrap()));
    for dtype in [DType::F16, DType::Bf16, DType::Tf32, DType::F64, DType::S8] {
        for kernel in
            [Kernel::naive, Kernel::tiled].map(|kernel| kernel(Operation::Gemm(Layout::NT), dtype).unwrap())
        {
            let check = Check::new(Gemm::new(dtype, 17, 5, 19).layout(Layout::NT));
            check.run(&LaunchBundle::generate(&kernel.recipe()), &device).unwrap();
        }
    }
    assert_eq!(Kernel::naive(Operation::Gemm(Layout::NT), DType::E4m3), None);
}

#[test]
fn a_library_that_is_missing_broken_or_wrong_is_said_to_be() {
    let mut sandbox = sandbox();
    sandbox.environment.push(("MOCK_IS_WRONG", "1".into()));
    let text = sandbox.text("bench p.kpack --libraries lib --rounds 1 --signature NN --against vendor");
    assert!(
        text.contains("differs")
            && text.contains("nothing about speed on a GPU")
            && !text.contains("measured"),
        "{text}"
    );

    let flags = "--signature NN --signature conv/nhwc --against vendor";
    fs::remove_file(sandbox.path("lib/libcudnn_ops.so.9")).unwrap();
    sandbox.write("lib/libcublasLt.so.12", "not a library");
    let benchmark = bench(&sandbox, flags);
    assert_right(&benchmark, 2, &["kernelpack"]);
    assert!(
        benchmark["environment"]["cuBLASLt"].as_str().unwrap().contains("libcublasLt.so.12 does not load")
    );
    assert!(benchmark["environment"]["cuDNN"].as_str().unwrap().contains("it needs cudnn_ops 9"));

    fs::copy(
        kernelpack_standin::driver_folder().unwrap().join("libcuda.so"),
        sandbox.path("lib/libcublasLt.so.12"),
    )
    .unwrap();
    assert!(
        bench(&sandbox, flags)["environment"]["cuBLASLt"]
            .as_str()
            .unwrap()
            .ends_with("it lacks cublasLtCreate")
    );
}

#[test]
fn a_wrong_result_of_ours_fails_the_run_and_gives_no_speedup() {
    let sandbox = sandbox();
    let mut contents = inspect::open(&sandbox.path("p.kpack")).unwrap().contents().unwrap();
    for kernel in &mut contents.kernels {
        kernel.ptx = String::from_utf8_lossy(&kernel.ptx).replace("fma.rn.f32", "fma.rn.sat.f32").into();
    }
    sandbox.write("p.kpack", contents.to_pack().unwrap().as_bytes());
    sandbox.fails(
        "bench p.kpack --signature NN --against naive --rounds 1 -o b.json",
        1,
        "1 results are wrong",
    );
    assert!(sandbox.read_text("b.json").contains(r#""speedups":[]"#));
}

#[test]
fn files_keep_text_as_text_and_name_their_source() {
    let sandbox = sandbox();
    let mut contents = inspect::open(&sandbox.path("p.kpack")).unwrap().contents().unwrap();
    let configurations = contents.tables.iter_mut().flat_map(|(.., table)| &mut table.configurations);
    configurations.for_each(|configuration| configuration.params = "=1+1, \"<b>\"\0".into());
    sandbox.write("p.kpack", contents.to_pack().unwrap().as_bytes());
    bench(&sandbox, "--signature NN --against naive -o b.csv -o b.SVG -o b.xlsx");

    let csv = sandbox.read_text("b.csv");
    assert!(
        csv.lines().count() == 3 && csv.contains(r#""'=1+1, ""<b>"""#) && csv.ends_with(",right,emulated\n"),
        "{csv}"
    );
    assert!(
        ["emulated timings", "gemm/f32/NN", "naive", "<circle"]
            .iter()
            .all(|part| sandbox.read_text("b.SVG").contains(part))
    );
    let mut workbook = zip::ZipArchive::new(fs::File::open(sandbox.path("b.xlsx")).unwrap()).unwrap();
    let mut part = |name| std::io::read_to_string(workbook.by_name(name).unwrap()).unwrap();
    assert!(part("xl/sharedStrings.xml").contains("=1+1, \"&lt;b&gt;\"_x0000_"));
    assert!(!part("xl/worksheets/sheet1.xml").contains("<f>"));
    assert!(Format::of("b.pdf".as_ref()).unwrap_err().is_bad_input());
}

#[test]
fn given_parameters_and_limits_decide_what_is_timed() {
    let sandbox = sandbox();
    let packed = sandbox.text("dump p.kpack gemm --dtype f32 --layout TN --shape 8,8,8 --format params");
    let params = packed.trim().replace("block=64x64x16", "block=64x64x8");
    let benchmark = bench(&sandbox, &format!("--params '{params}' --against none"));
    assert_eq!(each(&benchmark["problems"], "signature"), ["gemm/f32/TN"]);
    assert!(params != packed.trim() && benchmark["problems"][0]["timings"][0]["configuration"] == params);

    let flags = "--shape 1,1,1 --shape 2,2,2 --shape 3,3,3 --against none";
    assert_eq!(
        each(&bench(&sandbox, &format!("{flags} --max-problems 1"))["problems"], "shape"),
        ["m=3 n=3 k=3 batch=1"; 4]
    );
    assert_eq!(bench(&sandbox, &format!("{flags} --time-limit 0.001"))["left_out"], 11);
    sandbox.fails("bench p.kpack --shape 1000000,1000000,8 --signature NN --against none", 1, "does not fit");
    sandbox.fails("bench p.kpack --params nonsense", 2, "--params");
    sandbox.fails("bench p.kpack --shape 0,8,8", 2, "size of 0");
}

#[test]
fn the_libraries_are_found_where_pip_and_conda_put_them() {
    let site = "env/lib/python3.12/site-packages";
    let by_name = ["libnvrtc.so.12", "libnvrtc-builtins.so.12.9", "libcudnn_heuristic.so.9"];
    for (variable, value, [blas, nvrtc, dnn]) in [
        ("VIRTUAL_ENV", "env", ["nvidia/cu13/lib", "nvidia/cu13/lib", "nvidia/cudnn/lib"]),
        ("PATH", "env/bin", ["nvidia/cublas/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cudnn/lib"]),
        ("PATH", "pyenv/shims", ["torch/lib"; 3]),
        ("CONDA_PREFIX", "env", ["../.."; 3]),
    ] {
        let mut sandbox = sandbox();
        let [blas, nvrtc, dnn] = [blas, nvrtc, dnn].map(|folder| sandbox.path(&format!("{site}/{folder}")));
        for folder in [&sandbox.path(site), &sandbox.path("pyenv/shims"), &blas, &nvrtc, &dnn] {
            fs::create_dir_all(folder).unwrap();
        }
        sandbox.write_script("pyenv/shims/python3", &format!("echo {}", sandbox.path(site).display()));
        for (name, folder) in LIBRARIES.iter().zip([&blas, &dnn, &dnn, &dnn, &dnn]) {
            fs::rename(sandbox.path(&format!("lib/lib{name}")), folder.join(format!("lib{name}"))).unwrap();
        }
        for (name, folder) in by_name.iter().zip([&nvrtc, &nvrtc, &dnn]) {
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-xc", "/dev/null", &format!("-Wl,-soname,{name}"), "-o"]);
            assert!(cc.arg(folder.join(name)).status().unwrap().success());
        }
        let settings = [(variable, sandbox.path(value).into()), ("MOCK_OPENS", by_name.join(" ").into())];
        sandbox.environment.extend(settings);
        // The mock is of CUDA 12, so cuDNN's own cuBLASLt is the one to look at, whatever else is installed.
        let flags = "--signature conv/nhwc --against vendor --rounds 1 --require-vendor";
        let benchmark = sandbox.json(&format!("bench p.kpack {flags}"));
        assert_eq!(benchmark["environment"]["cuDNN"], "9.10.2", "{variable}={value}");
    }
}

#[test]
fn a_required_library_must_be_there_and_time_something() {
    let mut sandbox = sandbox();
    let line = "bench p.kpack --libraries lib --rounds 1 --signature NN --against vendor -o b.csv";
    fs::remove_file(sandbox.path("lib/libcudnn.so.9")).unwrap();
    fs::rename(sandbox.path("lib/libcublasLt.so.12"), sandbox.path("lib/libcublasLt.so.13")).unwrap();
    sandbox.text(&format!("{line} --require-vendor"));
    let with_pooling = format!("{line} --signature conv/nhwc --require-vendor");
    sandbox.fails(&with_pooling, 1, "cuDNN timed nothing (not found");
    assert!(sandbox.read_text("b.csv").contains("conv/f32/nhwc"));

    sandbox.environment.push(("MOCK_REFUSES", "1".into()));
    sandbox.text(line);
    sandbox.fails(&format!("{line} --require-vendor"), 1, "cuBLASLt timed nothing (12.9.1)");
    sandbox.fails("bench p.kpack --against naive --require-vendor", 2, "needs `vendor`");
}

/// Makes the NN table's kernel, which is the second to have its turn, meet with a mishap.
fn doom_nn(sandbox: &mut Sandbox, mishap: Mishap) {
    let entry = &sandbox.json("dump p.kpack gemm --dtype f32 --layout NN --shape 8,8,8")["entry"];
    let mishaps = vec![(entry.as_str().unwrap().into(), mishap)];
    sandbox.attach("t4", Settings { mishaps, ..Settings::default() });
}

#[test]
fn a_killed_run_has_told_and_written_what_it_had() {
    let mut sandbox = sandbox();
    doom_nn(&mut sandbox, Mishap::Hang);
    let mut command = sandbox.command("bench p.kpack --shape 8,8,8 --against none -o b.csv -o b.json");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let told = lines.any(|line| line.unwrap().contains("gemm/f32/NT m=8 n=8 k=8 batch=1: kernelpack"));
    let are_written = || ["b.csv", "b.json"].iter().all(|name| sandbox.path(name).exists());
    (0..6000).take_while(|_| !are_written()).for_each(|_| thread::sleep(Duration::from_millis(10)));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(told && sandbox.read_text("b.csv").contains("gemm/f32/NT"));
    assert!(sandbox.read_text("b.json").contains("gemm/f32/NN m=8 n=8 k=8 batch=1: the run stopped here"));
}

#[test]
fn a_fault_costs_only_its_own_problem() {
    let mut sandbox = sandbox();
    doom_nn(&mut sandbox, Mishap::Fault);
    let shapes = "--shape 8,8,8 --shape 7,7,7 --shape 6,6,6 --shape 5,5,5";
    let ran = sandbox.run(&format!("bench p.kpack {shapes} --against none --rounds 1 --json"));
    let benchmark: Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert_right(&benchmark, 12, &["kernelpack"]);
    let faults = benchmark["faults"].as_array().unwrap();
    assert!(faults.iter().all(|fault| fault.as_str().unwrap().starts_with("gemm/f32/NN")), "{benchmark}");
    assert_eq!((ran.status, faults.len(), &benchmark["left_out"]), (1, 3, &4.into()));

    // A launch that is refused leaves the GPU working.
    let failures = vec![Failure::new("cuLaunchKernel", 701), Failure::new("cuLaunchKernel", 701)];
    sandbox.attach("t4", Settings { failures, ..Settings::default() });
    sandbox.fails("bench p.kpack --shape 8,8,8 --against none --rounds 1 -o b.csv", 1, "FAILED gemm/f32/NT");
    assert_eq!(sandbox.read_text("b.csv").lines().count(), 4);
}

#[test]
fn beside_cudnn_a_preparation_is_timed() {
    let sandbox = sandbox();
    let conv = "conv --dtype f32 --layout nhwc --shape 1,4,6,6 --weight 4,4,3,3 --algorithm winograd";
    let params = sandbox.text(&format!("dump p.kpack {conv} --format params"));
    let ours_ms = |against: &str| {
        let benchmark =
            bench(&sandbox, &format!("--signature conv/nhwc --params '{params}' --against {against}"));
        let ours = &benchmark["problems"][0]["timings"][0];
        assert!(ours["mismatch"].is_null(), "{benchmark}");
        ours["median_ms"].as_f64().unwrap()
    };
    // The stand-in's clock counts instructions.
    assert!(ours_ms("vendor") > 1.05 * ours_ms("none"));
}

#[test]
fn a_recording_is_timed_in_its_own_types_and_layouts() {
    let sandbox = sandbox();
    sandbox.write("calls.csv", "dtype,layout,m,n,k,batch,count\nf32,TN,4,5,6,1,9\nbf16,NT,1,2,3,1,9\n");
    assert_eq!(
        each(&bench(&sandbox, "--suite calls.csv --against none")["problems"], "signature"),
        ["gemm/f32/TN"]
    );
    sandbox.fails("bench p.kpack --suite smollm2", 2, "none of the shapes");

    sandbox
        .write("s.toml", "gpus = 'a100'\n[[gemm]]\nshapes = 'smollm2'\nmax_kernels = 1\nmisaligned = false");
    let swept = sandbox.json("sweep s.toml --timing model --log s.log");
    assert_eq!(each(&swept["tables"], "signature"), ["gemm/bf16/NN", "gemm/bf16/NT"]);
}

#[test]
fn without_a_gpu_nothing_is_timed_or_written() {
    let sandbox = Sandbox::with_pack();
    sandbox.fails("bench p.kpack --suite isaac -o b.csv", 1, "there is no GPU");
    assert!(!sandbox.path("b.csv").exists());
    sandbox.fails("bench p.kpack --suite isac", 2, "did you mean `isaac`?");
    sandbox.fails("bench p.kpack --suite resnet", 2, "none of the shapes");
    sandbox.fails("bench p.kpack --signature bf16", 2, "there are gemm/f16/NT");
}
