//! Reading another library's array, through DLPack or the CUDA array interface.

use std::ptr;

use dlpark::{
    AllocationDeleter, DlpackFlags,
    ffi::{DLDevice, DLDeviceType},
    python::{
        DlpackStream, ImportedDlpack, StreamArg,
        consumer::{exchange::ExchangeApi, stream},
        dlpack_device, from_dlpack,
    },
};
use kernelpack::{DType, TensorLayout};
use pyo3::{
    exceptions::{PyBufferError, PyTypeError},
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::PyDict,
};

use crate::{
    driver::{self, Stream},
    dtype,
    error::{Result, raise},
    view::{Axes, View, dense_strides},
};

pub struct Foreign {
    pub view: Box<View>,
    /// The GPU's ordinal, or `None` in the host's memory.
    pub device: Option<usize>,
    pub readiness: Readiness,
    pub is_read_only: bool,
    /// With DLPack this keeps the memory alive. With the array interface the object does.
    _deleter: Option<AllocationDeleter>,
}

/// Where an array's values can be used without a wait.
#[derive(Clone, Copy)]
pub enum Readiness {
    Everywhere,
    /// On the stream that its library works on at present.
    OnCurrent(Stream),
    /// On the stream that we asked for, since its library does not say where it works.
    OnRequested(Stream),
}

impl Foreign {
    /// `name` is what errors call it. `fallback` is requested of a library that names no stream, and must be live.
    pub fn import(name: &str, object: &Bound<PyAny>, fallback: Stream) -> Result<Self> {
        let py = object.py();
        let foreign = if let Some(torch) = torch_of(object)? {
            Self::from_torch(name, &torch, object)?
        } else if let Some(foreign) = Self::from_exchange(name, object)? {
            foreign
        } else if let Some(interface) = usable_interface(object)? {
            Self::from_interface(name, &interface)?
        } else if object.hasattr(intern!(py, "__dlpack__"))? {
            let is_on_gpu = gpu_of(name, dlpack_device(object.as_borrowed())?)?.is_some();
            let request = is_on_gpu.then_some(Request(Some(fallback)));
            Self::from_dlpack(name, request_dlpack(object, request)?, Readiness::OnRequested(fallback))?
        } else {
            let kind = object.get_type().name()?;
            raise!(
                PyTypeError,
                "`{name}` is of type {kind}, which has neither `__dlpack__` nor `__cuda_array_interface__`"
            );
        };
        let View { address, dtype, span, .. } = *foreign.view;
        if span > 0 && address == 0 {
            raise!(PyValueError, "`{name}` has a null pointer");
        } else if span > 0 && !address.is_multiple_of(dtype.bytes().into()) {
            raise!(PyValueError, "`{name}` is at {address:#x}, which is not aligned to its elements");
        }
        Ok(foreign)
    }

