//! The stand-in as cudarc sees it. Each test has a GPU of its own.

use std::ffi::CString;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult, CUresult::*, CUstreamCaptureMode::*};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DriverError, LaunchConfig, PushKernelArg,
    result,
};
use cudarc::nvrtc::Ptx;
use kernelpack_standin::{Failure, Gpu, Noise, Settings, add_gpu, environment};

/// Adds 1 to the element of each thread.
const INCREMENT: &str = ".version 8.4
.target sm_75
.address_size 64
.entry increment(.param .u64 data) {
    .reg .b32 %r<2>;
    .reg .b64 %rd;
    ld.param.u64 %rd, [data];
    mov.u32 %r0, %tid.x;
    mad.wide.u32 %rd, %r0, 4, %rd;
    ld.global.u32 %r1, [%rd];
    add.u32 %r1, %r1, 1;
    st.global.u32 [%rd], %r1;
}";

struct Bench {
    gpu: Gpu,
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    data: CudaSlice<u32>,
}

impl Bench {
    fn new(name: &str) -> Self {
        Self::on(add_gpu(name).unwrap())
    }

    fn on(gpu: Gpu) -> Self {
        let context = CudaContext::new(gpu.ordinal()).unwrap();
        // SAFETY: each test orders its own streams.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().unwrap();
        let kernel = context.load_module(INCREMENT.into()).unwrap().load_function("increment").unwrap();
        Self { data: stream.alloc_zeros(4).unwrap(), gpu, context, stream, kernel }
    }

    fn launch(&self, threads: u32, shared_mem_bytes: u32) -> Result<(), DriverError> {
        let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes };
        // SAFETY: the arguments match the kernel, and the emulator stops an access out of bounds.
        unsafe { self.stream.launch_builder(&self.kernel).arg(&self.data).launch(config) }.map(drop)
    }

    fn values(&self) -> Vec<u32> {
        self.stream.clone_dtoh(&self.data).unwrap()
    }

    fn time(&self, launches: usize) -> f32 {
        let event = || self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).unwrap();
        let start = event();
        (0..launches).for_each(|_| self.launch(4, 0).unwrap());
        start.elapsed_ms(&event()).unwrap()
    }

    fn load(&self, image: Ptx) -> CUresult {
        code(self.context.load_module(image))
    }
}

fn code<T>(result: Result<T, DriverError>) -> CUresult {
    result.err().map_or(CUDA_SUCCESS, |error| error.0)
}

/// The ELF header that ptxas 12.9 writes, with no tables.
fn cubin(abi_version: u8, flags: u32) -> Vec<u8> {
    let mut image = vec![0; 64];
    image[..9].copy_from_slice(&[0x7F, b'E', b'L', b'F', 2, 1, 1, 0x33, abi_version]);
    (image[18], image[40]) = (190, 64);
    image[48..52].copy_from_slice(&flags.to_le_bytes());
    image
}

#[test]
fn a_device_has_its_specification_and_says_that_it_is_emulated() {
    let Bench { context, .. } = Bench::new("rtx4090");
    assert!(context.name().unwrap().ends_with("(emulated)"));
    assert_eq!(context.compute_capability().unwrap(), (8, 9));
    assert_eq!(context.attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), Ok(128));
    assert!(add_gpu("a1000").unwrap_err().to_string().contains("expected one of"));
}

#[test]
fn a_kernel_runs_and_the_work_is_counted() {
    let bench = Bench::new("t4");
    bench.launch(3, 0).unwrap();
    bench.stream.synchronize().unwrap();
    let seen = bench.gpu.activity();
    assert_eq!([seen.ptx_loads, seen.cubin_loads, seen.allocations, seen.launches], [1, 0, 1, 1]);
    bench.stream.synchronize().unwrap();
    assert_eq!(bench.gpu.activity().synchronisations, seen.synchronisations + 1);
    assert_eq!(bench.values(), [1, 1, 1, 0]);
}

