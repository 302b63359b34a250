//! Bad arguments give cuBLAS's statuses, and launch nothing.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
};

use crate::rig::{COMPUTE_32F, Data, INVALID_VALUE, LIBRARY, NOT_INITIALIZED, NOT_SUPPORTED, Product, Rig};

#[test]
fn each_bad_argument_of_a_product_has_its_status() {
    let rig = Rig::new("a100");
    let status = |change: &dyn Fn(&mut Product)| {
        let mut product = Product::f32(&rig, [6, 5, 4]);
        change(&mut product);
        product.run(rig.handle, [1.0, 0.0])
    };
    for side in 0..3 {
        assert_eq!(status(&|product| product.sizes[side] = -1), INVALID_VALUE);
        assert_eq!(status(&|product| product.leading[side] -= 1), INVALID_VALUE);
        assert_eq!(status(&|product| product.addresses[side] = 0), INVALID_VALUE);
        assert_eq!(status(&|product| product.addresses[side] += 2), INVALID_VALUE);
        assert_eq!(status(&|product| product.types[side] = Data::F64), NOT_SUPPORTED);
    }
    assert_eq!(status(&|product| product.transposes[0] = 3), INVALID_VALUE);
    // Transposed, B has 5 rows.
    assert_eq!(status(&|product| product.transposes[1] = 1), INVALID_VALUE);
    // An empty product's arguments are checked too.
    assert_eq!(status(&|product| (product.sizes[0], product.leading[0]) = (0, 0)), INVALID_VALUE);

    let (product, one) = (Product::f32(&rig, [1, 1, 1]), ptr::from_ref(&1_f32).cast());
    assert_eq!(product.run(ptr::null_mut(), [1.0, 0.0]), NOT_INITIALIZED);
    assert_eq!(product.call(rig.handle, [one, ptr::null()], COMPUTE_32F), INVALID_VALUE);
    assert_eq!([64, 70, 1000].map(|compute| product.call(rig.handle, [one; 2], compute)), [NOT_SUPPORTED; 3]);
    let ([a, b, c], handle, huge) = (product.addresses, rig.handle, 1_i64 << 31);
    assert_eq!(
        call!(cublasSgemmBatched(handle, 0, 0, 1, 1, 1, one, a, 1, b, 1, one, c, 1, -1)),
        INVALID_VALUE
    );
    assert_eq!(
        call!(cublasGemmEx(handle, 0, 0, 1, 1, 1, one, a, 0, 1, b, 0, 1, one, c, 0, 1, 68, 50)),
        NOT_SUPPORTED
    );
    assert_eq!(
        call!(cublasSgemm_v2_64(handle, 0, 0, huge, 1_i64, 1_i64, one, a, huge, b, 1_i64, one, c, huge)),
        NOT_SUPPORTED
    );
    assert_eq!(rig.gpu.activity().launches, 0);
}

#[test]
fn no_group_runs_unless_all_are_valid() {
    let rig = Rig::new("a100");
    let (array, ones, factors) = (rig.upload(&[0; 16]), [1, 1], [1_f32; 2]);
    let status = |m: *const i32, groups| {
        call!(cublasSgemmGroupedBatched(
            rig.handle, &ones, &ones, m, &ones, &ones, &factors, array, &ones, array, &ones, &factors, array,
            &ones, groups, &ones
        ))
    };
    assert_eq!(
        [status([1, -1].as_ptr(), 2), status(ptr::null(), 2), status(ones.as_ptr(), -1)],
        [INVALID_VALUE; 3]
    );
    assert_eq!(status(ptr::null(), 0), 0);
    succeed!(cublasSetPointerMode_v2(rig.handle, 1));
    assert_eq!((status(ones.as_ptr(), 2), rig.gpu.activity().launches), (NOT_SUPPORTED, 0));
}

#[test]
fn the_drivers_failures_become_statuses() {
    let rig = Rig::new("a100");
    let product = Product::f32(&rig, [16, 16, 8192]);
    for (function, code, status) in [("cuMemAllocFromPoolAsync", 2, 3), ("cuLaunchKernel", 701, 13)] {
        rig.gpu.fail(function, code);
        assert_eq!(product.run(rig.handle, [1.0, 0.0]), status);
    }
    assert_eq!(product.run(rig.handle, [1.0, 0.0]), 0);
}

#[test]
fn null_handles_and_results_are_refused() {
    let null = ptr::null_mut::<c_void>();
    assert_eq!([call!(cublasDestroy_v2(null)), call!(cublasSetStream_v2(null, null))], [NOT_INITIALIZED; 2]);
    let statuses = [
        call!(cublasCreate_v2(null)),
        call!(cublasGetVersion_v2(null, null)),
        call!(cublasGetProperty(3, &mut 0)),
    ];
    assert_eq!(statuses, [INVALID_VALUE; 3]);
}

#[test]
fn a_status_has_its_name() {
    // SAFETY: this is its prototype, and it gives a static C string for any number.
    let name = |status| unsafe {
        CStr::from_ptr(LIBRARY.get::<extern "C" fn(i32) -> *const c_char>("cublasGetStatusName").unwrap()(
            status,
        ))
    };
    assert_eq!(
        [name(0), name(15), name(2)],
        [c"CUBLAS_STATUS_SUCCESS", c"CUBLAS_STATUS_NOT_SUPPORTED", c"unknown status"]
    );
}