    fn from_torch(name: &str, torch: &Bound<PyAny>, tensor: &Bound<PyAny>) -> Result<Self> {
        let py = tensor.py();
        if tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            && torch.call_method0(intern!(py, "is_grad_enabled"))?.is_truthy()?
        {
            raise!(
                PyValueError,
                "`{name}` requires gradients, and kernelpack has no backward pass; detach it, or use `torch.no_grad()`"
            );
        }
        // DLPack leaves that mark out.
        if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            raise!(PyValueError, "`{name}` is a negated view; call its `resolve_neg()`");
        }
        if let Some(foreign) = Self::from_exchange(name, tensor)? {
            return Ok(foreign);
        }
        // Older releases tell their stream through neither protocol.
        let tensor = tensor.call_method0("detach")?;
        let Some(ordinal) = gpu_of(name, dlpack_device(tensor.as_borrowed())?)? else {
            return Self::from_dlpack(name, request_dlpack(&tensor, None)?, Readiness::Everywhere);
        };
        let stream = parse_stream(&torch.getattr("cuda")?.call_method1("current_stream", (ordinal,))?)?;
        Self::from_dlpack(name, request_dlpack(&tensor, Some(Request(None)))?, Readiness::OnCurrent(stream))
    }

    /// Through DLPack's table of C functions, which is the quickest way, and tells the stream.
    fn from_exchange(name: &str, object: &Bound<PyAny>) -> Result<Option<Self>> {
        let Some(api) = ExchangeApi::from_object(object.as_borrowed())? else { return Ok(None) };
        let (tensor, stream) = api.import_managed_no_sync(object.as_borrowed())?.into_parts();
        let readiness = Readiness::OnCurrent(Stream::from_handle(stream.addr()));
        Self::from_dlpack(name, ImportedDlpack::Versioned(tensor), readiness).map(Some)
    }

    fn from_dlpack(name: &str, imported: ImportedDlpack, readiness: Readiness) -> Result<Self> {
        let tensor =
            imported.validate().map_err(|error| PyBufferError::new_err(format!("`{name}`: {error}")))?;
        let (given, device, flags) = (tensor.dtype(), gpu_of(name, tensor.device())?, imported.flags());
        if device.is_some() && flags.contains(DlpackFlags::IS_COPIED) {
            raise!(PyBufferError, "the library of `{name}` could only give a copy of it");
        }
        let words = || format!("`{name}` has DLPack's type {} of {} bits", given.code.0, given.bits);
        let dtype = dtype::find(|one| one.dlpack.matches(given), words)?;
        let address = (tensor.data_ptr().expose_provenance() as u64).wrapping_add(tensor.byte_offset());
        let view = view_of(name, address, dtype, tensor.shape(), tensor.strides())?;
        let is_read_only = flags.contains(DlpackFlags::READ_ONLY);
        Ok(Self { view, device, readiness, is_read_only, _deleter: Some(imported.into_deleter()) })
    }

    fn from_interface(name: &str, interface: &Bound<PyAny>) -> Result<Self> {
        let Interface { shape, typestr, data: (address, is_read_only), strides, stream, mask } =
            interface.extract().map_err(|error| {
                PyTypeError::new_err(format!("`{name}` has a malformed `__cuda_array_interface__`: {error}"))
            })?;
        let dtype =
            dtype::find(|one| one.typestr == Some(&typestr), || format!("`{name}` is of type {typestr}"))?;
        let bytes = i64::from(dtype.bytes());
        if mask.is_some() {
            raise!(PyValueError, "`{name}` has a mask, which kernelpack cannot apply");
        } else if strides.iter().flatten().any(|stride| stride % bytes != 0) {
            raise!(PyValueError, "`{name}` has strides that are not whole elements");
        }
        let strides = strides.map(|all| Vec::from_iter(all.iter().map(|stride| stride / bytes)));
        let view = view_of(name, address, dtype, &shape, strides.as_deref())?;
        let readiness =
            stream.map_or(Readiness::Everywhere, |one| Readiness::OnCurrent(Stream::from_handle(one)));
        Ok(Self { device: Some(find_gpu(name, &view)?), view, readiness, is_read_only, _deleter: None })
    }
}

/// The dictionary of `__cuda_array_interface__`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Interface {
    shape: Vec<i64>,
    typestr: String,
    data: (u64, bool),
    /// In bytes.
    #[pyo3(default)]
    strides: Option<Vec<i64>>,
    #[pyo3(default)]
    stream: Option<usize>,
    #[pyo3(default)]
    mask: Option<Py<PyAny>>,
}

/// An object's array interface, unless DLPack would serve better: that has every type, and orders the streams.
fn usable_interface<'py>(object: &Bound<'py, PyAny>) -> Result<Option<Bound<'py, PyAny>>> {
    let py = object.py();
    let interface = object.getattr_opt(intern!(py, "__cuda_array_interface__"));
    if !object.hasattr(intern!(py, "__dlpack__"))? {
        return Ok(interface?);
    }
    let is_complete = |interface: &Bound<PyAny>| {
        let has_type = |typestr: &str| dtype::find(|one| one.typestr == Some(typestr), String::new).is_ok();
        interface.extract::<Interface>().is_ok_and(|one| one.stream.is_some() && has_type(&one.typestr))
    };
    Ok(interface.ok().flatten().filter(is_complete))
}

/// The module `torch`, if the object is one of its tensors.
fn torch_of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = object.py();
    let modules = MODULES.import(py, "sys", "modules")?;
    let Some(torch) = modules.get_item(intern!(py, "torch"))? else { return Ok(None) };
    let Some(class) = torch.getattr_opt(intern!(py, "Tensor"))? else { return Ok(None) };
    Ok(object.is_instance(&class)?.then_some(torch))
}

