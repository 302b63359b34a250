//! The launcher's driver, through cudarc.

use std::{
    ffi::{CStr, CString, c_void},
    ptr,
    sync::Arc,
};

use cudarc::driver::{
    CudaContext, result,
    sys::{self, CUdevice_attribute as Device, CUfunction_attribute as Attribute, CUjit_option as Jit},
};

use super::driver_library;
use crate::{
    error::{DriverError, Error, Result},
    format::MAX_ARGUMENTS,
    gpu::{Capability, Gpu},
    launcher::driver::{Driver, EncodedTensorMap, Geometry, Image, MAX_RANK, Tiling},
};

const INVALID_VALUE: u32 = 1;
const NOT_FOUND: u32 = 500;
/// `CU_TENSOR_MAP_L2_PROMOTION_L2_128B`: a miss fetches a whole line, as wide as a swizzled row.
const L2_PROMOTION: u32 = 2;

/// `cuTensorMapEncodeTiled`, which neither old drivers nor cudarc's CUDA 11 bindings have.
type EncodeTiled = unsafe extern "C" fn(
    map: *mut EncodedTensorMap,
    data_type: u32,
    rank: u32,
    address: u64,
    sizes: *const u64,
    stride_bytes: *const u64,
    box_sizes: *const u32,
    element_strides: *const u32,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    fill: u32,
) -> u32;

