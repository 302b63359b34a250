"""Values on the GPU while a graph runs: CUDA tensors as they are, and our own arrays in place of CPU tensors."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _native
from .._native import Array

Value: TypeAlias = Tensor | Array
# Axes, from the outermost in memory to the innermost.
Order: TypeAlias = tuple[int, ...]


def row_major(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))


@lru_cache(maxsize=4096)
def dense_strides(shape: tuple[int, ...], order: Order) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def strides_of(value: Value) -> tuple[int, ...]:
    return value._strides if isinstance(value, Array) else value.stride()


def empty(like: Value, shape: tuple[int, ...], order: Order, dtype: torch.dtype | None = None) -> Value:
    """PyTorch allocates for CUDA tensors, since it knows their streams and graphs."""
    strides = dense_strides(shape, order)
    if isinstance(like, Array):
        return _native.empty(shape, dtype or like.dtype, device=like.device)._as_strided(shape, strides, 0)
    return like.new_empty_strided(shape, strides, dtype=dtype)


def ones(like: Value, count: int) -> Value:
    if isinstance(like, Array):
        return upload(torch.ones(count, dtype=getattr(torch, like.dtype), device="cpu"))
    return like.new_ones(count)


def in_order(value: Any, order: Order) -> Any:
    """The same values, without gaps and with exactly the strides of an order. It copies only if it must."""
    shape, strides = tuple(value.shape), strides_of(value)
    needed = dense_strides(shape, order)
    if strides == needed:
        return value
    if all(extent == 1 or one == other for extent, one, other in zip(shape, strides, needed)):
        return value._as_strided(shape, needed, 0) if isinstance(value, Array) else value.as_strided(shape, needed)
    if not isinstance(value, Array):
        return value.new_empty_strided(shape, needed).copy_(value)
    try:
        return _native.transform(value, out=empty(value, shape, order))
    except ValueError:
        # That kernel only swaps channels and pixels. Any other rearrangement is PyTorch's.
        return upload(in_order(download(value), order))


def as_traced(tensor: Tensor, order: Order) -> Tensor:
    """Autograd must not take it for a view, since it forbids a caller some changes to those."""
    result: Tensor = in_order(tensor, order)
    return result.detach()


def upload(tensor: Tensor) -> Array:
    return _native.to_array(in_order(tensor, order_of(tensor.shape, tensor.stride())), None)


def beside(value: Value, tensor: Tensor) -> Value:
    """A tensor as an operand of the kernel that takes a value."""
    return upload(tensor) if isinstance(value, Array) else tensor


def download(array: Array) -> Tensor:
    span = torch.empty(array._span, dtype=getattr(torch, array.dtype), device="cpu")
    _native.download(array, span)
    return span.as_strided(array.shape, array._strides)


def view(operator: Callable[..., Tensor], value: Value, *args: Any, **kwargs: Any) -> Value:
    """Applies one of PyTorch's views. For an array, a tensor without data works out the strides."""
    if not isinstance(value, Array):
        return operator(value, *args, **kwargs)
    result = operator(torch.empty_strided(value.shape, value._strides, device="meta"), *args, **kwargs)
    return value._as_strided(result.shape, result.stride(), int(result.storage_offset()))


def reshape(value: Value, shape: Sequence[int]) -> Value:
    try:
        return value.reshape(shape)
    except ValueError:
        # Unlike a tensor, an array does not copy itself.
        return in_order(value, row_major(len(value.shape))).reshape(shape)