#[test]
fn a_fault_poisons_its_context_until_that_is_released() {
    let (bench, other) = (Bench::new("a100"), Bench::new("a100"));
    bench.launch(5, 0).unwrap();
    assert_eq!(code(bench.stream.synchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_eq!(code(bench.stream.alloc_zeros::<u8>(1)), CUDA_ERROR_ILLEGAL_ADDRESS);
    let explanation = bench.gpu.last_error().unwrap();
    assert!(
        explanation.contains("`increment`, PTX line 10") && explanation.contains("thread [4, 0, 0]"),
        "{explanation}"
    );
    assert_eq!(other.values(), [0; 4]);
    let gpu = bench.gpu;
    drop(bench);
    assert_eq!(Bench::on(gpu).values(), [0; 4]);
}

#[test]
fn a_pointer_or_a_function_of_another_context_is_refused() {
    let (mut first, mut second) = (Bench::new("a100"), Bench::new("h100"));
    std::mem::swap(&mut first.kernel, &mut second.kernel);
    assert_eq!(code(first.launch(4, 0)), CUDA_ERROR_INVALID_HANDLE);
    std::mem::swap(&mut first.kernel, &mut second.kernel);
    std::mem::swap(&mut first.data, &mut second.data);
    first.launch(4, 0).unwrap();
    assert_eq!(code(first.stream.synchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
}

#[test]
fn launches_outside_the_limits_are_refused_without_poison() {
    use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MAX_SHARED;
    let bench = Bench::new("l4");
    assert_eq!([0, 1025].map(|threads| code(bench.launch(threads, 0))), [CUDA_ERROR_INVALID_VALUE; 2]);
    assert_eq!(code(bench.launch(4, 49_153)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code(bench.kernel.set_attribute(MAX_SHARED, 101_377)), CUDA_ERROR_INVALID_VALUE);
    bench.kernel.set_attribute(MAX_SHARED, 101_376).unwrap();
    bench.launch(4, 101_376).unwrap();
    assert_eq!(bench.values(), [1; 4]);
    assert_eq!(code(bench.stream.alloc_zeros::<u8>(25 << 30)), CUDA_ERROR_OUT_OF_MEMORY);
}

#[test]
fn a_graph_runs_when_it_is_replayed_and_not_before() {
    let mut bench = Bench::new("a100");
    bench.stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    bench.stream.memset_zeros(&mut bench.data.slice_mut(..1)).unwrap();
    bench.launch(2, 0).unwrap();
    let branch = bench.stream.fork().unwrap();
    branch.memset_zeros(&mut bench.data.slice_mut(3..)).unwrap();
    bench.stream.join(&branch).unwrap();
    let graph = bench.stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
    assert_eq!(bench.values(), [0; 4]);
    bench.launch(4, 0).unwrap();
    (0..3).for_each(|_| graph.launch().unwrap());
    assert_eq!(bench.values(), [1, 4, 1, 0]);
}

#[test]
fn what_a_capture_forbids_is_an_error_and_invalidates_it() {
    let bench = Bench::new("a100");
    let earlier = bench.stream.record_event(None).unwrap();
    // SAFETY: the memory would only be leaked.
    let allocate = || code(unsafe { result::malloc_sync(4) });
    let attempts: [(&dyn Fn() -> CUresult, CUresult); 5] = [
        (&|| bench.load(INCREMENT.into()), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| code(bench.stream.synchronize()), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| code(bench.context.synchronize()), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&allocate, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| code(bench.stream.wait(&earlier)), CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
    ];
    for (attempt, expected) in attempts {
        bench.stream.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        assert_eq!(attempt(), expected);
        assert_eq!(code(bench.launch(4, 0)), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        assert_eq!(
            code(bench.stream.end_capture(sys::CUgraphInstantiate_flags(0))),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        );
    }
    assert_eq!(bench.values(), [0; 4]);
}

#[test]
fn a_thread_in_relaxed_mode_may_load_during_a_capture_but_not_wait() {
    let (bench, mut mode) = (Bench::new("a100"), CU_STREAM_CAPTURE_MODE_RELAXED);
    bench.stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    // SAFETY: it only swaps the mode.
    assert_eq!(unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }, CUDA_SUCCESS);
    assert_eq!((mode, bench.load(INCREMENT.into())), (CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_SUCCESS));
    assert_eq!(code(bench.context.synchronize()), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

#[test]
fn a_function_is_found_by_its_name_and_a_version() {
    let _bench = Bench::new("a100");
    let find = |name: &std::ffi::CStr, version| {
        let (mut function, mut status) =
            (std::ptr::null_mut(), sys::CUdriverProcAddressQueryResult::CU_GET_PROC_ADDRESS_SUCCESS);
        // SAFETY: it only writes its results.
        let code = unsafe { sys::cuGetProcAddress_v2(name.as_ptr(), &mut function, version, 0, &mut status) };
        assert_eq!(code, CUDA_SUCCESS);
        assert_eq!(function.is_null(), status as u32 != 0);
        function.cast_const()
    };
    // SAFETY: the library is open already, and any symbol is an address.
    let exported = |name: &str| unsafe { *sys::culib().get::<*const std::ffi::c_void>(name).unwrap() };
    assert_eq!(find(c"cuMemAlloc", 3020), exported("cuMemAlloc_v2"));
    assert_eq!(find(c"cuInit", 12000), exported("cuInit"));
    assert_eq!(
        [find(c"cuCtxCreate", 11000), find(c"cuCtxCreate", 13000)],
        ["cuCtxCreate_v2", "cuCtxCreate_v4"].map(exported)
    );
    assert!(find(c"cuTexObjectCreate", 12000).is_null() && find(c"malloc", 12000).is_null());
}

#[test]
fn a_capture_has_to_join_its_branches() {
    let mut bench = Bench::new("a100");
    bench.stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    let branch = bench.stream.fork().unwrap();
    branch.memset_zeros(&mut bench.data).unwrap();
    assert_eq!(
        code(bench.stream.end_capture(sys::CUgraphInstantiate_flags(0))),
        CUDA_ERROR_STREAM_CAPTURE_UNJOINED
    );
}

#[test]
fn a_cubin_loads_only_if_it_is_registered_and_fits_the_architecture() {
    let rows = [
        ("a10", cubin(7, 0x4B_0550), CUDA_SUCCESS),
        ("a100", cubin(7, 0x4B_0556), CUDA_ERROR_NO_BINARY_FOR_GPU),
        ("h100", cubin(7, 0x4B_0550), CUDA_ERROR_NO_BINARY_FOR_GPU),
        ("h200", cubin(7, 0x4B_0D5A), CUDA_SUCCESS),
        ("b200", cubin(8, 0x600_6402), CUDA_SUCCESS),
        ("rtx5090", cubin(8, 0x600_6402), CUDA_ERROR_NO_BINARY_FOR_GPU),
    ];
    for (name, image, expected) in rows {
        let bench = Bench::new(name);
        assert_eq!(bench.load(Ptx::from_binary(image.clone())), CUDA_ERROR_NO_BINARY_FOR_GPU);
        bench.gpu.register_cubin(&image, INCREMENT).unwrap();
        assert_eq!(bench.load(Ptx::from_binary(image)), expected, "{name}");
        assert_eq!(bench.gpu.activity().cubin_loads, u64::from(expected == CUDA_SUCCESS));
    }
}

#[test]
fn an_old_driver_refuses_newer_images() {
    let (bench, image) = (Bench::new("a100"), cubin(7, 0x4B_0550));
    bench.gpu.register_cubin(&image, INCREMENT).unwrap();
    let loads = |driver_version| {
        bench.gpu.configure(&Settings { driver_version, ..Settings::default() });
        [INCREMENT.into(), Ptx::from_binary(image.clone())].map(|image| bench.load(image))
    };
    assert_eq!(loads(12_040), [CUDA_SUCCESS, CUDA_SUCCESS]);
    assert_eq!(loads(12_030), [CUDA_ERROR_UNSUPPORTED_PTX_VERSION, CUDA_SUCCESS]);
    assert_eq!(loads(11_080), [CUDA_ERROR_UNSUPPORTED_PTX_VERSION, CUDA_ERROR_INVALID_IMAGE]);
    assert_eq!(bench.load(INCREMENT.replace("add.u32", "add.u31").into()), CUDA_ERROR_INVALID_PTX);
}

#[test]
fn a_chosen_call_fails_once_and_does_nothing() {
    let bench = Bench::new("a100");
    let failure = Failure::new("cuLaunchKernel", 701).after(1);
    bench.gpu.configure(&Settings { failures: vec![failure], ..Settings::default() });
    assert_eq!(
        [(); 3].map(|()| code(bench.launch(4, 0))),
        [CUDA_SUCCESS, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, CUDA_SUCCESS]
    );
    assert_eq!(bench.values(), [2; 4]);
    bench.gpu.fail("cuMemcpyDtoHAsync", 999);
    assert_eq!(code(bench.stream.clone_dtoh(&bench.data)), CUDA_ERROR_UNKNOWN);
}

#[test]
fn the_clock_follows_the_work_and_noise_repeats_with_its_seed() {
    let bench = Bench::new("a100");
    let quiet = bench.time(1);
    assert!(quiet > 0.0 && (bench.time(10) / quiet - 10.0).abs() < 1e-3);
    let noisy = || {
        let noise = Noise { jitter: 0.1, outliers: 0.1, ..Noise::default() };
        bench.gpu.configure(&Settings { noise, ..Settings::default() });
        (0..100).map(|_| (1000.0 * bench.time(1) / quiet).round() as u32).collect::<Vec<_>>()
    };
    let slowdowns = noisy();
    assert!(slowdowns.iter().all(|thousandths| matches!(thousandths, 1000..=1100 | 5000..=5500)));
    assert!((2..25).contains(&slowdowns.iter().filter(|&&thousandths| thousandths >= 5000).count()));
    assert_eq!(noisy(), slowdowns);
}

/// Launches a kernel with this body through `cuLaunchKernelEx`, with cudarc's own structs.
fn launch_in_clusters(bench: &Bench, body: &str, blocks: u32, cluster: u32, opts_in: bool) -> CUresult {
    use sys::CUlaunchAttributeID::*;
    let ptx =
        format!(".version 8.4\n.target sm_80\n.address_size 64\n.entry idle() {{ .reg .b32 %r; {body} }}");
    bench.context.bind_to_thread().unwrap();
    // SAFETY: the image is a C string, zeros are a value of both structs, and the kernel has no parameters.
    unsafe {
        let module = result::module::load_data(CString::new(ptx).unwrap().as_ptr().cast()).unwrap();
        let function = result::module::get_function(module, c"idle".into()).unwrap();
        if opts_in {
            let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            sys::cuFuncSetAttribute(function, attribute, 1).result().unwrap();
        }
        let mut attributes: [sys::CUlaunchAttribute; 2] = std::mem::zeroed();
        attributes[0].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attributes[0].value.programmaticStreamSerializationAllowed = 1;
        attributes[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        let size = &mut attributes[1].value.clusterDim;
        (size.x, size.y, size.z) = (1, cluster, 1);
        let config = sys::CUlaunchConfig {
            gridDimX: 3,
            gridDimY: blocks,
            gridDimZ: 1,
            blockDimX: 32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: bench.stream.cu_stream(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: 2,
        };
        sys::cuLaunchKernelEx(&config, function, std::ptr::null_mut(), std::ptr::null_mut())
    }
}

#[test]
fn a_launch_with_attributes_is_checked_and_reported() {
    let hopper = Bench::new("h100");
    let launch = |blocks, cluster, opts_in| launch_in_clusters(&hopper, "ret;", blocks, cluster, opts_in);
    let refused = [launch(6, 4, false), launch(6, 0, false), launch(16, 16, false), launch(32, 32, true)];
    assert_eq!(refused, [CUDA_ERROR_INVALID_CLUSTER_SIZE; 4]);
    assert_eq!([launch(16, 16, true), launch(8, 4, false)], [CUDA_SUCCESS; 2]);
    let activity = hopper.gpu.activity();
    assert_eq!([activity.launches, activity.cluster_launches, activity.dependent_launches], [2; 3]);
    assert_eq!(activity.last_attributes.cluster, Some([1, 4, 1]));

    assert_eq!(launch_in_clusters(&Bench::new("a100"), "ret;", 8, 4, false), CUDA_ERROR_NOT_SUPPORTED);
    let body = ".reg .pred %p; mov.u32 %r, %cluster_ctarank; setp.eq.u32 %p, %r, 3; @%p trap;";
    let traps = |cluster| {
        assert_eq!(launch_in_clusters(&hopper, body, 8, cluster, false), CUDA_SUCCESS);
        hopper.context.synchronize().is_err()
    };
    assert_eq!([traps(2), traps(4)], [false, true]);
}

#[test]
fn a_tensor_map_needs_hopper_and_the_documented_limits() {
    #[repr(align(128))]
    struct Map([u8; 128]);
    let encode = |name: &str, stride: u64| {
        let bench = Bench::new(name);
        let (mut map, (address, _)) = (Map([0; 128]), bench.data.device_ptr(&bench.stream));
        let (dims, box_dims, steps) = ([8, 8], [8, 8], [1, 1]);
        // SAFETY: the arrays suit rank 2, and the map has the size and the alignment of a `CUtensorMap`.
        unsafe {
            sys::cuTensorMapEncodeTiled(
                map.0.as_mut_ptr().cast(),
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
                2,
                address as _,
                dims.as_ptr(),
                &stride,
                box_dims.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        }
    };
    assert_eq!([encode("h100", 16), encode("h100", 24)], [CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE]);
    assert_eq!(encode("a100", 16), CUDA_ERROR_NOT_SUPPORTED);
}

#[test]
fn a_missing_function_is_not_found() {
    let bench = Bench::new("a100");
    bench.context.bind_to_thread().unwrap();
    let ptx = CString::new(INCREMENT).unwrap();
    // SAFETY: the image is a C string, and the module is still loaded.
    let found = unsafe {
        result::module::get_function(result::module::load_data(ptx.as_ptr().cast()).unwrap(), c"other".into())
    };
    assert_eq!(code(found), CUDA_ERROR_NOT_FOUND);
}

/// Runs itself again, as a program that knows nothing of the stand-in.
#[test]
fn a_child_process_gets_its_gpus_from_the_environment() {
    const IS_CHILD: &str = "KERNELPACK_TEST_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        assert_eq!(CudaContext::device_count(), Ok(2));
        let context = CudaContext::new(1).unwrap();
        assert_eq!(context.compute_capability(), Ok((9, 0)));
        assert_eq!(code(context.load_module(INCREMENT.into())), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
        return;
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "a_child_process_gets_its_gpus_from_the_environment"])
        .envs(environment("t4,h100", &Settings { driver_version: 12_000, ..Settings::default() }).unwrap())
        .env(IS_CHILD, "")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}