/// `cuLaunchKernel` and `cuMemsetD8Async`. cudarc would look them up, and allocate, during the first launch.
type LaunchKernel = unsafe extern "C" fn(
    function: sys::CUfunction,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: sys::CUstream,
    arguments: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> sys::CUresult;
type Memset =
    unsafe extern "C" fn(address: u64, value: u8, bytes: usize, stream: sys::CUstream) -> sys::CUresult;

/// Puts an error into words at once, while the driver that knows them is surely there.
pub(super) fn failed(call: &'static str) -> impl FnOnce(result::DriverError) -> DriverError {
    move |error| {
        let code = error.0 as u32;
        let words = error.error_string().map_or("unknown error".into(), |words| words.to_string_lossy());
        DriverError::new(call, code, format_args!("{words} ({code})"))
    }
}

impl From<result::DriverError> for Error {
    fn from(error: result::DriverError) -> Self {
        // Without a driver to ask for its words, cudarc would panic.
        driver_library().map_or_else(|missing| missing, |_| failed("a call of the driver")(error).into())
    }
}

/// The properties of a GPU, which take no context on it.
pub fn properties(device: sys::CUdevice) -> Result<Gpu> {
    let get = |which| {
        // SAFETY: a device is only a number, which the driver checks.
        unsafe { result::device::get_attribute(device, which) }.map_err(failed("cuDeviceGetAttribute"))
    };
    let major = get(Device::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = get(Device::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let multiprocessors = get(Device::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    // GPUs before Volta have nothing to opt in to.
    let shared_bytes = get(Device::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
        .max(get(Device::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?);
    Ok(Gpu::new(Capability::new(major as u8, minor as u8), multiprocessors as u32, shared_bytes as u32))
}

/// The CUDA driver in one context.
pub struct Cuda {
    context: Arc<CudaContext>,
    gpu: Gpu,
    encode_tiled: Option<EncodeTiled>,
    launch_kernel: LaunchKernel,
    memset: Memset,
}

impl Cuda {
    /// Loads nothing yet.
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let (library, gpu) = (driver_library()?, properties(context.cu_device())?);
        let missing = |error: libloading::Error| Error::NoDriver { cause: error.to_string() };
        // SAFETY: each type is the documented prototype, and the library is never unloaded.
        unsafe {
            Ok(Self {
                context: context.clone(),
                gpu,
                encode_tiled: library.get("cuTensorMapEncodeTiled").ok().map(|f| *f),
                launch_kernel: *library.get("cuLaunchKernel").map_err(missing)?,
                memset: *library.get("cuMemsetD8Async").map_err(missing)?,
            })
        }
    }

    /// The context.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// Makes the context this thread's, as a launch needs it to be.
    pub fn make_current(&self) -> Result<(), DriverError> {
        // cudarc reports here what it could not when it happened, such as a wait for an old event in a capture.
        self.context.bind_to_thread().map_err(failed("cuCtxSetCurrent, or an earlier call of cudarc's,"))
    }
}

/// A kernel that owns its module, which keeps the context alive.
pub struct Function {
    handle: sys::CUfunction,
    module: Module,
}

struct Module {
    handle: sys::CUmodule,
    context: Arc<CudaContext>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as above, and a function is not changed once it is loaded.
unsafe impl Sync for Function {}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.record_err(self.context.bind_to_thread());
        // SAFETY: the module is loaded, and its one function goes with it.
        self.context.record_err(unsafe { result::module::unload(self.handle) });
    }
}

impl Driver for Cuda {
    type Function = Function;
    type Stream = sys::CUstream;

    unsafe fn load(&self, image: Image<'_>, entry: &str) -> Result<Function, DriverError> {
        let name =
            CString::new(entry).map_err(|error| DriverError::new("naming a kernel", INVALID_VALUE, error))?;
        // A copy ends PTX with a NUL, and aligns a cubin as an allocation is.
        let (Image::Cubin(bytes) | Image::Ptx(bytes)) = image;
        let bytes = [bytes, &[0]].concat();
        self.make_current()?;
        // SAFETY: the caller trusts the image.
        let handle = unsafe { load_module(&bytes)? };
        let module = Module { handle, context: self.context.clone() };
        // SAFETY: the module is loaded.
        let handle = unsafe { result::module::get_function(module.handle, name) }
            .map_err(failed("cuModuleGetFunction"))?;
        if self.gpu.capability.major >= 7 {
            // SAFETY: the function is loaded, and nothing launches it yet.
            unsafe { allow_shared(handle, self.gpu.shared_bytes) }.map_err(failed("cuFuncSetAttribute"))?;
        }
        Ok(Function { handle, module })
    }

    fn encode_tensor_map(&self, tiling: &Tiling<'_>) -> Result<EncodedTensorMap, DriverError> {
        const CALL: &str = "cuTensorMapEncodeTiled";
        let encode = self
            .encode_tiled
            .ok_or_else(|| DriverError::new(CALL, NOT_FOUND, "it needs a CUDA 12 driver"))?;
        let mut map = EncodedTensorMap([0; 128]);
        // SAFETY: the map is aligned, and each array holds at least `rank` entries.
        let code = unsafe {
            encode(
                &mut map,
                tiling.data_type,
                tiling.box_sizes.len().min(MAX_RANK) as u32,
                tiling.address,
                tiling.sizes.as_ptr(),
                tiling.stride_bytes.as_ptr(),
                tiling.box_sizes.as_ptr(),
                [1; MAX_RANK].as_ptr(),
                0,
                tiling.swizzle,
                L2_PROMOTION,
                0,
            )
        };
        if code == 0 {
            Ok(map)
        } else {
            Err(DriverError::new(CALL, code, format_args!("{tiling:?} gave error {code}")))
        }
    }

    unsafe fn launch(
        &self,
        stream: &sys::CUstream,
        function: &Function,
        Geometry { grid, block, shared_bytes }: Geometry,
        arguments: &[&[u8]],
    ) -> Result<(), DriverError> {
        let mut pointers = [ptr::null_mut::<c_void>(); MAX_ARGUMENTS];
        for (pointer, argument) in pointers.iter_mut().zip(arguments) {
            *pointer = argument.as_ptr().cast_mut().cast();
        }
        let ([gx, gy, gz], [bx, by, bz], pointers) = (grid, block, pointers.as_mut_ptr());
        // SAFETY: the driver only reads the arguments, which the caller vouches for.
        unsafe {
            (self.launch_kernel)(
                function.handle,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                *stream,
                pointers,
                ptr::null_mut(),
            )
        }
        .result()
        .map_err(failed("cuLaunchKernel"))
    }

    unsafe fn zero(&self, stream: &sys::CUstream, address: u64, bytes: usize) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the range.
        unsafe { (self.memset)(address, 0, bytes, *stream) }.result().map_err(failed("cuMemsetD8Async"))
    }

    unsafe fn write_symbol(
        &self,
        stream: &sys::CUstream,
        function: &Function,
        name: &str,
        bytes: &[u8],
    ) -> Result<(), DriverError> {
        const CALL: &str = "cuModuleGetGlobal";
        let symbol = CString::new(name).map_err(|error| DriverError::new(CALL, INVALID_VALUE, error))?;
        let (module, mut address, mut size) = (function.module.handle, 0, 0);
        // SAFETY: the module is loaded, and the pointers are to live values.
        match unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut size, module, symbol.as_ptr()) } {
            sys::CUresult::CUDA_ERROR_NOT_FOUND => return Ok(()),
            code => code.result().map_err(failed(CALL))?,
        }
        if size < bytes.len() {
            return Err(DriverError::new(
                CALL,
                INVALID_VALUE,
                format_args!("`{name}` has only {size} bytes"),
            ));
        }
        // SAFETY: the symbol has room, and the driver has staged pageable bytes by the time that it returns.
        unsafe { result::memcpy_htod_async(address, bytes, *stream) }.map_err(failed("cuMemcpyHtoDAsync"))
    }
}

/// Loads a trusted image that ends with a NUL. An error has what the driver's compiler said.
unsafe fn load_module(image: &[u8]) -> Result<sys::CUmodule, DriverError> {
    let (mut module, mut log) = (ptr::null_mut(), [0_u8; 1024]);
    let mut options = [Jit::CU_JIT_ERROR_LOG_BUFFER, Jit::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
    // SAFETY: the caller vouches for the image, and the log has the room that its option says.
    let code = unsafe {
        sys::cuModuleLoadDataEx(
            &mut module,
            image.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        )
    };
    let Err(mut error) = code.result().map_err(failed("cuModuleLoadData")) else { return Ok(module) };
    if let Some(log) = CStr::from_bytes_until_nul(&log).ok().filter(|log| !log.is_empty()) {
        error.message = format!("{}: {}", error.message, log.to_string_lossy().trim_end());
    }
    Err(error)
}

/// Lets a loaded function use all of `shared_bytes` that it does not hold statically.
unsafe fn allow_shared(function: sys::CUfunction, shared_bytes: u32) -> Result<(), result::DriverError> {
    let mut held = 0;
    // SAFETY: the caller vouches for the function.
    unsafe {
        sys::cuFuncGetAttribute(&mut held, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            .result()?;
        let dynamic = shared_bytes.cast_signed().saturating_sub(held);
        sys::cuFuncSetAttribute(function, Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)
            .result()
    }
}
