//! The names that other tools give to types.

use kernelpack::DType;

use crate::Result;

/// What CUDA, HIP, CUTLASS and PyTorch's C++ put around a name.
const PREFIXES: [&str; 7] = ["cuda_r_", "hip_r_", "hipblas_r_", "r_", "cudnn_data_", "__nv_", "__"];
const SUFFIXES: [&str; 5] = ["_r", "_t", "_fnuz", "fnuz", "fn"];
/// AMD's `fnuz` formats differ from NVIDIA's in their bias, which no choice of kernel depends on.
const NAMES: [(DType, &[&str]); 10] = [
    (DType::F16, &["16f", "khalf", "kfloat16"]),
    (DType::Bf16, &["16bf", "16b", "kbfloat16"]),
    (DType::F32, &["32f", "kfloat", "kfloat32", "single"]),
    (DType::Tf32, &["xf32", "tfloat32"]),
    (DType::F64, &["64f", "kdouble", "kfloat64"]),
    (DType::S8, &["8i", "qint8"]),
    (
        DType::E4m3,
        &["8f_e4m3", "float8_e4m3", "float_e4m3", "fp8_e4m3", "f8_e4m3", "fp8e4m3", "f8e4m3", "f8"],
    ),
    (
        DType::E5m2,
        &["8f_e5m2", "float8_e5m2", "float_e5m2", "fp8_e5m2", "f8_e5m2", "fp8e5m2", "f8e5m2", "bf8"],
    ),
    (DType::S32, &["32i"]),
    (DType::U8, &["8u"]),
];

/// Reads our own names, and such as `torch.bfloat16`, `bf16_r`, `CUDA_R_16BF` and `cutlass::half_t`.
pub fn parse(text: &str) -> Result<DType> {
    text.parse().or_else(|unknown| foreign(text).ok_or_else(|| crate::Error::from(unknown)))
}

fn foreign(text: &str) -> Option<DType> {
    let text = text.trim().to_ascii_lowercase();
    // Python prints `<class 'numpy.float16'>` and `dtype('float16')`.
    let name = text.split('\'').nth(1).unwrap_or(&text).rsplit(['.', ':']).next()?;
    let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let name = SUFFIXES.iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
    let known = NAMES.iter().find(|(_, names)| names.contains(&name));
    known.map(|&(dtype, _)| dtype).or_else(|| name.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_tools_names_are_read() {
        for (dtype, names) in [
            (DType::F16, "torch.half|fp16_r|CUDA_R_16F|cutlass::half_t|__half|<class 'numpy.float16'>"),
            (DType::Bf16, "torch.bfloat16|bf16_r|R_16BF|BFloat16|__nv_bfloat16|at::kBFloat16|jnp.bfloat16"),
            (DType::Tf32, "xf32_r|tfloat32_t"),
            (DType::S8, "torch.int8|i8_r|int8_t|dtype('int8')"),
            (DType::E4m3, "torch.float8_e4m3fn|Float8_e4m3fnuz|f8_fnuz_r|R_8F_E4M3"),
            (DType::E5m2, "torch.float8_e5m2|bf8_r"),
        ] {
            names.split('|').for_each(|name| assert_eq!(parse(name), Ok(dtype), "{name}"));
        }
        for name in ["f32_c", "CUDA_C_32F", "torch.complex64", "c10::complex<float>", "fp8", "R_4F_E2M1", ""]
        {
            assert!(parse(name).is_err(), "{name}");
        }
    }
}
