//! cuBLAS's data types, compute types and math modes, as the types of a product.

use std::{env, ffi::c_void, sync::LazyLock};

use half::f16;
use kernelpack::DType;

use crate::{
    handle::Queue,
    status::{Result, Status},
};

/// Values of `cudaDataType`.
pub const R_32F: i32 = 0;
pub const R_64F: i32 = 1;
pub const R_16F: i32 = 2;
const R_8I: i32 = 3;
const R_32I: i32 = 10;
const R_16BF: i32 = 14;

/// Values of `cublasComputeType_t`.
const COMPUTE_16F: i32 = 64;
const COMPUTE_16F_PEDANTIC: i32 = 65;
const COMPUTE_32F: i32 = 68;
const COMPUTE_32F_PEDANTIC: i32 = 69;
const COMPUTE_64F: i32 = 70;
const COMPUTE_64F_PEDANTIC: i32 = 71;
const COMPUTE_32I: i32 = 72;
const COMPUTE_32I_PEDANTIC: i32 = 73;
const COMPUTE_32F_FAST_16F: i32 = 74;
const COMPUTE_32F_FAST_16BF: i32 = 75;
const COMPUTE_32F_FAST_TF32: i32 = 77;
const COMPUTE_32F_EMULATED: i32 = 78;
const COMPUTE_64F_EMULATED: i32 = 79;

/// NVIDIA's switch for all its libraries.
static IS_TF32_FORBIDDEN: LazyLock<bool> =
    LazyLock::new(|| env::var_os("NVIDIA_TF32_OVERRIDE").is_some_and(|value| value == "0"));

/// A `cublasMath_t`: a mode in the two lowest bits, and three flags that permit or forbid what we never do.
#[derive(Clone, Copy, Default)]
pub struct MathMode(pub i32);

impl MathMode {
    const TENSOR_OP: i32 = 1;
    const TF32_TENSOR_OP: i32 = 3;

    pub fn new(mode: i32) -> Result<Self> {
        match mode {
            0..32 => Ok(Self(mode)),
            _ => Err(Status::INVALID_VALUE.because(format_args!("{mode} is no math mode"))),
        }
    }

    fn permits_tf32(self) -> bool {
        matches!(self.0 & 3, Self::TENSOR_OP | Self::TF32_TENSOR_OP)
    }
}

#[derive(Clone, Copy)]
pub struct Types {
    pub input: DType,
    pub output: DType,
    /// Of alpha and beta.
    pub factors: DType,
}

impl Types {
    /// From the data types of A, B and C, and a compute type. Older programs give a data type in its place.
    #[inline]
    pub fn new([a, b, c]: [i32; 3], compute: i32, queue: &Queue) -> Result<Self> {
        use DType::*;
        let (factors, permits_tf32) = match compute {
            COMPUTE_16F | COMPUTE_16F_PEDANTIC | R_16F => (Some(F16), false),
            COMPUTE_32F | R_32F => (Some(F32), queue.settings.math.permits_tf32()),
            COMPUTE_32F_PEDANTIC | COMPUTE_32F_EMULATED => (Some(F32), false),
            // tf32 keeps as many bits as f16 and as wide a range as bf16.
            COMPUTE_32F_FAST_16F | COMPUTE_32F_FAST_16BF | COMPUTE_32F_FAST_TF32 => (Some(F32), true),
            COMPUTE_64F | COMPUTE_64F_PEDANTIC | COMPUTE_64F_EMULATED | R_64F => (Some(F64), false),
            COMPUTE_32I | COMPUTE_32I_PEDANTIC | R_32I => (Some(S32), false),
            _ => (None, false),
        };
        let has_tf32 = || queue.kernels.context().gpu().capability.major >= 8 && !*IS_TF32_FORBIDDEN;
        let (input, output, factors) = match (a, c, factors.filter(|_| a == b)) {
            (R_16F, R_16F, Some(factors @ (F16 | F32))) => (F16, F16, factors),
            (R_16F, R_32F, Some(F32)) => (F16, F32, F32),
            (R_16BF, R_16BF, Some(F32)) => (Bf16, Bf16, F32),
            (R_16BF, R_32F, Some(F32)) => (Bf16, F32, F32),
            (R_32F, R_32F, Some(F32)) => (if permits_tf32 && has_tf32() { Tf32 } else { F32 }, F32, F32),
            (R_64F, R_64F, Some(F64)) => (F64, F64, F64),
            (R_8I, R_32I, Some(S32)) => (S8, S32, S32),
            _ => {
                let [a, b, c] = [a, b, c].map(name);
                let cause =
                    format_args!("{a} times {b} into {c}, with compute type {compute}, is not supported");
                return Err(Status::NOT_SUPPORTED.because(cause));
            }
        };
        Ok(Self { input, output, factors })
    }

    /// All of one type, whatever the math mode.
    pub fn exact(dtype: DType) -> Self {
        Self { input: dtype, output: dtype, factors: dtype }
    }

    /// Alpha or beta on the host.
    ///
    /// # Safety
    ///
    /// The pointer is to one of [`Types::factors`].
    #[inline]
    pub unsafe fn read_factor(self, factor: *const c_void) -> f64 {
        // SAFETY: promised by the caller.
        unsafe {
            match self.factors {
                DType::F16 => factor.cast::<f16>().read_unaligned().into(),
                DType::F64 => factor.cast::<f64>().read_unaligned(),
                DType::S32 => factor.cast::<i32>().read_unaligned().into(),
                _ => factor.cast::<f32>().read_unaligned().into(),
            }
        }
    }
}

fn name(data: i32) -> String {
    const NAMES: [&str; 16] = [
        "R_32F", "R_64F", "R_16F", "R_8I", "C_32F", "C_64F", "C_16F", "C_8I", "R_8U", "C_8U", "R_32I",
        "C_32I", "R_32U", "C_32U", "R_16BF", "C_16BF",
    ];
    let known = usize::try_from(data).ok().and_then(|index| NAMES.get(index));
    known.map_or_else(|| format!("data type {data}"), |name| format!("CUDA_{name}"))
}
