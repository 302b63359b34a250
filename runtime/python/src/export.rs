//! What Python sees of an `Array`: its attributes, its views, and the protocols that hand it to other libraries.

use std::ptr;

use dlpark::{
    DlpackFlags, Managed, ManagedTensorBase,
    ffi::{DLDevice, DLManagedTensor, DLManagedTensorVersioned},
    metadata::Dynamic,
    python::{CudaStreamRequest, DlpackExporter, ExportRequest, export_dlpack},
};
use pyo3::{
    exceptions::{PyAttributeError, PyBufferError},
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::{
    array::Array,
    call::Call,
    driver::Stream,
    dtype,
    error::{Result, raise},
    indexing,
    ops::gemm::plain_matmul,
    view::{Tuple, View},
};

#[pymethods]
impl Array {
    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.view.shape)
    }

    /// The name of the elements' type, such as "float16".
    #[getter]
    fn dtype(&self) -> &'static str {
        dtype::name(self.view.dtype)
    }

    /// The ordinal of its GPU.
    #[getter(device)]
    fn ordinal(&self) -> usize {
        self.gpu().ordinal
    }

    /// A view with the axes in reverse order.
    #[getter(T)]
    fn transposed(&self) -> Self {
        let mut view = View::clone(&self.view);
        view.shape.reverse();
        view.strides.reverse();
        self.with_view(view)
    }

    /// A view with two axes exchanged.
    #[pyo3(signature = (first, second, /))]
    fn swapaxes(&self, first: isize, second: isize) -> Result<Self> {
        Ok(self.with_view(indexing::swapped(&self.view, first, second)?))
    }

    /// A view in another shape, of which one extent may be -1. It raises `ValueError` where numpy would copy.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<PyTuple>) -> Result<Self> {
        let extents: Vec<isize> = shape.extract().map(|(all,)| all).or_else(|_| shape.extract())?;
        Ok(self.with_view(indexing::reshaped(&self.view, &extents)?))
    }

    /// A view, as in numpy, for whole numbers, slices that go forwards, `None` and `...`.
    fn __getitem__(&self, index: &Bound<PyAny>) -> Result<Self> {
        Ok(self.with_view(indexing::indexed(&self.view, index)?))
    }

    /// Waits for the array's values, and copies them to the host. bfloat16, which numpy lacks, becomes float32.
    fn numpy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("kernelpack._numpy")?.call_method1("to_numpy", (this,))
    }

    fn __matmul__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        plain_matmul(this, other)
    }

    fn __rmatmul__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        plain_matmul(other, this)
    }

    fn __repr__(&self) -> String {
        format!(
            "kernelpack.Array(shape={}, dtype='{}', device={})",
            Tuple(&self.view.shape),
            self.dtype(),
            self.ordinal()
        )
    }

    /// Without this, numpy would make an array of one object.
    #[pyo3(signature = (*_args, **_kwargs))]
    fn __array__(&self, _args: &Bound<PyTuple>, _kwargs: Option<&Bound<PyDict>>) -> Result<()> {
        raise!(PyTypeError, "the array is on a GPU; copy it to the host with `.numpy()`")
    }

    /// In elements.
    #[getter]
    fn _strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.view.strides)
    }

    /// The elements from the first to the last, with any gaps.
    #[getter]
    fn _span(&self) -> usize {
        self.view.span
    }

    /// Any view within this one's span. The strides and the offset are in elements.
    fn _as_strided(&self, shape: Vec<usize>, strides: Vec<usize>, offset: usize) -> Result<Self> {
        let View { address, dtype, span, .. } = *self.view;
        let mut view = View::new("the view", address, dtype, shape.into(), strides.into())?;
        if view.shape.len() != view.strides.len() || view.span > span.saturating_sub(offset) {
            raise!(PyValueError, "a view with {view} at offset {offset} does not fit into {span} elements");
        }
        view.address += (offset.min(span) * dtype.bytes() as usize) as u64;
        Ok(self.with_view(view))
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        DlpackExporter::device(self).into()
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        export_dlpack(self, py, ExportRequest::parse(stream, max_version, dl_device, copy)?)
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let View { address, dtype, ref strides, span, .. } = *self.view;
        let Some(typestr) = dtype::spelling_of(dtype).typestr else {
            let message = format!("`__cuda_array_interface__` cannot describe {}; use DLPack", self.dtype());
            return Err(PyAttributeError::new_err(message));
        };
        self.make_ready(py, Stream::DEFAULT)?;
        let strides = PyTuple::new(py, strides.iter().map(|stride| stride * dtype.bytes() as usize))?;
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", self.shape(py)?)?;
        interface.set_item("strides", (!self.view.is_contiguous()).then_some(strides))?;
        interface.set_item("typestr", typestr)?;
        interface.set_item("data", (if span > 0 { address } else { 0 }, self.is_read_only()))?;
        // The protocol's number for the default stream.
        interface.set_item("stream", 1)?;
        Ok(interface)
    }
}

impl Array {
    /// The view must lie within this one's span.
    fn with_view(&self, view: View) -> Self {
        Self { view: view.into(), storage: self.storage.clone() }
    }

    /// Puts a consumer's stream behind the array's last use.
    fn make_ready(&self, py: Python, stream: Stream) -> Result<()> {
        let mut call = Call::on(py, Some(stream));
        call.array("array", self)?;
        call.run(|_| Ok(()))
    }

    fn to_dlpack<M: ManagedTensorBase>(&self) -> PyResult<Managed<M>> {
        let View { address, dtype, shape, strides, .. } = &*self.view;
        let mut tensor = Dynamic::new(&shape[..], &strides[..])
            .initialize_as::<M>(self.storage.clone())
            .map_err(|error| PyBufferError::new_err(error.to_string()))?;
        tensor
            .set_data(ptr::without_provenance_mut(*address as usize))
            .set_device(DlpackExporter::device(self))
            .set_dtype(dtype::spelling_of(*dtype).dlpack)
            .set_flags(self.flags())
            .map_err(|error| PyBufferError::new_err(error.to_string()))?;
        // SAFETY: the view lies within the storage, which the tensor keeps alive.
        Ok(unsafe { tensor.finish() })
    }
}

impl DlpackExporter for Array {
    fn device(&self) -> DLDevice {
        DLDevice::cuda(self.ordinal() as i32)
    }

    fn flags(&self) -> DlpackFlags {
        if self.is_read_only() { DlpackFlags::READ_ONLY } else { DlpackFlags::empty() }
    }

    fn prepare_export(&self, py: Python, request: &ExportRequest) -> PyResult<()> {
        let stream = match request.cuda_stream()? {
            CudaStreamRequest::NoSync => return Ok(()),
            CudaStreamRequest::Omitted | CudaStreamRequest::LegacyDefault => Stream::DEFAULT,
            CudaStreamRequest::PerThreadDefault => Stream::PER_THREAD,
            CudaStreamRequest::Pointer(handle) => Stream::from_handle(handle),
        };
        Ok(self.make_ready(py, stream)?)
    }

    fn export_legacy(&self, _: Python) -> PyResult<Managed<DLManagedTensor>> {
        self.to_dlpack()
    }

    fn export_versioned(&self, _: Python) -> PyResult<Managed<DLManagedTensorVersioned>> {
        self.to_dlpack()
    }
}
