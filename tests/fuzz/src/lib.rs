//! What the targets share. Linking this crate limits the heap.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub use libfuzzer_sys::fuzz_target;

/// What stands before each section in an input of the target `pack`.
pub const SEPARATOR: &[u8] = b"\nSECTION\n";

/// The most that an input of a few kilobytes may make a reader hold at once.
const MAX_HEAP_BYTES: usize = 256 << 20;

/// Does the work of libFuzzer's `-malloc_limit_mb`, which needs a sanitizer and so nightly Rust.
struct Limited(AtomicUsize);

#[global_allocator]
static HEAP: Limited = Limited(AtomicUsize::new(0));

impl Limited {
    /// A refusal aborts the process, which libFuzzer reports as a crash.
    fn grant(&self, layout: Layout, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if self.0.load(Relaxed) + layout.size() > MAX_HEAP_BYTES {
            return ptr::null_mut();
        }
        self.0.fetch_add(layout.size(), Relaxed);
        allocate()
    }
}

// SAFETY: every request is refused, or passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        self.grant(layout, || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        self.grant(layout, || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}
