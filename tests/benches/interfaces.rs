//! What a call from another language costs beside the same one from Rust, on a driver that does nothing. It fails
//! above a limit.

mod ratios;

use std::{
    env, error::Error, ffi::CStr, hint::black_box, mem, process::ExitCode, ptr, sync::Arc, time::Duration,
};

use criterion::Criterion;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use half::f16;
use kernelpack::{
    Buffer, DType, Gemm, Layout,
    cudarc_0_19::{Kernels, Operands, RawOperands, context},
};
use kernelpack_capi::*;
use libloading::Library;
use xshell::{Shell, cmd};

use self::ratios::{fastest, holds};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A linear layer in f16, on a few tokens.
const M: usize = 16;
const N: usize = 4096;
const K: usize = 4096;
/// Enough for the clock not to count.
const CALLS: usize = 100;
const C_LIMIT: f64 = 1.2;

/// The stream and the memory that every interface is called with.
struct Layer {
    stream: Arc<CudaStream>,
    a: CudaSlice<f16>,
    b: CudaSlice<f16>,
    c: CudaSlice<f16>,
    workspace: CudaSlice<u8>,
}

/// The times of the methods of `Kernels` with these names.
struct Baseline {
    run: Option<Duration>,
    launch_raw: Option<Duration>,
}

impl Layer {
    fn new() -> Result<Self> {
        let context = context(0)?;
        // Calls from other languages track no events, so neither may their baseline.
        // SAFETY: there is only one stream.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let (a, b, c) = (stream.alloc_zeros(M * K)?, stream.alloc_zeros(N * K)?, stream.alloc_zeros(M * N)?);
        Ok(Self { a, b, c, workspace: stream.alloc_zeros(Gemm::DEFAULT_WORKSPACE_BYTES)?, stream })
    }

    fn address<T>(&self, buffer: &CudaSlice<T>) -> usize {
        buffer.device_ptr(&self.stream).0 as usize
    }
}

/// Once it is open, whoever asks for the driver gets it.
fn load_idle_driver() -> Result<Library> {
    let (shell, source) = (Shell::new()?, concat!(env!("CARGO_MANIFEST_DIR"), "/benches/idle_driver.c"));
    let folder = shell.create_temp_dir()?;
    let library = folder.path().join("libcuda.so");
    cmd!(shell, "cc -O2 -shared -fPIC -Wl,-soname,libcuda.so -o {library} {source}").quiet().run()?;
    // SAFETY: it runs no code when it is loaded.
    Ok(unsafe { Library::new(library) }?)
}

/// One of the workspace's shared libraries, which Cargo puts beside this program.
fn load_built(name: &str) -> Result<Library> {
    // SAFETY: they run no code when they are loaded.
    Ok(unsafe { Library::new(env::current_exe()?.with_file_name(name)) }?)
}

/// Times a call that says whether it succeeded.
fn calls(criterion: &mut Criterion, name: &str, mut call: impl FnMut() -> bool) -> Option<Duration> {
    fastest(criterion, &format!("{CALLS} calls of {name}"), || {
        assert!((0..CALLS).all(|_| call()), "{name} failed")
    })
}

fn from_rust(criterion: &mut Criterion, layer: &mut Layer) -> Result<Baseline> {
    let matrices = [&layer.a, &layer.b, &layer.c].map(|it| (layer.address(it) as u64, it.len()));
    let raw = || {
        let [a, b, c] =
            black_box(matrices).map(|(address, elements)| Buffer::new(address, DType::F16, elements));
        RawOperands::new(a, b, c)
    };
    let scratch = Buffer::workspace(layer.address(&layer.workspace) as u64, layer.workspace.len());
    let Layer { stream, a, b, c, workspace } = layer;
    let kernels = Kernels::bind(&kernelpack_ampere::PACK, stream.context())?;
    let gemm = Gemm::new(DType::F16, M, N, K).layout(Layout::NT);
    let plan = kernels.plan(&gemm)?;
    Ok(Baseline {
        run: calls(criterion, "Kernels::run", || {
            kernels.run(stream, black_box(&gemm), Operands::new(a, b, c).workspace(workspace)).is_ok()
        }),
        // SAFETY: the stream and the buffers are the layer's.
        launch_raw: calls(criterion, "Kernels::launch_raw", || unsafe {
            kernels.launch_raw(stream.cu_stream(), black_box(&plan), raw().workspace(scratch)).is_ok()
        }),
    })
}

