//! Modules and their functions.

use std::ffi::{CStr, c_char};
use std::ptr;

use kernelpack_emulator::Gpu as Limits;

use super::{Out, array, give, in_current, in_owner, write_text};
use crate::driver::{Answer, Code, Context, Function, Gpu, Handle, Object};

/// Values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const LOCAL_SIZE_BYTES: u32 = 3;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;
const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: u32 = 14;
/// Values of `CUjit_option`.
const JIT_ERROR_LOG_BUFFER: u32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;

/// # Safety
/// `pointer` is null or a C string.
pub(super) unsafe fn text<'a>(pointer: *const c_char) -> Answer<&'a str> {
    // SAFETY: promised by the caller.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.and_then(|text| text.to_str().ok()).ok_or(Code::INVALID_VALUE.into())
}

fn load(context: &mut Context, module: Out<Handle>, image: &[u8]) -> Answer {
    context.forbid_capture("the load of a module", false)?;
    give(module, || context.gpu.load(image).map(|loaded| context.insert(Object::Module(loaded))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const u8) -> Code {
    // SAFETY: the contract is the same, without options.
    unsafe { cuModuleLoadDataEx(module, image, 0, ptr::null(), ptr::null()) }
}

/// The error log gets the cause of a refusal. The other options steer a compiler, and none runs here.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const u8,
    count: u32,
    options: *const u32,
    values: *const *mut u8,
) -> Code {
    in_current("cuModuleLoadData", |context| {
        // SAFETY: an image is a C string, or an ELF file that is as long as its header says. That header has a
        // zero in its first 16 bytes.
        let image = unsafe {
            let start = CStr::from_ptr(array(image, 1)?.as_ptr().cast()).to_bytes();
            match start.starts_with(b"\x7fELF") {
                true => array(
                    image,
                    Gpu::cubin_bytes(array(image, Gpu::HEADER_BYTES)?).unwrap_or(Gpu::HEADER_BYTES),
                )?,
                false => start,
            }
        };
        // SAFETY: the caller passes so many options, and a value for each.
        let (options, values) = unsafe { (array(options, count as usize)?, array(values, count as usize)?) };
        let value = |option| {
            Some(values[options.iter().position(|&one| one == option)?]).filter(|value| !value.is_null())
        };
        load(context, module, image).inspect_err(|refusal| {
            if let (Some(cause), Some(log), Some(size)) =
                (&refusal.cause, value(JIT_ERROR_LOG_BUFFER), value(JIT_ERROR_LOG_BUFFER_SIZE_BYTES))
            {
                // SAFETY: the caller gives a log of this size.
                unsafe { write_text(cause, log, size.addr() as u32 as usize) };
            }
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(module: Out<Handle>, path: *const c_char) -> Code {
    in_current("cuModuleLoad", |context| {
        // SAFETY: the caller passes a C string.
        let path = unsafe { text(path) }?;
        let image =
            std::fs::read(path).map_err(|error| Code::FILE_NOT_FOUND.because(format!("{path}: {error}")))?;
        load(context, module, &image)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Code {
    in_owner("cuModuleUnload", module, |context| {
        context.forbid_capture("the unloading of a module", false)?;
        let loaded = context.module(module)?;
        context.device.unload(&loaded)?;
        context.objects.retain(|&handle, object| {
            handle != module && !matches!(object, Object::Function(f) if f.module == module)
        });
        context.gpu.state().activity.unloads += 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> Code {
    in_owner("cuModuleGetFunction", module, |context| {
        // SAFETY: the caller passes a C string.
        let kernel = context.module(module)?.kernel(unsafe { text(name) }?)?;
        let is_same = |object: &Object| matches!(object, Object::Function(f) if f.module == module && f.kernel.name() == kernel.name());
        let known =
            context.objects.range(module..).find(|(_, object)| is_same(object)).map(|(&handle, _)| handle);
        let max_dynamic_shared_bytes =
            Limits::DEFAULT_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes());
        let new = Object::Function(Function {
            module,
            kernel,
            max_dynamic_shared_bytes,
            allows_large_clusters: false,
        });
        give(function, || Ok(known.unwrap_or_else(|| context.insert(new))))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    bytes: Out<u64>,
    module: Handle,
    name: *const c_char,
) -> Code {
    in_owner("cuModuleGetGlobal", module, |context| {
        let module = context.module(module)?;
        // SAFETY: the caller passes a C string.
        let found = context.device.variable(&module, unsafe { text(name) }?)?;
        address.map(|out| out.write(found.0));
        bytes.map(|out| out.write(found.1));
        Ok(())
    })
}

/// Nothing is compiled, so what only a compiler knows, such as the number of registers, is 0.
#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<u32>, which: u32, function: Handle) -> Code {
    in_owner("cuFuncGetAttribute", function, |context| {
        let function = context.function(function)?;
        give(value, || match which {
            MAX_THREADS_PER_BLOCK => Ok(function.kernel.max_threads()),
            SHARED_SIZE_BYTES => Ok(function.kernel.static_shared_bytes()),
            LOCAL_SIZE_BYTES => Ok(function.kernel.local_bytes()),
            MAX_DYNAMIC_SHARED_SIZE_BYTES => Ok(function.max_dynamic_shared_bytes),
            NON_PORTABLE_CLUSTER_SIZE_ALLOWED => Ok(function.allows_large_clusters.into()),
            _ if which < 16 => Ok(0),
            _ => Err(Code::INVALID_VALUE.because(format!("there is no function attribute {which}"))),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, which: u32, value: i32) -> Code {
    in_owner("cuFuncSetAttribute", function, |context| {
        let limit = context.gpu.spec.shared_bytes_per_block;
        let has_clusters = context.device.gpu().max_cluster_blocks() > 0;
        let function = context.function(function)?;
        let room = limit.saturating_sub(function.kernel.static_shared_bytes());
        match which {
            MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let too_much = || {
                    Code::INVALID_VALUE.because(format!("{value} bytes of dynamic shared memory; {room} fit"))
                };
                function.max_dynamic_shared_bytes =
                    u32::try_from(value).ok().filter(|&bytes| bytes <= room).ok_or_else(too_much)?;
                Ok(())
            }
            NON_PORTABLE_CLUSTER_SIZE_ALLOWED if has_clusters => {
                function.allows_large_clusters = value != 0;
                Ok(())
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => Ok(()),
            _ => {
                Err(Code::INVALID_VALUE
                    .because(format!("function attribute {which} cannot be set to {value}")))
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetCacheConfig(function: Handle, _preference: u32) -> Code {
    in_owner("cuFuncSetCacheConfig", function, |context| context.function(function).map(drop))
}

/// By threads and shared memory only, since the registers are unknown.
#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: u32,
    shared_bytes: u64,
) -> Code {
    in_owner("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, |context| {
        let own = context.function(function)?.kernel.static_shared_bytes();
        let gpu = &context.gpu.spec;
        let shared = shared_bytes.saturating_add((own + gpu.reserved_shared_bytes()).into()).max(1);
        let by_threads = (gpu.threads_per_multiprocessor / 32)
            .checked_div(threads.div_ceil(32))
            .ok_or(Code::INVALID_VALUE)?;
        let by_shared = (u64::from(gpu.shared_bytes_per_multiprocessor) / shared) as u32;
        give(blocks, || Ok(gpu.blocks_per_multiprocessor.min(by_threads).min(by_shared)))
    })
}
