//! The functions on vectors.

use std::ffi::c_void;

use kernelpack::DType;

use crate::{
    handle::Handle,
    types::Types,
    vectors::{MatrixVector, Vector, sum_magnitudes},
};

macro_rules! vectors {
    ($dtype:ident: $gemv:ident $gemv_64:ident, $asum:ident $asum_64:ident) => {
        export! {
            fn $gemv | $gemv_64(
                handle: Option<&Handle>, operation: i32, m: Int, n: Int, alpha: *const c_void, matrix: u64, lda: Int,
                x: u64, incx: Int, beta: *const c_void, y: u64, incy: Int,
            ) {
                let [x, y] = [(x, incx), (y, incy)].map(|(address, step)| Vector { address, increment: step.into() });
                let (sizes, factors, leading) = ([m.into(), n.into()], [alpha, beta], lda.into());
                let product = MatrixVector { operation, sizes, factors, matrix, leading, x, y };
                // SAFETY: the program keeps to cuBLAS's contract.
                Handle::queue(handle, |queue| unsafe { product.run(Types::exact(DType::$dtype), queue) })
            }

            fn $asum | $asum_64(handle: Option<&Handle>, n: Int, x: u64, incx: Int, result: *mut c_void) {
                let x = Vector { address: x, increment: incx.into() };
                // SAFETY: the program keeps to cuBLAS's contract.
                Handle::queue(handle, |queue| unsafe { sum_magnitudes(x, n.into(), result, DType::$dtype, queue) })
            }
        }
    };
}

vectors!(F32: cublasSgemv_v2 cublasSgemv_v2_64, cublasSasum_v2 cublasSasum_v2_64);
vectors!(F64: cublasDgemv_v2 cublasDgemv_v2_64, cublasDasum_v2 cublasDasum_v2_64);
