"""The functions that stand for PyTorch's layers in a compiled graph. Each takes values with any strides."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from ._angles import Angles
from ._values import (
    Value,
    beside,
    channels_last,
    dense_strides,
    download,
    empty,
    in_order,
    ones,
    order_of,
    reshape,
    row_major,
    strides_of,
    upload,
    view,
)

# The arguments of layers that are values on the GPU, all of one type.
OPERANDS = {"input", "weight", "bias", "residual", "key", "value", "mask", "up"}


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
        bias=None if bias is None else _as_vector(bias),
        residual=None if residual is None else in_order(reshape(residual, shape), order),
        **options,
    )
    return result if final_shape is None else reshape(result, final_shape)


def gated_product(
    input: Value, weight: Value, final_shape: Sequence[int] | None, bias: Value | None = None, **options: Any
) -> Value:
    """The gate's columns and the up projection's alternate in the weight. All but the last of `final_shape` count."""
    shape = (input.shape[0], weight.shape[1] // 2)
    result = _native.gated_matmul(_as_rows(input), weight, out=empty(input, shape, (0, 1)), bias=bias, **options)
    return result if final_shape is None else reshape(result, (*final_shape[:-1], shape[1]))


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


def attention(input: Value, key: Value, value: Value, mask: Value | None, **options: Any) -> Value:
    """All are `[batch, heads, tokens, dim]`. In the result a token's heads are neighbours, for the next product."""
    if mask is not None:
        mask = _with_contiguous_rows(view(Tensor.expand, mask, (*mask.shape[:-1], key.shape[2])))
    q, k, v = map(_with_contiguous_rows, (input, key, value))
    out = empty(q, tuple(q.shape), (0, 2, 1, 3))
    return _native.attention(q, k, v, out=out, layout="bhsd", mask=mask, **options)


def norm(
    input: Value,
    weight: Value | None,
    is_centred: bool,
    axes: int,
    epsilon: float | Tensor,
    bias: Value | None = None,
    residual: Value | None = None,
    keeps_sum: bool = False,
) -> Value | tuple[Value, Value]:
    """Over so many of the last axes. If it `keeps_sum`, it also returns the input plus the residual."""
    rows = _as_rows(input, axes)
    shape = tuple(rows.shape)
    if weight is None:
        weight = ones(rows, shape[1])
    total = empty(rows, shape, (0, 1)) if keeps_sum else None
    normalise: Any = _native.layer_norm if is_centred else _native.rms_norm
    result = normalise(
        rows,
        _as_vector(weight),
        out=empty(rows, shape, (0, 1)),
        bias=None if bias is None else _as_vector(bias),
        residual=None if residual is None else in_order(reshape(residual, shape), (0, 1)),
        sum=total,
        epsilon=float(epsilon),
    )
    result = reshape(result, input.shape)
    return result if total is None else (result, reshape(total, input.shape))


def softmax(input: Value) -> Value:
    rows = _as_rows(input)
    return reshape(_native.softmax(rows, out=empty(rows, tuple(rows.shape), (0, 1))), input.shape)


def argmax(input: Value, keepdim: bool) -> Value:
    rows = _as_rows(input)
    indices = _native.argmax(rows, out=empty(rows, (rows.shape[0],), (0,), torch.int32))
    indices = indices.long() if isinstance(indices, Tensor) else upload(download(indices).long())
    return reshape(indices, (*input.shape[:-1], *[1] * keepdim))


def gate(input: Value, up: Value, activation: Any) -> Value:
    gates, ups = _as_rows(input), _as_rows(up)
    if strides_of(gates) != strides_of(ups):
        gates, ups = in_order(gates, (0, 1)), in_order(ups, (0, 1))
    out = empty(gates, tuple(gates.shape), (0, 1))
    return reshape(_native.gate(gates, ups, out=out, activation=activation), input.shape)


def embedding(weight: Value, ids: Tensor) -> Value:
    """An id outside the table is an error on the host. On the GPU that would take a wait, so there it gives zeros."""
    entries, columns = weight.shape
    if not ids.is_cuda and not 0 <= ids.min() <= ids.max() < entries:
        raise IndexError(f"an embedding has ids from {ids.min()} to {ids.max()}, but its table has {entries} rows")
    narrow = ids.clamp(-1, entries).int().contiguous()
    out = empty(weight, (*ids.shape, columns), row_major(ids.dim() + 1))
    return _native.embedding(beside(weight, narrow), _as_rows(weight), out=out)


def rope(input: Value, angles: Angles, **options: Any) -> Value:
    """The angles are broadcast against all axes but the last. The result's axes are in memory as the input's are."""
    rank = len(input.shape)
    order = (*order_of(input.shape[:-1], strides_of(input)[:-1]), rank - 1)
    x, sizes = view(Tensor.permute, input, order), angles.sizes(order)
    # To the kernel, those axes are heads whose values are contiguous and share their angles. The others are tokens.
    shape, dense, axes = tuple(x.shape), dense_strides(tuple(x.shape), row_major(rank)), rank - 1
    while axes and sizes[axes - 1] == 1 and (shape[axes - 1] == 1 or strides_of(x)[axes - 1] == dense[axes - 1]):
        axes -= 1
    heads = reshape(_as_rows(x, rank - axes), (1, prod(shape[:axes]), -1, shape[-1]))
    out = empty(heads, tuple(heads.shape), row_major(4))
    result = _native.rope(heads, *angles.operands(heads, order, shape[:axes]), out=out, **options)
    return view(Tensor.permute, reshape(result, shape), [order.index(axis) for axis in range(rank)])


LAYERS = (
    *(convolution, product, gated_product, pooling, adaptive_pooling),
    *(attention, norm, softmax, argmax, gate, embedding, rope),
)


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


def interleaved_weight(weights: Sequence[Tensor], columns: Sequence[slice]) -> Tensor:
    """Some columns of each of two weights, in turn. Each column is contiguous."""
    return torch.stack([weight.T[part] for weight, part in zip(weights, columns)], 1).flatten(0, 1).contiguous().T


def interleaved_bias(biases: Sequence[Tensor | None], columns: Sequence[slice]) -> Tensor:
    parts = [None if bias is None else bias.reshape(-1)[part] for bias, part in zip(biases, columns)]
    zeros = torch.zeros_like(next(part for part in parts if part is not None))
    return torch.stack([zeros if part is None else part for part in parts], 1).flatten()


def _as_vector(value: Value) -> Value:
    return in_order(value if len(value.shape) == 1 else reshape(value, (-1,)), (0,))


def _as_rows(value: Value, axes: int = 1) -> Value:
    """A matrix whose rows are so many of the last axes. They are contiguous, with any gaps between them."""
    rows = reshape(value, (-1, columns := prod(value.shape[-axes:])))
    return rows if strides_of(rows)[1] == 1 and strides_of(rows)[0] >= columns else in_order(rows, (0, 1))


def _with_contiguous_rows(value: Value) -> Value:
    return value if strides_of(value)[-1] == 1 else in_order(value, row_major(len(value.shape)))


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
