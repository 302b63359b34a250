//! A GPU's specification, and what the runtime knows of it.

use std::path::Path;

use kernelpack::{Capability, DType, Gpu};
use kernelpack_profiles::GpuSpec;

use crate::{
    Context, Error, Result,
    support::{closest, files, with_suggestion},
};

/// A built-in GPU by its name, or a specification by its path.
pub fn load_gpu(name_or_path: &str) -> Result<GpuSpec> {
    let unknown = match GpuSpec::named(name_or_path) {
        Ok(gpu) => return Ok(gpu.clone()),
        Err(unknown) => unknown,
    };
    let path = Path::new(name_or_path);
    if path.is_file() || path.extension().is_some() || path.components().count() > 1 {
        return GpuSpec::parse(&files::read_text(path)?).map_err(with_suggestion).or_input(path.display());
    }
    let close = closest(name_or_path, GpuSpec::all().iter().map(|gpu| gpu.name.as_str()));
    let advice = close.map(|name| format!(". Did you mean `{name}`?")).unwrap_or_default();
    Err(Error::input(format!("{unknown}, or the path of a specification{advice}")))
}

/// What the runtime knows of a GPU.
pub fn properties(spec: &GpuSpec) -> Gpu {
    let (major, minor) = spec.compute_capability;
    Gpu::new(Capability::new(major as u8, minor as u8), spec.multiprocessors, spec.shared_bytes_per_block)
        .without_tensor_cores(|dtype| tensor_rate(spec, dtype) == 0)
}

/// The peak of a multiprocessor's tensor cores in multiply-adds per clock; 0 if they lack the type.
pub(crate) fn tensor_rate(gpu: &GpuSpec, dtype: DType) -> u32 {
    match dtype {
        DType::F16 => gpu.tensor.f16,
        DType::Bf16 => gpu.tensor.bf16,
        DType::Tf32 => gpu.tensor.tf32,
        DType::F64 => gpu.tensor.f64,
        DType::S8 => gpu.tensor.s8,
        DType::E4m3 | DType::E5m2 => gpu.tensor.fp8,
        _ => 0,
    }
}
