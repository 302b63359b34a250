"""What a convolution can do as it reads its input, so that the padded or upsampled image is never stored."""

import operator
from typing import Any

import numpy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._matching import Layer
from ._nodes import are_equal, arguments_of, examples, name_of, traced


def with_prologue(layer: Layer) -> Layer:
    """A convolution that also stands for the operators in front of it."""
    if layer.arguments["is_transposed"]:
        return layer
    # The kernels pad what they have upsampled, so the padding is the nearer.
    for absorb in (_padding, _upsampling):
        layer = absorb(layer, layer.arguments["input"]) or layer
    return layer


def _behind(name: str, layer: Layer, **arguments: object) -> Layer:
    return Layer(layer.function, layer.arguments | arguments, layer.last, [name, *layer.names])


def _padding(layer: Layer, source: Node) -> Layer | None:
    """It is also how PyTorch traces `padding="same"` with an even window."""
    if name_of(source) != "constant_pad_nd":
        return None
    given, own = arguments_of(source), layer.arguments["padding"]
    # They come in pairs, from the last axis on. A negative one crops.
    margins = [*given["pad"], *[0] * (2 * len(own) - len(given["pad"]))]
    sizes = [traced(one) if isinstance(one, Node) else one for one in margins]
    if given["value"] != 0 or 0 in examples(traced(given["self"]).shape):
        return None
    if any(margins[2 * len(own) :]) or not all(statically_known_true(size >= 0) for size in sizes):
        return None

    def plus(first: Any, second: Any) -> Any:
        is_dynamic = isinstance(first, Node) or isinstance(second, Node)
        return source.graph.call_function(operator.add, (first, second)) if is_dynamic else first + second

    with source.graph.inserting_before(layer.last):
        start, end = (list(map(plus, own, reversed(margins[side : 2 * len(own) : 2]))) for side in (0, 1))
    return _behind("pad", layer, input=given["self"], padding=start, padding_end=end)


def _upsampling(layer: Layer, source: Node) -> Layer | None:
    """PyTorch traces a nearest upsampling as a lookup, with a vector of indices for each spatial axis."""
    if name_of(source) != "_unsafe_index":
        return None
    given = arguments_of(source)
    indices, shape = given["indices"], traced(given["self"]).shape
    if [index is None for index in indices] != [axis < 2 for axis in range(len(shape))]:
        return None
    factors = [_repetitions(indices[axis], shape[axis], len(shape) - 1 - axis) for axis in range(2, len(shape))]
    return None if None in factors else _behind("upsample", layer, input=given["self"], upsample=factors)


def _repetitions(index: Node, extent: Any, later_axes: int) -> int | None:
    """How often in a row the index names each pixel of its axis, if that is all that it does and sizes are static."""
    if not are_equal(traced(index).shape[1:], [1] * later_axes):
        return None
    while name_of(index) == "unsqueeze":
        index = index.all_input_nodes[0]
    numbers: list[Any] = []
    for name in ("_to_copy", "mul", "add", "arange"):
        is_plain = name == "_to_copy" or (traced(index).dtype == torch.float32 and "alpha" not in index.kwargs)
        if name_of(index) != name or not is_plain:
            return None
        numbers += [one for one in index.args if not isinstance(one, Node)]
        index = next(iter(index.all_input_nodes), index)
    if len(numbers) != 3 or not isinstance(extent, int):
        return None
    scale, offset, count = numbers
    factor = count // extent
    pixels = (numpy.arange(count, dtype="float32") + numpy.float32(offset)) * numpy.float32(scale)
    return factor if numpy.array_equal(pixels.astype(int), numpy.arange(extent).repeat(factor)) else None
