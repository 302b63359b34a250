//! Launches, with and without attributes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use kernelpack_emulator::{Gpu as Limits, Launch};

use super::{array, in_current};
use crate::LaunchAttributes;
use crate::driver::{Answer, Code, Context, Function, Handle, Work};

/// Values of `CUlaunchAttributeID`.
const IGNORE: u32 = 0;
const CLUSTER_DIMENSION: u32 = 4;
const CLUSTER_SCHEDULING_POLICY_PREFERENCE: u32 = 5;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
const FIRST_DRIVER_FOR_ATTRIBUTES: u32 = 11_080;

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: *const Attribute,
    count: u32,
}

/// `CUlaunchAttribute`. A caller sets only as much of the value as its kind has.
#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: MaybeUninit<u32>,
    value: [MaybeUninit<u32>; 16],
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    params: *const *const u8,
    extra: *const c_void,
) -> Code {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = Config { grid, block, shared_bytes, stream, attributes: ptr::null(), count: 0 };
    // SAFETY: the contract is the same, without attributes.
    in_current("cuLaunchKernel", |context| unsafe { launch(context, &config, function, params, extra) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernelEx(
    config: Option<&Config>,
    function: Handle,
    params: *const *const u8,
    extra: *const c_void,
) -> Code {
    in_current("cuLaunchKernelEx", |context| {
        if context.gpu.state().settings.driver_version < FIRST_DRIVER_FOR_ATTRIBUTES {
            return Err(Code::NOT_SUPPORTED.because("launches with attributes need CUDA 11.8"));
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { launch(context, config.ok_or(Code::INVALID_VALUE)?, function, params, extra) }
    })
}

/// # Safety
/// As for `cuLaunchKernelEx`.
unsafe fn launch(
    context: &mut Context,
    config: &Config,
    function: Handle,
    params: *const *const u8,
    extra: *const c_void,
) -> Answer {
    let &Config { grid, block, shared_bytes, stream, .. } = config;
    let &mut Function { ref kernel, max_dynamic_shared_bytes: allowed, allows_large_clusters, .. } =
        context.function(function)?;
    let kernel = kernel.clone();
    if !extra.is_null() {
        return Err(
            Code::NOT_SUPPORTED.because("parameters in `extra` are not emulated; pass `kernelParams`")
        );
    } else if shared_bytes > allowed {
        let cause = format!(
            "{shared_bytes} bytes of dynamic shared memory, but cuFuncSetAttribute has allowed {allowed}"
        );
        return Err(Code::INVALID_VALUE.because(cause));
    }
    // SAFETY: the caller passes one pointer for each of the kernel's parameters, to a value of its size.
    let params = unsafe {
        let pointers = array(params, kernel.param_sizes().len())?.iter().zip(kernel.param_sizes());
        pointers.map(|(&pointer, size)| array(pointer, size)).collect::<Answer<Vec<_>>>()?
    };
    context.device.check_launch(&kernel, &Launch { grid, block, shared_bytes, params: &params })?;

    // SAFETY: the caller passes so many attributes, each with the value of its kind.
    let attributes = unsafe { read_attributes(array(config.attributes, config.count as usize)?)? };
    if attributes != LaunchAttributes::default() && context.gpu.spec.sm() < 90 {
        return Err(
            Code::NOT_SUPPORTED.because("clusters and dependent launches need compute capability 9.0")
        );
    }
    let cluster = context.device.check_cluster(&kernel, grid, attributes.cluster);
    let cluster = cluster.map_err(|error| Code::INVALID_CLUSTER_SIZE.because(error.to_string()))?;
    if cluster.iter().product::<u32>() > Limits::PORTABLE_CLUSTER_BLOCKS && !allows_large_clusters {
        let cause =
            format!("the cluster {cluster:?} is not portable, and cuFuncSetAttribute has not allowed that");
        return Err(Code::INVALID_CLUSTER_SIZE.because(cause));
    }
    let params = params.into_iter().map(Vec::from).collect();
    context.submit(stream, Work::Launch { kernel, grid, block, shared_bytes, params, attributes })
}

/// # Safety
/// Each has the value of its kind.
unsafe fn read_attributes(all: &[Attribute]) -> Answer<LaunchAttributes> {
    let mut attributes = LaunchAttributes::default();
    for Attribute { id, value, .. } in all {
        // SAFETY: promised by the caller, for the words that are asked for below.
        let word = |index: usize| unsafe { value[index].assume_init() };
        match *id {
            IGNORE | CLUSTER_SCHEDULING_POLICY_PREFERENCE => {}
            CLUSTER_DIMENSION => attributes.cluster = Some([0, 1, 2].map(word)),
            PROGRAMMATIC_STREAM_SERIALIZATION => attributes.is_dependent = word(0) != 0,
            other => {
                return Err(Code::NOT_SUPPORTED.because(format!("launch attribute {other} is not emulated")));
            }
        }
    }
    Ok(attributes)
}
