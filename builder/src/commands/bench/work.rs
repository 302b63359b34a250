//! What a signature's calls do: their kind, their arithmetic, and the least time that a GPU needs for them.

use kernelpack::{
    DType, TensorLayout,
    format::{Call, Var, conv, gemm, window},
};
use kernelpack_kernels::baseline::Operation;
use kernelpack_profiles::GpuSpec;

use crate::ops::tensor::{
    Kind, {self},
};

/// A built-in signature, taken apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub dtype: DType,
    /// `None` for a transform, which nothing else is timed beside.
    pub operation: Option<Operation>,
}

impl Work {
    pub fn of(signature: &str) -> Option<Self> {
        if let Some((dtype, layout)) = signature.strip_prefix("gemm/").and_then(|rest| rest.split_once('/')) {
            return Some(Self {
                dtype: dtype.parse().ok()?,
                operation: Some(Operation::Gemm(layout.parse().ok()?)),
            });
        }
        let tensor::Signature { kind, dtype, layout } = tensor::Signature::parse(signature).ok()?;
        let operation: Option<fn(TensorLayout) -> Operation> = match kind {
            Kind::Conv => Some(Operation::Conv),
            Kind::MaxPool => Some(Operation::MaxPool),
            Kind::AvgPool => Some(Operation::AvgPool),
            Kind::Transform => None,
        };
        Some(Self { dtype, operation: operation.map(|operation| operation(layout)) })
    }

    /// Two for each multiply-add of the direct method. `None` for an operation that only moves data.
    pub fn flop(self, call: &Call) -> Option<f64> {
        let factors: &[Var] = match self.operation? {
            Operation::Gemm(_) => &gemm::SHAPE,
            Operation::Conv(_) => {
                &[window::BATCH, window::OUTPUT_PIXELS, conv::FILTERS, conv::GROUP_CHANNELS, conv::TAPS]
            }
            _ => return None,
        };
        Some(factors.iter().fold(2.0, |product, &var| product * call.frame.get(var) as f64))
    }

    /// Of each operand once.
    pub fn bytes(call: &Call) -> f64 {
        let operands = call.operands.iter().flatten().filter(|operand| !operand.optional);
        operands.map(|operand| operand.elements as f64 * f64::from(operand.dtype.bytes())).sum()
    }

    /// The longer of the times that the datasheet allows the arithmetic and the traffic.
    pub fn roofline_ms(self, call: &Call, gpu: &GpuSpec) -> f64 {
        let (fma, tensor) = (gpu.fma, gpu.tensor);
        let rate = match self.dtype {
            DType::F16 => tensor.f16.max(fma.f32),
            DType::Bf16 => tensor.bf16.max(fma.f32),
            DType::Tf32 => tensor.tf32.max(fma.f32),
            DType::F64 => tensor.f64.max(fma.f64),
            DType::S8 => tensor.s8.max(fma.s32),
            DType::E4m3 | DType::E5m2 => tensor.fp8.max(fma.f32),
            _ => fma.f32,
        };
        let math_ms = self.flop(call).unwrap_or(0.0) * 1e-9 / gpu.peak_tflops(rate);
        math_ms.max(Self::bytes(call) * 1e-6 / f64::from(gpu.dram_gb_per_s))
    }
}
