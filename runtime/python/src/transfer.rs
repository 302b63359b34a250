//! Making arrays, and copies between them and the host.

use std::sync::Arc;

use kernelpack::TensorLayout;
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::{
    array::{Array, Storage},
    call::Call,
    device::Device,
    driver::{self, Stream},
    dtype,
    error::{Result, raise},
    foreign::Foreign,
    view::View,
};

/// A new array whose elements have not been set.
///
/// With `layout="nhwc"`, its second axis is the innermost in memory.
#[pyfunction]
#[pyo3(signature = (shape, dtype, *, layout = "nchw", device = 0, stream = None))]
pub fn empty(
    py: Python,
    shape: Vec<usize>,
    dtype: &Bound<PyAny>,
    layout: &str,
    device: usize,
    stream: Option<&Bound<PyAny>>,
) -> Result<Array> {
    let view = View::dense("the array", dtype::parse(dtype)?, &shape, layout.parse::<TensorLayout>()?)?;
    let mut call = Call::new(py, stream)?;
    call.settle("device", Device::open(py, device)?)?;
    call.allocate(view.into())
}

/// Borrows an array that is on a GPU, and uploads one that is on the host, with its strides and any gaps.
#[pyfunction]
pub fn to_array<'py>(object: &Bound<'py, PyAny>, device: Option<usize>) -> Result<Bound<'py, PyAny>> {
    let py = object.py();
    let array = if let Ok(array) = object.cast_exact::<Array>() {
        array.get().clone()
    } else {
        let foreign = Foreign::import("array", object, Stream::DEFAULT)?;
        let Some(ordinal) = foreign.device else {
            return upload(py, &foreign.view, Device::open(py, device.unwrap_or(0))?);
        };
        let (view, object, device) =
            (foreign.view.clone(), object.clone().unbind(), Device::open(py, ordinal)?);
        Array { view, storage: Arc::new(Storage::Borrowed { object, device, first_import: foreign.into() }) }
    };
    match (array.gpu().ordinal, device) {
        (on, Some(asked)) if on != asked => {
            raise!(PyValueError, "the array is on GPU {on}, not on GPU {asked}")
        }
        _ => array.into_bound_py_any(py).map_err(Into::into),
    }
}

pub fn upload<'py>(py: Python<'py>, host: &View, device: &'static Device) -> Result<Bound<'py, PyAny>> {
    let mut call = Call::on(py, None);
    call.settle("device", device)?;
    let out = call.new_output(host.clone().into())?;
    let (to, bytes) = (out.operand.view.address, host.bytes());
    // SAFETY: both arrays have so many bytes, and outlive the wait.
    copy(&call, bytes, |stream| unsafe { driver::cuMemcpyHtoDAsync_v2(to, host.address, bytes, stream) })?;
    call.finish(out)
}

/// Copies an array's bytes, with any gaps, to a contiguous one of that size on the host.
#[pyfunction]
pub fn download(array: &Array, out: &Bound<PyAny>) -> Result<()> {
    let mut call = Call::on(out.py(), None);
    let (from, host) = (call.array("array", array)?.view, Foreign::import("out", out, Stream::DEFAULT)?);
    let (to, bytes) = (&host.view, from.bytes());
    if host.device.is_some() || host.is_read_only || !to.is_contiguous() || to.bytes() != bytes {
        raise!(PyValueError, "`out` must be {bytes} contiguous and writable bytes on the host");
    }
    // SAFETY: both arrays have so many bytes, and outlive the wait.
    copy(&call, bytes, |stream| unsafe {
        driver::cuMemcpyDtoHAsync_v2(to.address, from.address, bytes, stream)
    })
}

/// Queues a copy on the call's stream, and waits for it.
fn copy(
    call: &Call,
    bytes: usize,
    start: impl FnOnce(Stream) -> kernelpack::Result<()> + Send,
) -> Result<()> {
    call.run(|queue| {
        if queue.is_capturing {
            raise!(
                PyRuntimeError,
                "an array cannot be copied to the host while its stream is being captured"
            );
        } else if bytes > 0 {
            start(queue.stream)?;
            // SAFETY: a queue's stream is live.
            unsafe { driver::cuStreamSynchronize(queue.stream)? };
        }
        Ok(())
    })
}
