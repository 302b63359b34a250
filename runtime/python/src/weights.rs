//! Quantised weights on a GPU. `kernelpack/_weights.py` makes them, and has checked the shapes of what it gives.

use kernelpack::{DType, GptqVersion, Quantization, TensorLayout, WeightFormat};
use pyo3::prelude::*;

use crate::{
    array::Array,
    device::Device,
    driver::Stream,
    error::{Result, raise},
    foreign::Foreign,
    transfer::upload,
    view::View,
};

/// A linear layer's quantised weights, or those of several experts, in the order in which `quantized_matmul` reads them.
#[pyclass(frozen, module = "kernelpack")]
pub struct QuantizedWeights {
    pub words: Array,
    pub quantization: Quantization,
    pub experts: Option<usize>,
    pub sizes: [usize; 2],
}

#[pymethods]
impl QuantizedWeights {
    /// `(n, k)`, or `(experts, n, k)`.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, pyo3::types::PyTuple>> {
        pyo3::types::PyTuple::new(py, Vec::from_iter(self.experts.into_iter().chain(self.sizes)))
    }

    #[getter]
    fn format(&self) -> &'static str {
        self.quantization.format().name()
    }

    #[getter]
    fn group_size(&self) -> usize {
        self.quantization.group_size()
    }

    /// What they take of the GPU's memory.
    #[getter]
    fn nbytes(&self) -> usize {
        self.words.view.bytes()
    }
}

/// A contiguous array in the host's memory.
struct Host(Foreign);

impl Host {
    fn elements<T>(&self, dtype: DType) -> Result<&[T]> {
        let Foreign { view, device, .. } = &self.0;
        let start = view.address as *const T;
        if device.is_some() || view.dtype != dtype || !view.is_contiguous() || !start.is_aligned() {
            raise!(PyTypeError, "a tensor of weights must be contiguous {dtype} on the host");
        }
        // SAFETY: it has so many elements of the type, and the import keeps them alive.
        Ok(if view.span == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, view.span) } })
    }
}

/// A model takes minutes, so this releases the GIL, and threads can share its layers.
fn read(
    py: Python,
    packing: &str,
    quantization: Quantization,
    sizes: [usize; 2],
    tensors: &[Host],
) -> Result<kernelpack::QuantizedWeights> {
    use kernelpack::QuantizedWeights as Weights;
    let bytes = |tensor| Host::elements::<u8>(tensor, DType::U8);
    let words = |tensor| Host::elements::<i32>(tensor, DType::S32);
    let floats = |tensor| Host::elements::<f32>(tensor, DType::F32);
    Ok(match (packing, tensors) {
        ("gguf", [blocks]) => {
            let blocks = bytes(blocks)?;
            py.detach(|| Weights::from_gguf(quantization.format(), sizes, blocks))
        }
        ("plain", [values, zeros, scales]) => {
            let (values, scales, zeros) = (bytes(values)?, floats(scales)?, bytes(zeros)?);
            py.detach(|| Weights::from_values(quantization, sizes, values, scales, zeros))
        }
        ("gptq" | "gptq_v2", [qweight, qzeros, scales, g_idx @ ..]) => {
            let version = if packing == "gptq" { GptqVersion::V1 } else { GptqVersion::V2 };
            let (packed, g_idx) = ([words(qweight)?, words(qzeros)?], g_idx.first().map(words).transpose()?);
            let scales = floats(scales)?;
            py.detach(|| Weights::from_gptq(quantization, sizes, packed, scales, g_idx, version))
        }
        ("awq", [qweight, qzeros, scales]) => {
            let (packed, scales) = ([words(qweight)?, words(qzeros)?], floats(scales)?);
            py.detach(|| Weights::from_awq(quantization.group_size(), sizes, packed, scales))
        }
        _ => raise!(PyValueError, "there is no packing {packing} of {} tensors", tensors.len()),
    }?)
}

/// Arranges and uploads matrices of `[n, k]`, each from its own tensors.
#[pyfunction]
#[pyo3(signature = (matrices, *, packing, format, group_size, sizes, are_experts, device))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn arrange(
    py: Python,
    matrices: Vec<Vec<Bound<PyAny>>>,
    packing: &str,
    format: &str,
    group_size: Option<usize>,
    sizes: [usize; 2],
    are_experts: bool,
    device: usize,
) -> Result<QuantizedWeights> {
    let (quantization, mut words) = (Quantization::with_group_size(format.parse()?, group_size)?, Vec::new());
    for tensors in &matrices {
        let import = |tensor| Foreign::import("a tensor", tensor, Stream::DEFAULT).map(Host);
        let tensors = tensors.iter().map(import).collect::<Result<Vec<_>>>()?;
        words.extend_from_slice(read(py, packing, quantization, sizes, &tensors)?.words());
    }
    let dense = View::dense("the weights", DType::U32, &[words.len()], TensorLayout::Nchw)?;
    let uploaded = upload(py, &View { address: words.as_ptr() as u64, ..dense }, Device::open(py, device)?)?;
    let words = uploaded.cast_exact::<Array>().map_err(PyErr::from)?.get().clone();
    Ok(QuantizedWeights { words, quantization, experts: are_experts.then_some(matrices.len()), sizes })
}

/// The weights and the bytes of a block in a GGUF file.
#[pyfunction]
pub fn gguf_block(format: &str) -> Result<(usize, usize)> {
    let format: WeightFormat = format.parse()?;
    let terms = Quantization::new(format).group_size();
    match kernelpack::QuantizedWeights::gguf_row_bytes(format, terms) {
        Some(bytes) => Ok((terms, bytes)),
        None => raise!(PyValueError, "{format} is no format of GGUF's"),
    }
}
