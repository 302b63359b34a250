//! A handle's settings, its context, and threads.

use std::{ffi::c_void, ptr, thread};

use cudarc::driver::result;

use crate::rig::{INVALID_VALUE, Product, Rig};

/// So deep that its sum is split, which takes a workspace.
const DEEP: [i32; 3] = [16, 16, 8192];

#[test]
fn settings_are_given_back_and_an_invalid_one_changes_nothing() {
    let Rig { handle, .. } = &Rig::new("a100");
    macro_rules! check {
        ($set:ident, $get:ident, $valid:expr, $invalid:expr) => {
            let mut values = [-1; 2];
            succeed!($get(*handle, &raw mut values[0]));
            succeed!($set(*handle, $valid));
            assert_eq!([call!($set(*handle, $invalid)), call!($set(*handle, -1))], [INVALID_VALUE; 2]);
            succeed!($get(*handle, &raw mut values[1]));
            assert_eq!(values, [0, $valid]);
            assert_eq!(call!($get(*handle, ptr::null_mut::<i32>())), INVALID_VALUE);
        };
    }
    check!(cublasSetMathMode, cublasGetMathMode, 3 | 16, 32);
    check!(cublasSetPointerMode_v2, cublasGetPointerMode_v2, 1, 2);
    check!(cublasSetAtomicsMode, cublasGetAtomicsMode, 1, 2);
    check!(cublasSetSmCountTarget, cublasGetSmCountTarget, 108, 109);
}

#[test]
fn a_workspace_replaces_allocations_until_the_stream_is_set() {
    let rig = Rig::new("a100");
    let allocations = || {
        let (product, before) = (Product::f32(&rig, DEEP), rig.gpu.activity().allocations);
        assert_eq!(product.run(rig.handle, [1.0, 0.0]), 0);
        assert!(product.is_right(&rig, [1.0, 0.0]));
        rig.gpu.activity().allocations - before
    };
    assert_eq!(allocations(), 1);
    let workspace = rig.upload(&vec![0xff; 1 << 20]);
    for (address, bytes) in
        [(workspace, 1_usize << 20), (workspace + (1 << 20) - 256, 256), (workspace, 0), (0, 0)]
    {
        succeed!(cublasSetWorkspace_v2(rig.handle, address, bytes));
        assert_eq!(allocations(), 0);
    }
    assert_eq!(call!(cublasSetWorkspace_v2(rig.handle, workspace + 128, 1024_usize)), INVALID_VALUE);

    let (stream, mut given) = (rig.context.new_stream().unwrap(), ptr::null_mut());
    succeed!(cublasSetStream_v2(rig.handle, stream.cu_stream()));
    succeed!(cublasGetStream_v2(rig.handle, &raw mut given));
    assert_eq!((allocations(), given), (1, stream.cu_stream()));
}

/// pytorch/helion#2817.
#[test]
fn a_call_that_was_warmed_up_on_one_stream_is_captured_on_another() {
    let rig = Rig::new("a100");
    assert_eq!(Product::f32(&rig, DEEP).run(rig.handle, [1.0, 0.0]), 0);
    let product = Product::f32(&rig, DEEP);
    let (_stream, graph) = rig.capture(|| assert_eq!(product.run(rig.handle, [1.0, 1.0]), 0));
    assert!(product.is_right(&rig, [0.0, 1.0]));
    graph.launch().unwrap();
    assert!(product.is_right(&rig, [1.0, 1.0]));
}

#[test]
fn handles_of_one_context_share_its_kernels_on_any_thread() {
    let rig = Rig::new("a100");
    let multiply = |gpu| {
        let own = Rig::on(gpu);
        let product = Product::f32(&own, [24, 24, 24]);
        assert_eq!(product.run(own.handle, [1.0, 0.0]), 0);
        assert!(product.is_right(&own, [1.0, 0.0]));
        succeed!(cublasDestroy_v2(own.handle));
    };
    let gpu = rig.gpu;
    multiply(gpu);
    let loads = gpu.activity().ptx_loads;
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| multiply(gpu))));
    assert!(loads > 0 && gpu.activity().ptx_loads == loads);

    // This thread has no context.
    let (product, handle) = (Product::f32(&rig, [8, 8, 8]), rig.handle as usize);
    thread::scope(|scope| _ = scope.spawn(|| assert_eq!(product.run(handle as *mut c_void, [1.0, 0.0]), 0)));
    assert!(product.is_right(&rig, [1.0, 0.0]));
}

#[test]
fn a_handle_keeps_to_its_context_and_leaves_the_threads_current() {
    let first = Rig::new("t4");
    let (product, second) = (Product::f32(&first, [8, 8, 8]), Rig::new("a100"));
    assert_eq!(product.run(first.handle, [1.0, 0.0]), 0);
    assert_eq!(result::ctx::get_current().unwrap(), Some(second.context.cu_ctx()));
    assert!(product.is_right(&first, [1.0, 0.0]) && second.gpu.activity().launches == 0);
}

#[test]
fn a_context_that_is_made_anew_gets_kernels_of_its_own() {
    let gpu = Rig::new("a100").gpu;
    for _ in 0..2 {
        let rig = Rig::on(gpu);
        let product = Product::f32(&rig, [8, 8, 8]);
        assert_eq!(product.run(rig.handle, [1.0, 0.0]), 0);
        assert!(product.is_right(&rig, [1.0, 0.0]));
        succeed!(cublasDestroy_v2(rig.handle));
    }
}
