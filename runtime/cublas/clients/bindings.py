"""Multiplies through nvmath-python's bindings, and fails unless numpy agrees. `tests/elsewhere` runs it."""

from typing import Any

import numpy as np
from cuda.bindings import driver
from nvmath import CudaDataType
from nvmath.bindings import cublas


def call(function: Any, *arguments: object) -> Any:
    status, *results = function(*arguments)
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return results[0] if results else None


def upload(array: np.ndarray) -> int:
    address = int(call(driver.cuMemAlloc, array.nbytes))
    call(driver.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)
    return address


def require(address: int, expected: np.ndarray) -> None:
    result = np.empty_like(expected)
    call(driver.cuMemcpyDtoH, result.ctypes.data, address, result.nbytes)
    np.testing.assert_array_equal(result, expected)


def main() -> None:
    handle, plain = cublas.create(), cublas.Operation.N
    (batch, m, n, k), rng = (3, 40, 24, 56), np.random.default_rng(0)
    # A column-major matrix is a row-major one with its axes exchanged.
    a, b = rng.integers(-2, 3, (batch, k, m)), rng.integers(-2, 3, (batch, n, k))
    factors = np.array([1, 0], "f4")
    alpha, beta = factors.ctypes.data, factors[1:].ctypes.data
    head = (handle, plain, plain, m, n, k, alpha)

    x, w, y = (upload(array.astype("f4")) for array in (a, b, np.ones((batch, n, m))))
    cublas.sgemm(*head, x, m, w, k, beta, y, m)
    require(y, (b[0] @ a[0]).astype("f4"))
    cublas.sgemm_strided_batched(*head, x, m, m * k, w, k, n * k, beta, y, m, m * n, batch)
    require(y, (b @ a).astype("f4"))

    half = CudaDataType.CUDA_R_16F
    halves = [[upload(matrix.astype("f2")) for matrix in array] for array in (a, b, np.ones((batch, n, m)))]
    xs, ws, ys = (upload(np.array(addresses, "u8")) for addresses in halves)
    method = (cublas.ComputeType.COMPUTE_32F, cublas.GemmAlgo.DEFAULT)
    cublas.gemm_batched_ex(*head, xs, half, m, ws, half, k, beta, ys, half, m, batch, *method)
    for address, expected in zip(halves[2], b @ a, strict=True):
        require(address, expected.astype("f2"))
    cublas.destroy(handle)


if __name__ == "__main__":
    main()