/// # Safety
///
/// The library's function of that name has the type of `_prototype`, and is called only while it is open.
unsafe fn like<F: Copy>(library: &Library, name: &str, _prototype: F) -> Result<F> {
    // SAFETY: the caller's promise is passed on.
    Ok(*unsafe { library.get::<F>(name) }?)
}

/// A shared library's function, with the type of the one that is linked in. A C program calls that copy.
macro_rules! shared {
    ($library:ident, $name:ident($($parameter:tt),*)) => {{
        let prototype: unsafe extern "C" fn($($parameter),*) -> _ = $name;
        like(&$library, stringify!($name), prototype)?
    }};
}

fn from_c(criterion: &mut Criterion, layer: &Layer, rust: &Baseline) -> Result<bool> {
    let argument = |name: &CStr, address: usize, elements, dtype, role| kp_argument {
        name: name.as_ptr(),
        data: ptr::without_provenance(address),
        elements,
        dtype,
        role,
    };
    let arguments = [
        argument(c"a", layer.address(&layer.a), M * K, KP_F16, KP_BUFFER),
        argument(c"b", layer.address(&layer.b), N * K, KP_F16, KP_BUFFER),
        argument(c"c", layer.address(&layer.c), M * N, KP_F16, KP_BUFFER),
        argument(c"", layer.address(&layer.workspace), layer.workspace.len(), KP_U8, KP_WORKSPACE),
    ];
    let (library, file) = (load_built("libkernelpack_capi.so")?, kernelpack_ampere::PACK.open()?);
    let (mut pack, mut kernels, mut plan) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    let (bytes, stream) = (file.as_bytes(), layer.stream.cu_stream().cast());
    let head = kp_problem { size: size_of::<kp_gemm>() as u32, kind: KP_KIND_GEMM };
    // SAFETY: zeros are a problem's defaults, and all that the calls are given outlives them.
    let (run, launch) = unsafe {
        let gemm = kp_gemm { head, dtype: KP_F16, layout: KP_NT, m: M, n: N, k: K, ..mem::zeroed() };
        let (problem, count, arguments) = ((&raw const gemm).cast(), arguments.len(), arguments.as_ptr());
        let statuses = [
            shared!(library, kp_pack_from_memory(_, _, _))(bytes.as_ptr().cast(), bytes.len(), &mut pack),
            shared!(library, kp_bind(_, _, _, _))(&pack, 1, ptr::null(), &mut kernels),
            shared!(library, kp_plan_create(_, _, _, _, _))(kernels, problem, ptr::null(), 0, &mut plan),
        ];
        assert_eq!(statuses, [KP_OK; 3]);
        let (run, launch) =
            (shared!(library, kp_run(_, _, _, _, _)), shared!(library, kp_launch(_, _, _, _, _)));
        (
            calls(criterion, "kp_run", || run(kernels, problem, arguments, count, stream) == KP_OK),
            calls(criterion, "kp_launch", || launch(kernels, plan, arguments, count, stream) == KP_OK),
        )
    };
    Ok(holds("kp_run", run, rust.run, C_LIMIT) & holds("kp_launch", launch, rust.launch_raw, C_LIMIT))
}

fn main() -> Result<ExitCode> {
    let _driver = load_idle_driver()?;
    let (mut criterion, mut layer) = (Criterion::default().configure_from_args(), Layer::new()?);
    let rust = from_rust(&mut criterion, &mut layer)?;
    let all_hold = from_c(&mut criterion, &layer, &rust)?;
    Ok(if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
