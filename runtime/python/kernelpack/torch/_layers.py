"""The functions that stand for PyTorch's layers in a compiled graph. Each takes values with any strides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from ._values import Value, channels_last, empty, in_order, reshape, row_major, strides_of


class Filters(NamedTuple):
    """A convolution's weight, which is channels-last."""

    weight: Value | _native.Prepared
    shape: tuple[int, ...]


def filters(weight: Value, is_constant: bool) -> Filters:
    weight = in_order(weight, channels_last(len(weight.shape)))
    return Filters(_native.prepare(weight) if is_constant else weight, tuple(weight.shape))


def convolution(
    input: Value,
    weight: Filters,
    is_transposed: bool,
    bias: Value | None = None,
    residual: Value | None = None,
    **options: Any,
) -> Value:
    order = channels_last(len(input.shape))
    channels = weight.shape[1] * options["groups"] if is_transposed else weight.shape[0]
    output_size: Any = _transposed_size if is_transposed else _output_size
    size = output_size(input.shape[2:], weight.shape[2:], **options)
    convolve: Any = _native.conv_transpose if is_transposed else _native.conv
    return convolve(
        in_order(input, order),
        weight.weight,
        out=empty(input, (input.shape[0], channels, *size), order),
        bias=None if bias is None else in_order(bias, (0,)),
        residual=None if residual is None else in_order(residual, order),
        **options,
    )


def product(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    final_shape: Sequence[int] | None = None,
    **options: Any,
) -> Value:
    """`mm` or `bmm`. With a `final_shape`, the result is reshaped to that, and the residual may have it too."""
    shape = (*input.shape[:-1], weight.shape[-1])
    order = row_major(len(shape))
    result = _native.matmul(
        _as_matrices(input),
        _as_matrices(weight),
        out=empty(input, shape, order),
        bias=None if bias is None else in_order(bias if len(bias.shape) == 1 else reshape(bias, shape[-1:]), (0,)),
        residual=None if residual is None else in_order(reshape(residual, shape), order),
        **options,
    )
    return result if final_shape is None else reshape(result, final_shape)


def pooling(input: Value, is_max: bool, window: Sequence[int], **options: Any) -> Value:
    order = channels_last(len(input.shape))
    out = empty(input, (*input.shape[:2], *_output_size(input.shape[2:], window, **options)), order)
    pool: Any = _native.max_pool if is_max else _native.avg_pool
    return pool(in_order(input, order), window, out=out, **options)


def adaptive_pooling(input: Value, is_max: bool, size: Sequence[int], keepdim: bool = True) -> Value:
    order = channels_last(len(input.shape))
    pool: Any = _native.adaptive_max_pool if is_max else _native.adaptive_avg_pool
    result = pool(in_order(input, order), size, out=empty(input, (*input.shape[:2], *size), order))
    return result if keepdim else reshape(result, input.shape[:2])


LAYERS = (convolution, product, pooling, adaptive_pooling)


def norm_scale(variance: Tensor, gamma: Tensor | None, epsilon: float) -> Tensor:
    """What a batch norm multiplies each channel by, in float32 at least."""
    scale = torch.rsqrt(variance.to(torch.promote_types(variance.dtype, torch.float32)) + epsilon)
    return scale if gamma is None else scale * gamma


def folded_weight(weight: Tensor, scale: Tensor, axis: int) -> Tensor:
    return (weight * scale.view(-1, *[1] * (weight.dim() - 1 - axis))).to(weight.dtype)


def folded_transposed_weight(weight: Tensor, scale: Tensor, groups: int) -> Tensor:
    """Its first axis has the input's channels of all groups, and its second the output's of one."""
    by_group = weight.unflatten(0, (groups, -1)) * scale.view(groups, 1, -1, *[1] * (weight.dim() - 2))
    return by_group.flatten(0, 1).to(weight.dtype)


def folded_bias(bias: Tensor | None, scale: Tensor, mean: Tensor, beta: Tensor | None, dtype: torch.dtype) -> Tensor:
    shift = -mean.to(scale.dtype) if bias is None else bias.reshape(-1) - mean.to(scale.dtype)
    return (shift * scale if beta is None else shift * scale + beta).to(dtype)


def _as_matrices(value: Value) -> Value:
    """A GEMM takes rows or columns that are contiguous, with any gaps between them."""
    (rows, columns), (row_stride, column_stride) = value.shape[-2:], strides_of(value)[-2:]
    fits = (column_stride == 1 and row_stride >= columns) or (row_stride == 1 and column_stride >= rows)
    return value if fits else in_order(value, row_major(len(value.shape)))


def _output_size(
    size: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int] = (0, 0, 0),
    padding_end: Sequence[int] | None = None,
    dilation: Sequence[int] = (1, 1, 1),
    upsample: Sequence[int] = (1, 1, 1),
    ceil_mode: bool = False,
    **_: object,
) -> list[int]:
    extents = []
    axes = zip(size, upsample, window, stride, padding, padding_end or padding, dilation)
    for extent, factor, taps, step, pad, pad_end, gap in axes:
        count = (extent * factor + pad + pad_end - gap * (taps - 1) - 1 + (step - 1) * ceil_mode) // step + 1
        # The last window may hang over the end, but not start in the padding.
        extents.append(count - (ceil_mode and (count - 1) * step >= extent + pad))
    return extents


def _transposed_size(
    size: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
    **_: object,
) -> list[int]:
    axes = zip(size, window, stride, padding, dilation, output_padding)
    return [(extent - 1) * step + gap * (taps - 1) + 1 - 2 * pad + more for extent, taps, step, pad, gap, more in axes]
