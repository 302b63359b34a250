//! Calls each function of cudarc's safe cuBLAS module, and panics on a wrong result. `tests/elsewhere` runs it.

use std::{error::Error, fmt::Debug, sync::Arc};

use cudarc::{
    cublas::{
        Asum, AsumConfig, CudaBlas, Gemm, GemmConfig, Gemv, GemvConfig, GroupedGemm, GroupedGemmConfig,
        StridedBatchedConfig,
        sys::{cublasOperation_t::*, cublasPointerMode_t::*},
    },
    driver::{CudaContext, CudaStream, DeviceRepr},
};
use half::{bf16, f16};

type Result = std::result::Result<(), Box<dyn Error>>;

/// Column-major: A is 2 x 3, and B is 3 x 2.
const A: [i8; 6] = [1, 4, 2, 5, 3, 6];
const B: [i8; 6] = [1, 0, -1, 2, 1, 0];
const PRODUCT: [i8; 4] = [-2, -2, 4, 13];

trait Number: DeviceRepr + From<i8> + Copy + PartialEq + Debug {}
impl<T: DeviceRepr + From<i8> + Copy + PartialEq + Debug> Number for T {}

fn products<T: Number>(blas: &CudaBlas, stream: &Arc<CudaStream>) -> Result
where
    CudaBlas: Gemm<T>,
{
    let (a, b) = (stream.clone_htod(&A.map(T::from).repeat(2))?, stream.clone_htod(&B.map(T::from))?);
    let (mut c, expected) = (stream.clone_htod(&[T::from(9); 8])?, PRODUCT.map(T::from));
    let (transa, transb, alpha, beta) = (CUBLAS_OP_N, CUBLAS_OP_N, 1.into(), 0.into());
    let gemm = GemmConfig { transa, transb, m: 2, n: 2, k: 3, alpha, lda: 2, ldb: 3, beta, ldc: 2 };
    // SAFETY: the buffers have what the configuration says.
    unsafe { blas.gemm(gemm, &a, &b, &mut c) }?;
    assert_eq!(stream.clone_dtoh(&c)?, [expected, [9.into(); 4]].concat());
    let batch = StridedBatchedConfig { gemm, batch_size: 2, stride_a: 6, stride_b: 0, stride_c: 4 };
    // SAFETY: as above.
    unsafe { blas.gemm_strided_batched(batch, &a, &b, &mut c) }?;
    assert_eq!(stream.clone_dtoh(&c)?, expected.repeat(2));
    Ok(())
}

fn vectors<T: Number>(blas: &CudaBlas, stream: &Arc<CudaStream>) -> Result
where
    CudaBlas: Gemv<T> + Asum<T>,
{
    let (a, x) = (stream.clone_htod(&A.map(T::from))?, stream.clone_htod(&B.map(T::from))?);
    let (mut y, mut sum) = (stream.clone_htod(&[T::from(1); 2])?, T::from(0));
    let (alpha, beta) = (1.into(), 3.into());
    let gemv = GemvConfig { trans: CUBLAS_OP_N, m: 2, n: 3, alpha, lda: 2, incx: 1, beta, incy: 1 };
    // SAFETY: the buffers have what the configurations say.
    unsafe { (blas.gemv(gemv, &a, &x, &mut y)?, blas.asum(AsumConfig { n: 6, incx: 1 }, &x, &mut sum)?) };
    assert_eq!((stream.clone_dtoh(&y)?, sum), (vec![1.into(); 2], 5.into()));
    Ok(())
}

fn groups(blas: &CudaBlas, stream: &Arc<CudaStream>) -> Result {
    let (a, b) = (stream.clone_htod(&A.map(f16::from))?, stream.clone_htod(&B.map(f16::from))?);
    let (mut whole, mut column) = (stream.alloc_zeros::<f16>(4)?, stream.alloc_zeros::<f16>(2)?);
    let config = GroupedGemmConfig {
        transas: vec![CUBLAS_OP_N; 2],
        transbs: vec![CUBLAS_OP_N; 2],
        ms: vec![2; 2],
        ns: vec![2, 1],
        ks: vec![3; 2],
        alphas: vec![1.0, -1.0],
        betas: vec![0.0; 2],
        ldas: vec![2; 2],
        ldbs: vec![3; 2],
        ldcs: vec![2; 2],
        problem_sizes: vec![1; 2],
    };
    // SAFETY: the buffers have what the configuration says.
    unsafe { blas.grouped_gemm(config, &[&a, &a], &[&b, &b], &mut [&mut whole, &mut column]) }?;
    assert_eq!(stream.clone_dtoh(&whole)?, PRODUCT.map(f16::from));
    assert_eq!(stream.clone_dtoh(&column)?, [f16::from(2_i8); 2]);
    Ok(())
}

fn main() -> Result {
    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = CudaBlas::new(stream.clone())?;
    for check in [
        products::<f16>,
        products::<bf16>,
        products::<f32>,
        products::<f64>,
        vectors::<f32>,
        vectors::<f64>,
        groups,
    ] {
        check(&blas, &stream)?;
    }
    blas.set_pointer_mode(CUBLAS_POINTER_MODE_DEVICE)?;
    assert_eq!(blas.get_pointer_mode()?, CUBLAS_POINTER_MODE_DEVICE);
    Ok(())
}
