//! Multiplies candle's tensors on its CUDA device, and panics unless its CPU agrees. `tests/elsewhere` builds and runs it.

use candle_core::{DType, Device, Result, Tensor};

fn main() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let whole = |shape: (usize, usize, usize)| {
        let values = (0..shape.0 * shape.1 * shape.2).map(|index| (index * 7 % 5) as f32 - 2.0);
        Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)
    };
    let (x, weights) = (whole((3, 20, 32))?, whole((3, 24, 32))?);
    let expected = x.matmul(&weights.t()?)?.to_vec3::<f32>()?;
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let upload = |tensor: &Tensor| tensor.to_dtype(dtype)?.to_device(&gpu);
        let product = upload(&x)?.matmul(&upload(&weights)?.t()?)?;
        assert_eq!(
            product.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.to_vec3::<f32>()?,
            expected,
            "{dtype:?}"
        );
    }
    Ok(())
}