/// The `stream` argument of `__dlpack__`. `None` asks for no ordering.
struct Request(Option<Stream>);

// SAFETY: it is made only for arrays on a GPU, of a stream that lives through the import.
unsafe impl DlpackStream for Request {
    fn as_python_arg(&self, _: Python, _: DLDevice) -> PyResult<StreamArg> {
        Ok(self.0.map_or_else(stream::no_sync, |one| stream::cuda(ptr::without_provenance_mut(one.handle()))))
    }
}

fn request_dlpack(object: &Bound<PyAny>, request: Option<Request>) -> PyResult<ImportedDlpack> {
    let py = object.py();
    match from_dlpack(object.as_borrowed(), request.as_ref().map(|one| one as _), None) {
        // Libraries from before DLPack 1.0 do not know the argument that asks for it.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            let arguments = PyDict::new(py);
            if let Some(Request(stream)) = request {
                arguments.set_item("stream", stream.map_or(-1, |one| one.handle().max(1) as isize))?;
            }
            from_dlpack(object.call_method("__dlpack__", (), Some(&arguments))?.as_borrowed(), None, None)
        }
        result => result,
    }
}

fn gpu_of(name: &str, device: DLDevice) -> Result<Option<usize>> {
    match device.device_type {
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => Ok(Some(device.device_id as usize)),
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Ok(None),
        DLDeviceType(other) => {
            raise!(PyValueError, "`{name}` is on a device of DLPack's type {other}, not on an NVIDIA GPU")
        }
    }
}

/// The array interface names no GPU, and anyone can write one. A wrong address would ruin the context.
fn find_gpu(name: &str, view: &View) -> Result<usize> {
    if view.span == 0 || view.address == 0 {
        return Ok(0);
    }
    let Some(ordinal) = driver::device_of(view.address)? else {
        raise!(PyValueError, "`{name}` is at {:#x}, which is not in the memory of a GPU", view.address);
    };
    if driver::device_of(view.address + view.bytes() as u64 - 1)? != Some(ordinal) {
        raise!(PyValueError, "`{name}` has {view}, and so ends beyond its memory");
    }
    Ok(ordinal)
}

fn view_of(
    name: &str,
    address: u64,
    dtype: DType,
    shape: &[i64],
    strides: Option<&[i64]>,
) -> Result<Box<View>> {
    let Some(shape) = shape.iter().map(|n| usize::try_from(*n).ok()).collect::<Option<Axes>>() else {
        raise!(PyValueError, "`{name}` has a negative extent");
    };
    let strides = match strides {
        None => dense_strides(&shape, TensorLayout::Nchw),
        Some(given) if given.len() != shape.len() => {
            raise!(PyValueError, "`{name}` has {} axes and {} strides", shape.len(), given.len())
        }
        Some(given) if given.iter().zip(&shape).any(|(&stride, &n)| stride < 0 && n > 1) => {
            raise!(PyValueError, "`{name}` has a negative stride; make a contiguous copy of it")
        }
        Some(given) => given.iter().map(|stride| stride.unsigned_abs() as usize).collect(),
    };
    View::new(name, address, dtype, shape, strides).map(Box::new)
}

/// A `stream` argument: a handle, or a stream of PyTorch, CuPy or cuda.core.
pub fn parse_stream(stream: &Bound<PyAny>) -> Result<Stream> {
    let py = stream.py();
    let handle = if let Some(protocol) = stream.getattr_opt(intern!(py, "__cuda_stream__"))? {
        if protocol.is_callable() { protocol.call0()? } else { protocol }.get_item(1)?
    } else {
        let torch = stream.getattr_opt(intern!(py, "cuda_stream"))?;
        torch.or(stream.getattr_opt(intern!(py, "ptr"))?).unwrap_or_else(|| stream.clone())
    };
    match handle.extract() {
        Ok(handle) => Ok(Stream::from_handle(handle)),
        Err(_) => {
            raise!(PyTypeError, "`stream` is {}, but must be a CUDA stream or its handle", stream.repr()?)
        }
    }
}
