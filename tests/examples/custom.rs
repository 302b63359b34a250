//! Calls the three kernels of `profiles/custom.toml` through their generated functions.

use std::error::Error;

use half::f16;
use kernelpack::cudarc_0_19::{Kernels, context};

static PACK: kernelpack::Embedded = kernelpack::include_pack!("custom");

mod operations {
    kernelpack::include_operations!("custom");
}

fn main() -> Result<(), Box<dyn Error>> {
    let context = context(0)?;
    let stream = context.default_stream();
    // SAFETY: each kernel checks its indices against the sizes that make up its buffers' lengths.
    let kernels = unsafe { Kernels::bind_trusted(&[PACK.open()?], &context)? };

    let (a, b) = (stream.clone_htod(&[1f32, 2.0, 3.0, 4.0, 5.0])?, stream.clone_htod(&[10f32; 5])?);
    let mut sum = stream.alloc_zeros(5)?;
    operations::vector_add(&kernels, &stream, operations::vector_add::Shape { n: 5 }, &mut sum, &a, &b)?;
    println!("vector_add: {:?}", stream.clone_dtoh(&sum)?);

    let shape = operations::rms_norm::Shape { rows: 2, columns: 4 };
    let x = stream.clone_htod(&[3.0, -3.0, 3.0, -3.0, 0.0, 0.0, 8.0, 0.0].map(f16::from_f32))?;
    let weight = stream.clone_htod(&[1.0, 2.0, 3.0, 4.0].map(f16::from_f32))?;
    let mut y = stream.alloc_zeros(8)?;
    operations::rms_norm(&kernels, &stream, shape, &mut y, &x, &weight, 1e-6)?;
    println!("rms_norm: {:?}", stream.clone_dtoh(&y)?);

    let laplacian = [0.0, 1.0, 0.0, 1.0, -4.0, 1.0, 0.0, 1.0, 0.0];
    operations::filter::set_weights(&kernels, &stream, 1, &laplacian)?;
    let shape = operations::filter::Shape { height: 2, width: 3, radius: 1 };
    let image = stream.clone_htod(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let mut filtered = stream.alloc_zeros(6)?;
    operations::filter(&kernels, &stream, shape, &mut filtered, &image)?;
    println!("filter: {:?}", stream.clone_dtoh(&filtered)?);
    Ok(())
}
