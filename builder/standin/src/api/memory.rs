//! Allocations, copies and fills.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{Out, call, give, in_current, in_owner, with_context};
use crate::driver::{Answer, Code, Context, Handle, HostBuffer, Work, driver, lock};

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Code {
    in_current("cuMemGetInfo", |context| {
        give(free, || Ok(context.device.free_bytes()))?;
        give(total, || Ok(context.device.gpu().memory_bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) -> Code {
    in_current("cuMemAlloc", |context| {
        context.forbid_capture("an allocation", false)?;
        if bytes == 0 {
            return Err(Code::INVALID_VALUE.because("an allocation of 0 bytes"));
        }
        give(address, || context.alloc(bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, bytes: u64, stream: Handle) -> Code {
    in_owner("cuMemAllocAsync", stream, |context| {
        let pool = context.gpu.with_pools(|pools| Ok(pools.default_pool()))?;
        give(address, || context.alloc_from(pool, bytes, stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Code {
    in_current("cuMemFree", |context| {
        context.forbid_capture("a free", false)?;
        context.free(address)
    })
}

/// Memory that a graph frees is needed on each of its runs, so it stays until the context ends.
#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Code {
    in_owner("cuMemFreeAsync", stream, |context| {
        if context.is_capturing(stream)? { Ok(()) } else { context.free(address) }
    })
}

/// The layouts of the host's allocations, by address.
static PINNED: Mutex<BTreeMap<usize, Layout>> = Mutex::new(BTreeMap::new());

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(pointer: Out<*mut u8>, bytes: usize, _flags: u32) -> Code {
    in_current("cuMemHostAlloc", |context| {
        context.forbid_capture("an allocation", false)?;
        give(pointer, || {
            let layout = Layout::from_size_align(bytes.max(1), 4096).map_err(|_| Code::OUT_OF_MEMORY)?;
            // SAFETY: the size is not 0.
            let start =
                std::ptr::NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or(Code::OUT_OF_MEMORY)?;
            lock(&PINNED).insert(start.addr().get(), layout);
            Ok(start.as_ptr())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFreeHost(pointer: *mut u8) -> Code {
    call("cuMemFreeHost", || {
        let layout = lock(&PINNED).remove(&pointer.addr()).ok_or(Code::INVALID_VALUE)?;
        // SAFETY: `cuMemHostAlloc` allocated this pointer with this layout, and it was still on the list.
        unsafe { alloc::dealloc(pointer, layout) };
        Ok(())
    })
}

/// Values of `CUpointer_attribute` and of `CUmemorytype`.
const MEMORY_TYPE: u32 = 2;
const DEVICE_ORDINAL: u32 = 9;
const ON_HOST: u32 = 1;
const ON_DEVICE: u32 = 2;

/// An address that the driver has not allocated is an invalid value.
#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(value: Out<u32>, attribute: u32, address: u64) -> Code {
    call("cuPointerGetAttribute", || {
        let (contexts, at) = (driver().all_contexts()?, address as usize);
        let owner = contexts
            .iter()
            .map(|context| lock(context))
            .find(|one| one.device.check_range(address, 1).is_ok());
        let owner = owner.map(|context| context.gpu.ordinal as u32);
        let is_pinned =
            lock(&PINNED).range(..=at).next_back().is_some_and(|(start, layout)| at - start < layout.size());
        give(value, || match (attribute, owner) {
            (MEMORY_TYPE, Some(_)) => Ok(ON_DEVICE),
            (MEMORY_TYPE, None) if is_pinned => Ok(ON_HOST),
            (DEVICE_ORDINAL, Some(ordinal)) => Ok(ordinal),
            (MEMORY_TYPE | DEVICE_ORDINAL, None) => Err(Code::INVALID_VALUE.into()),
            _ => Err(Code::NOT_SUPPORTED.because("only a pointer's memory type and device are known")),
        })
    })
}

/// Submits work on `bytes` at each of `addresses`. Without a stream it is a synchronous call.
fn transfer(
    function: &str,
    stream: Option<Handle>,
    addresses: &[u64],
    bytes: u64,
    work: impl FnOnce() -> Answer<Work>,
) -> Code {
    in_owner(function, stream.unwrap_or_default(), |context: &mut Context| {
        if bytes == 0 {
            return Ok(());
        }
        addresses.iter().try_for_each(|&address| context.device.check_range(address, bytes))?;
        let work = work()?;
        if stream.is_none() && matches!(work, Work::Upload { .. } | Work::Download { .. }) {
            context.forbid_capture("a synchronous copy", false)?;
            context.synchronise()?;
        }
        context.submit(stream.unwrap_or_default(), work)
    })
}

/// Defines the synchronous and the asynchronous form of a transfer.
macro_rules! transfers {
    ($($plain:ident, $queued:ident ($($argument:ident: $ty:ty),+) on $addresses:expr, $bytes:expr => $work:expr;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $plain($($argument: $ty),+) -> Code {
            transfer(stringify!($plain).trim_end_matches("_v2"), None, &$addresses, $bytes, || Ok($work))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $queued($($argument: $ty),+, stream: Handle) -> Code {
            transfer(stringify!($queued).trim_end_matches("_v2"), Some(stream), &$addresses, $bytes, || Ok($work))
        }
    )+};
}

fn fill(to: u64, pattern: &[u8], count: u64) -> Work {
    Work::Fill { to, bytes: count * pattern.len() as u64, pattern: pattern.into() }
}

transfers! {
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2(to: u64, from: *mut u8, bytes: usize) on [to], bytes as u64 =>
        // SAFETY: the driver's contract keeps the host's memory valid until the copy has run.
        Work::Upload { to, from: unsafe { HostBuffer::new(from, bytes) }? };
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize) on [from], bytes as u64 =>
        // SAFETY: as above.
        Work::Download { to: unsafe { HostBuffer::new(to, bytes) }?, from };
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: u64) on [to, from], bytes =>
        Work::Copy { to, from, bytes };
    cuMemsetD8_v2, cuMemsetD8Async(to: u64, value: u8, count: u64) on [to], count =>
        fill(to, &[value], count);
    cuMemsetD16_v2, cuMemsetD16Async(to: u64, value: u16, count: u64) on [to], count.saturating_mul(2) =>
        fill(to, &value.to_le_bytes(), count);
    cuMemsetD32_v2, cuMemsetD32Async(to: u64, value: u32, count: u64) on [to], count.saturating_mul(4) =>
        fill(to, &value.to_le_bytes(), count);
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> Code {
    const NAME: &str = "cuMemcpyPeerAsync";
    call(NAME, || {
        let mut data = Vec::new();
        with_context(NAME, stream, |context| context.forbid_capture_on(stream, "a copy between contexts"))?;
        with_context(NAME, from_context, |context| context.download(from, bytes).map(|read| data = read))?;
        with_context(NAME, to_context, |context| Ok(context.device.write(to, &data)?))
    })
}
