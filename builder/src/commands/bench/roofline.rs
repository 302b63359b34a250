//! The least time that a GPU needs for a call.

use kernelpack::{DType, format::Call};
use kernelpack_profiles::GpuSpec;

use crate::{input::gpu::tensor_rate, operation::Operation};

/// The place and the size of each operand that a call must have.
pub(super) fn operand_bytes(
    operation: &dyn Operation,
    call: &Call,
) -> impl Iterator<Item = (u8, f64)> + use<> {
    (0..).zip(operation.operands(call)).filter_map(|(place, operand)| {
        let operand = operand.filter(|operand| !operand.optional)?;
        Some((place, operand.elements as f64 * f64::from(operand.dtype.bytes())))
    })
}

/// Of each operand once, as far as the call touches it.
pub(super) fn bytes(operation: &dyn Operation, call: &Call) -> f64 {
    operand_bytes(operation, call).map(|(place, bytes)| bytes * operation.timed_share(call, place)).sum()
}

/// The longer of the times that the datasheet allows the arithmetic and the traffic.
pub(super) fn roofline_ms(operation: &dyn Operation, call: &Call, gpu: &GpuSpec) -> f64 {
    let fma = match operation.dtype() {
        DType::F64 => gpu.fma.f64,
        DType::S8 => gpu.fma.s32,
        _ => gpu.fma.f32,
    };
    let rate = tensor_rate(gpu, operation.dtype()).max(fma);
    let math_ms = operation.flop(call).unwrap_or(0.0) * 1e-9 / gpu.peak_tflops(rate);
    math_ms.max(bytes(operation, call) * 1e-6 / f64::from(gpu.dram_gb_per_s))
}
