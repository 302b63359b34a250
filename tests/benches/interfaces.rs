//! What a call from another language costs beside the same one from Rust, on a driver that does nothing. It fails
//! above a limit.

mod ratios;

use std::{
    env,
    error::Error,
    ffi::{CStr, c_void},
    hint::black_box,
    mem,
    process::ExitCode,
    ptr,
    sync::Arc,
};

use criterion::Criterion;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use half::f16;
use kernelpack::{
    Buffer, DType, Gemm, Layout, Plan,
    cudarc_0_19::{Kernels, Operands, RawOperands, context},
};
use kernelpack_capi::*;
use libloading::Library;
use xshell::{Shell, cmd};

use self::ratios::{fastest_in_turn, holds};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A linear layer in f16, on a few tokens.
const M: usize = 16;
const N: usize = 4096;
const K: usize = 4096;
const WORKSPACE_BYTES: usize = Gemm::DEFAULT_WORKSPACE_BYTES;
/// Enough for the clock not to count.
const CALLS: usize = 100;
const C_LIMIT: f64 = 1.2;
const CUBLAS_LIMIT: f64 = 2.0;

/// The stream and the memory that every interface is called with, and the calls from Rust.
struct Layer {
    kernels: Kernels,
    gemm: Gemm,
    plan: Plan,
    stream: Arc<CudaStream>,
    matrices: [CudaSlice<f16>; 3],
    workspace: CudaSlice<u8>,
    /// Those of A, B, C and the workspace.
    addresses: [u64; 4],
}

impl Layer {
    fn new() -> Result<Self> {
        let context = context(0)?;
        // Calls from other languages track no events, so neither may their baseline.
        // SAFETY: there is only one stream.
        unsafe { context.disable_event_tracking() };
        let (stream, kernels) = (context.new_stream()?, Kernels::bind(&kernelpack_ampere::PACK, &context)?);
        let gemm = Gemm::new(DType::F16, M, N, K).layout(Layout::NT);
        let matrices = [stream.alloc_zeros(M * K)?, stream.alloc_zeros(N * K)?, stream.alloc_zeros(M * N)?];
        let workspace = stream.alloc_zeros(WORKSPACE_BYTES)?;
        let [a, b, c] = matrices.each_ref().map(|matrix| matrix.device_ptr(&stream).0);
        let addresses = [a, b, c, workspace.device_ptr(&stream).0];
        Ok(Self { plan: kernels.plan(&gemm)?, kernels, gemm, stream, matrices, workspace, addresses })
    }

    fn run(&mut self) -> bool {
        let [a, b, c] = &mut self.matrices;
        self.kernels
            .run(&self.stream, &self.gemm, Operands::new(a, b, c).workspace(&mut self.workspace))
            .is_ok()
    }

    fn launch_raw(&self) -> bool {
        let ([a, b, c, workspace], halves) = (self.addresses, |at, count| Buffer::new(at, DType::F16, count));
        let operands = RawOperands::new(halves(a, M * K), halves(b, N * K), halves(c, M * N))
            .workspace(Buffer::workspace(workspace, WORKSPACE_BYTES));
        // SAFETY: the stream and the buffers are the layer's own.
        unsafe { self.kernels.launch_raw(self.stream.cu_stream(), &self.plan, operands) }.is_ok()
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

/// Whether a call costs at most `limit` times its baseline. Each says whether it succeeded.
fn compare(
    criterion: &mut Criterion,
    name: &str,
    limit: f64,
    mut call: impl FnMut() -> bool,
    mut baseline: impl FnMut() -> bool,
) -> bool {
    let repeat = |call: &mut dyn FnMut() -> bool| {
        assert!((0..CALLS).all(|_| black_box(&mut *call)()), "a call failed")
    };
    let [time, baseline] =
        fastest_in_turn(criterion, name, [&mut || repeat(&mut call), &mut || repeat(&mut baseline)]);
    holds(name, time, baseline, limit)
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

fn from_c(criterion: &mut Criterion, layer: &mut Layer) -> Result<bool> {
    let argument = |name: &CStr, address: u64, elements, dtype, role| kp_argument {
        name: name.as_ptr(),
        data: ptr::without_provenance(address as usize),
        elements,
        dtype,
        role,
    };
    let [a, b, c, workspace] = layer.addresses;
    let arguments = [
        argument(c"a", a, M * K, KP_F16, KP_BUFFER),
        argument(c"b", b, N * K, KP_F16, KP_BUFFER),
        argument(c"c", c, M * N, KP_F16, KP_BUFFER),
        argument(c"", workspace, WORKSPACE_BYTES, KP_U8, KP_WORKSPACE),
    ];
    let (library, file) = (load_built("libkernelpack_capi.so")?, kernelpack_ampere::PACK.open()?);
    let (mut pack, mut kernels, mut plan) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    let (bytes, stream) = (file.as_bytes(), layer.stream.cu_stream().cast());
    let head = kp_problem { size: size_of::<kp_gemm>() as u32, kind: KP_KIND_GEMM };
    // SAFETY: zeros are a problem's defaults, and all that the calls are given outlives them.
    unsafe {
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
        let run = || run(kernels, problem, arguments, count, stream) == KP_OK;
        let launch = || launch(kernels, plan, arguments, count, stream) == KP_OK;
        Ok(compare(criterion, "kp_run beside Kernels::run", C_LIMIT, run, || layer.run())
            & compare(criterion, "kp_launch beside Kernels::launch_raw", C_LIMIT, launch, || {
                layer.launch_raw()
            }))
    }
}

fn as_cublas(criterion: &mut Criterion, layer: &mut Layer) -> Result<bool> {
    type Handle = *mut c_void;
    #[rustfmt::skip]
    type GemmEx = extern "C" fn(
        Handle, i32, i32, i32, i32, i32, &f32, u64, i32, i32, u64, i32, i32, &f32, u64, i32, i32, i32, i32,
    ) -> i32;
    // The numbers of `cublas_api.h`.
    let (plain, transposed, half, compute_32f, any_algorithm) = (0, 1, 2, 68, -1);
    let (library, mut handle) = (load_built("libkernelpack_cublas.so")?, ptr::null_mut());
    let ([x, weights, y, workspace], [m, n, k]) = (layer.addresses, [M, N, K].map(|size| size as i32));
    // SAFETY: these are the prototypes, and the layer outlives the calls.
    let gemm = unsafe {
        let create = library.get::<extern "C" fn(&mut Handle) -> i32>("cublasCreate_v2")?;
        let set_workspace =
            library.get::<extern "C" fn(Handle, u64, usize) -> i32>("cublasSetWorkspace_v2")?;
        assert_eq!([create(&mut handle), set_workspace(handle, workspace, WORKSPACE_BYTES)], [0; 2]);
        library.get::<GemmEx>("cublasGemmEx")?
    };
    #[rustfmt::skip]
    let call = || gemm(
        handle, transposed, plain, n, m, k, &1.0, weights, half, k, x, half, k, &0.0, y, half, n, compute_32f, any_algorithm,
    ) == 0;
    Ok(compare(criterion, "cublasGemmEx beside Kernels::run", CUBLAS_LIMIT, call, || layer.run()))
}

fn main() -> Result<ExitCode> {
    let _driver = load_idle_driver()?;
    let (mut criterion, mut layer) = (Criterion::default().configure_from_args(), Layer::new()?);
    let all_hold = from_c(&mut criterion, &mut layer)? & as_cublas(&mut criterion, &mut layer)?;
    Ok(if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
