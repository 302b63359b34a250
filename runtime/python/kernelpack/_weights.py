"""Quantised weights, from the tensors of a checkpoint.

Each function takes arrays on the host, and keeps none of them. With one more axis in front they are those of experts.
"""

from typing import Any

import numpy
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import QuantizedWeights


def gguf_weights(tensor: ArrayLike, format: str, *, device: int = 0) -> QuantizedWeights:
    """From a GGUF tensor's bytes as `[n, bytes of a row]`, which is how the `gguf` package reads them.

    The format is "q4_0", "q8_0", "q4_k", "q5_k" or "q6_k".
    """
    blocks, (terms, size) = _matrices("tensor", tensor, "uint8"), _native.gguf_block(format)
    n, row = blocks.shape[-2:]
    if row % size:
        raise ValueError(f"`tensor` has rows of {row} bytes, but a block of {format} has {size}")
    return _arrange([blocks], "gguf", format, None, (n, row // size * terms), device)


def integer_weights(
    values: ArrayLike, scales: ArrayLike, zeros: ArrayLike, *, bits: int = 4, device: int = 0
) -> QuantizedWeights:
    """The weights `(values - zeros) * scales`, from uint8 values of `[n, k]`. The other two are `[n, groups]`."""
    values, scales = _matrices("values", values, "uint8"), _matrices("scales", scales, "float32")
    *experts, n, k = values.shape
    groups = scales.shape[-1]
    _require_shape("scales", scales, (*experts, n, groups))
    zeros = _require_shape("zeros", _matrices("zeros", zeros, "uint8"), scales.shape)
    return _arrange([values, zeros, scales], "plain", _format(bits), _group_size(k, groups), (n, k), device)


def gptq_weights(
    qweight: ArrayLike,
    qzeros: ArrayLike,
    scales: ArrayLike,
    g_idx: ArrayLike | None,
    *,
    group_size: int,
    bits: int = 4,
    checkpoint_format: str = "gptq",
    device: int = 0,
) -> QuantizedWeights:
    """From the tensors of a GPTQ layer. The keywords are those of its `quantization_config`.

    A `group_size` of -1 is all of k. The tensors cannot tell it: GPTQ allows a short last group, which is refused here.
    `g_idx` is `None` only if the layer has none. It is an error if it reorders the inputs, as it does with `desc_act`.
    """
    format, qweight = _format(bits), _matrices("qweight", qweight, "int32")
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ValueError(f'`checkpoint_format` is {checkpoint_format!r}, but must be "gptq" or "gptq_v2"')
    *experts, words, n = qweight.shape
    k = words * 32 // bits
    if group_size < 1 and group_size != -1:
        raise ValueError(f"`group_size` is {group_size}, but must be positive or -1")
    tensors = _with_factors(qweight, qzeros, scales, n, bits)
    if g_idx is not None:
        tensors.append(_require_shape("g_idx", _converted("g_idx", g_idx, "int32"), (*experts, k)))
    return _arrange(tensors, checkpoint_format, format, k if group_size == -1 else group_size, (n, k), device)


def awq_weights(qweight: ArrayLike, qzeros: ArrayLike, scales: ArrayLike, *, device: int = 0) -> QuantizedWeights:
    """From the tensors of a 4-bit AWQ layer, in AWQ's usual "gemm" version."""
    qweight = _matrices("qweight", qweight, "int32")
    k, words = qweight.shape[-2:]
    tensors = _with_factors(qweight, qzeros, scales, 8 * words, 4)
    return _arrange(tensors, "awq", "u4", _group_size(k, tensors[-1].shape[-2]), (8 * words, k), device)


def _with_factors(qweight: NDArray[Any], qzeros: ArrayLike, scales: ArrayLike, n: int, bits: int) -> list[NDArray[Any]]:
    """The three tensors of GPTQ or AWQ."""
    scales = _matrices("scales", scales, "float32")
    front = (*qweight.shape[:-2], scales.shape[-2])
    _require_shape("scales", scales, (*front, n))
    qzeros = _require_shape("qzeros", _matrices("qzeros", qzeros, "int32"), (*front, -(-n * bits // 32)))
    return [qweight, qzeros, scales]


def _arrange(
    tensors: list[NDArray[Any]], packing: str, format: str, group_size: int | None, sizes: tuple[int, int], device: int
) -> QuantizedWeights:
    are_experts = tensors[0].ndim == 3
    matrices = list(zip(*tensors, strict=True)) if are_experts else [tuple(tensors)]
    return _native.arrange(
        matrices,
        packing=packing,
        format=format,
        group_size=group_size,
        sizes=sizes,
        are_experts=are_experts,
        device=device,
    )


def _converted(name: str, tensor: ArrayLike, dtype: str) -> NDArray[Any]:
    """Scales may be any floats. Packed bits must have their own type, since converting would change them."""
    array = numpy.asarray(tensor)
    if array.dtype.name != dtype and not (dtype == "float32" and "float" in array.dtype.name):
        raise TypeError(f"`{name}` is {array.dtype}, but must be {dtype}")
    # Older releases of numpy give DLPack no array that is read-only, as a mapped file is.
    return numpy.require(array, dtype, ["C", "A", "W"])


def _matrices(name: str, tensor: ArrayLike, dtype: str) -> NDArray[Any]:
    array = _converted(name, tensor, dtype)
    if array.ndim not in (2, 3):
        raise ValueError(f"`{name}` has shape {array.shape}, but must have two axes, or three for experts")
    return array


def _require_shape(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if array.shape != shape:
        raise ValueError(f"`{name}` has shape {array.shape}, but must have {shape}")
    return array


def _format(bits: int) -> str:
    if bits not in (4, 8):
        raise ValueError(f"`bits` is {bits}, but must be 4 or 8")
    return f"u{bits}"


def _group_size(k: int, groups: int) -> int:
    if groups == 0 or k % groups:
        raise ValueError(f"`scales` has {groups} groups, which do not divide the k of {k}")
    return k // groups
