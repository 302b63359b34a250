"""Pre-tuned GPU kernels that need only the NVIDIA driver.

Operations take any GPU array that has DLPack or the CUDA array interface, without a copy, and run on the stream that
its library is working on. For whole models there is `torch.compile(model, backend="kernelpack")`.
"""

from ._native import (
    Array,
    Error,
    Operation,
    Prepared,
    __version__,
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    conv,
    conv_transpose,
    device_name,
    empty,
    empty_cache,
    load,
    matmul,
    max_pool,
    prepare,
    synchronize,
    transform,
)
from ._numpy import asarray
from ._recording import record

__all__ = [
    "Array",
    "Error",
    "Operation",
    "Prepared",
    "__version__",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "asarray",
    "avg_pool",
    "conv",
    "conv_transpose",
    "device_name",
    "empty",
    "empty_cache",
    "load",
    "matmul",
    "max_pool",
    "prepare",
    "record",
    "synchronize",
    "transform",
]
