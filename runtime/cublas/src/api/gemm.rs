//! Matrix products, alone or in a batch.

use std::ffi::c_void;

use crate::{
    handle::Handle,
    product::{Batch, Product},
    status::{Result, Status},
    types::{R_16F, R_32F, R_64F, Types},
};

/// `CUBLAS_GEMM_DEFAULT`.
const ANY_ALGORITHM: i32 = -1;

/// What all of these functions start with: the operations on A and B, the sizes, and then alpha and beta.
type Head<Int> = ([i32; 2], [Int; 3], [*const c_void; 2]);
/// The address, the data type and the leading dimension of A, B or C.
type Matrix<Int> = (u64, i32, Int);

/// `method` is the compute type and the algorithm.
///
/// # Safety
///
/// The arguments are as cuBLAS requires them, as far as it cannot check that.
#[inline]
unsafe fn multiply<Int: Into<i64> + Copy>(
    handle: Option<&Handle>,
    (operations, sizes, factors): Head<Int>,
    matrices: [Matrix<Int>; 3],
    (count, batch): (Int, Batch),
    [compute, algorithm]: [i32; 2],
) -> Result {
    let (sizes, leading) = (sizes.map(Int::into), matrices.map(|(.., leading)| leading.into()));
    let (data, matrices) = (matrices.map(|(_, data, _)| data), matrices.map(|(address, ..)| address));
    let product = Product { operations, sizes, factors, matrices, leading, count: count.into(), batch };
    Handle::queue(handle, |queue| {
        // Since Ampere, cuBLAS too ignores which one is asked for.
        if !matches!(algorithm, -1..=23 | 99..=115 | 999) {
            return Err(Status::NOT_SUPPORTED.because(format_args!("{algorithm} is no algorithm")));
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { product.run(Types::new(data, compute, queue)?, queue) }
    })
}

/// The three functions in which all has one data type.
macro_rules! plain {
    ($data:ident: $single:ident $single_64:ident, $strided:ident $strided_64:ident, $batched:ident $batched_64:ident) => {
        export! {
            fn $single | $single_64(
                handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
                a: u64, lda: Int, b: u64, ldb: Int, beta: *const c_void, c: u64, ldc: Int,
            ) {
                let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
                let matrices = [(a, $data, lda), (b, $data, ldb), (c, $data, ldc)];
                // SAFETY: the program keeps to cuBLAS's contract.
                unsafe { multiply(handle, head, matrices, (1, Batch::SINGLE), [$data, ANY_ALGORITHM]) }
            }

            fn $strided | $strided_64(
                handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
                a: u64, lda: Int, stride_a: i64, b: u64, ldb: Int, stride_b: i64, beta: *const c_void,
                c: u64, ldc: Int, stride_c: i64, count: Int,
            ) {
                let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
                let matrices = [(a, $data, lda), (b, $data, ldb), (c, $data, ldc)];
                let batch = Batch::Strided([stride_a, stride_b, stride_c]);
                // SAFETY: the program keeps to cuBLAS's contract.
                unsafe { multiply(handle, head, matrices, (count, batch), [$data, ANY_ALGORITHM]) }
            }

            fn $batched | $batched_64(
                handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
                a: u64, lda: Int, b: u64, ldb: Int, beta: *const c_void, c: u64, ldc: Int, count: Int,
            ) {
                let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
                let matrices = [(a, $data, lda), (b, $data, ldb), (c, $data, ldc)];
                // SAFETY: the program keeps to cuBLAS's contract.
                unsafe { multiply(handle, head, matrices, (count, Batch::Pointers), [$data, ANY_ALGORITHM]) }
            }
        }
    };
}

plain!(R_32F: cublasSgemm_v2 cublasSgemm_v2_64, cublasSgemmStridedBatched cublasSgemmStridedBatched_64,
    cublasSgemmBatched cublasSgemmBatched_64);
plain!(R_64F: cublasDgemm_v2 cublasDgemm_v2_64, cublasDgemmStridedBatched cublasDgemmStridedBatched_64,
    cublasDgemmBatched cublasDgemmBatched_64);
plain!(R_16F: cublasHgemm cublasHgemm_64, cublasHgemmStridedBatched cublasHgemmStridedBatched_64,
    cublasHgemmBatched cublasHgemmBatched_64);

export! {
    fn cublasSgemmEx | cublasSgemmEx_64(
        handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
        a: u64, type_a: i32, lda: Int, b: u64, type_b: i32, ldb: Int, beta: *const c_void, c: u64, type_c: i32, ldc: Int,
    ) {
        let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
        let matrices = [(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)];
        // SAFETY: the program keeps to cuBLAS's contract.
        unsafe { multiply(handle, head, matrices, (1, Batch::SINGLE), [R_32F, ANY_ALGORITHM]) }
    }

    fn cublasGemmEx | cublasGemmEx_64(
        handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
        a: u64, type_a: i32, lda: Int, b: u64, type_b: i32, ldb: Int, beta: *const c_void, c: u64, type_c: i32, ldc: Int,
        compute: i32, algorithm: i32,
    ) {
        let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
        let matrices = [(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)];
        // SAFETY: the program keeps to cuBLAS's contract.
        unsafe { multiply(handle, head, matrices, (1, Batch::SINGLE), [compute, algorithm]) }
    }

    fn cublasGemmStridedBatchedEx | cublasGemmStridedBatchedEx_64(
        handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
        a: u64, type_a: i32, lda: Int, stride_a: i64, b: u64, type_b: i32, ldb: Int, stride_b: i64, beta: *const c_void,
        c: u64, type_c: i32, ldc: Int, stride_c: i64, count: Int, compute: i32, algorithm: i32,
    ) {
        let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
        let matrices = [(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)];
        let batch = Batch::Strided([stride_a, stride_b, stride_c]);
        // SAFETY: the program keeps to cuBLAS's contract.
        unsafe { multiply(handle, head, matrices, (count, batch), [compute, algorithm]) }
    }

    fn cublasGemmBatchedEx | cublasGemmBatchedEx_64(
        handle: Option<&Handle>, op_a: i32, op_b: i32, m: Int, n: Int, k: Int, alpha: *const c_void,
        a: u64, type_a: i32, lda: Int, b: u64, type_b: i32, ldb: Int, beta: *const c_void, c: u64, type_c: i32, ldc: Int,
        count: Int, compute: i32, algorithm: i32,
    ) {
        let head = ([op_a, op_b], [m, n, k], [alpha, beta]);
        let matrices = [(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)];
        // SAFETY: the program keeps to cuBLAS's contract.
        unsafe { multiply(handle, head, matrices, (count, Batch::Pointers), [compute, algorithm]) }
    }
}
