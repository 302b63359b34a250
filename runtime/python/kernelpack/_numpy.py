"""Moving numpy's arrays to the GPU and back."""

from typing import Any

import numpy
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from . import _native
from ._native import Array


def asarray(array: Any, *, device: int | None = None) -> Array:
    """Copies an array from the host to a GPU, by default the first. One that is on a GPU is shared, and not copied.

    The axes keep their order in memory, so a transposed or a channels-last array stays so.
    """
    is_foreign = hasattr(array, "__dlpack__") or hasattr(array, "__cuda_array_interface__")
    if isinstance(array, numpy.ndarray) or not is_foreign:
        array = _exportable(numpy.asarray(array))
    return _native.to_array(array, device)


def _exportable(array: NDArray[Any]) -> NDArray[Any]:
    """The array without gaps, and such that every release of numpy gives it to DLPack."""
    if array.dtype.kind not in "fiu" or array.itemsize > 8:
        raise TypeError(f"the array is of type {array.dtype}, and kernelpack takes only floats and integers")
    flags = array.flags
    if flags.forc and flags.writeable and flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="K")


def to_numpy(array: Array) -> NDArray[Any]:
    """This is `Array.numpy`."""
    if array.dtype.startswith("float8"):
        raise TypeError(f"numpy has no type for {array.dtype}")
    is_bfloat16 = array.dtype == "bfloat16"
    span: NDArray[Any] = numpy.empty(array._span, "uint16" if is_bfloat16 else array.dtype)
    _native.download(array, span)
    if is_bfloat16:
        span = (span.astype("uint32") << 16).view("float32")
    return as_strided(span, array.shape, [stride * span.itemsize for stride in array._strides])
