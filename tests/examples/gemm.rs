//! A first GEMM, with the kernels of shipped packs.

use half::f16;
use kernelpack::cudarc_0_19::{Kernels, context};
use kernelpack::{DType, Gemm};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = context(0)?;
    let stream = context.default_stream();
    let kernels = Kernels::bind(&kernelpack_ampere::PACK, &context)?;

    let (m, n, k) = (128, 256, 512);
    let a = stream.clone_htod(&vec![f16::from_f32(0.5); m * k])?;
    let b = stream.clone_htod(&vec![f16::from_f32(3.0); k * n])?;
    let mut c = stream.alloc_zeros::<f16>(m * n)?;
    kernels.gemm(&stream, &Gemm::new(DType::F16, m, n, k), &a, &b, &mut c)?;
    println!("{}", stream.clone_dtoh(&c)?[m * n - 1]); // 768
    Ok(())
}
