"""Making one gated product of a gate and the linear layers that it joins."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from . import _layers
from ._fusion import DESCRIPTION
from ._nodes import are_equal, is_reshape_of_rows, traced
from ._views import have_same_values, is_view_or_part, pairs_of, width

# The gated kernels are fast only if a row of the input has a multiple of this.
VECTOR_BYTES = 16


class _Projection(NamedTuple):
    """Some columns of a product."""

    product: Node
    columns: slice
    # What it is reshaped to, as a linear layer on a batch of sequences is.
    final_shape: Any


def fuse_gates(graph: Graph, constants: Collection[Node], is_wanted: Callable[[Node], bool]) -> None:
    """The kernel takes its two weights interleaved, which pays only if they are constant."""
    for gate in [node for node in graph.nodes if node.target is _layers.gate and is_wanted(node)]:
        both = _projections(gate)
        first, second = (one.product for one in both)
        are_free = all(_is_linear_layer(one, constants) and _serves_only(gate, one) for one in (first, second))
        if are_free and _are_alike(first.kwargs, second.kwargs):
            _replace(gate, both)
    graph.eliminate_dead_code()


def _projections(gate: Node) -> list[_Projection]:
    """Each operand is a whole product, or the two are parts of one."""
    given: Any = gate.kwargs
    input, up, half = given["input"], given["up"], width(gate)
    for first, second in ((input, up), (up, input)):
        # The graph is compiled by now, so it is too late for guards.
        if isinstance(half, int) and (pairs := pairs_of(first, second, are_equal)):
            parts = [slice(0, None, 2), slice(1, None, 2)] if pairs.is_interleaved else [slice(half), slice(half, None)]
            return [_projection(pairs.whole, columns) for columns in (parts if first is input else reversed(parts))]
    return [_projection(operand, slice(None)) for operand in (input, up)]


def _projection(node: Node, columns: slice) -> _Projection:
    if is_reshape_of_rows(node):
        return _Projection(node.all_input_nodes[0], columns, node.args[1])
    return _Projection(node, columns, node.kwargs.get("final_shape"))


def _are_alike(first: Any, second: Any) -> bool:
    """Of the arguments of two products."""
    return first["alpha"] == second["alpha"] and have_same_values(first["input"], second["input"])


def _is_linear_layer(node: Node, constants: Collection[Node]) -> bool:
    if node.target is not _layers.product or {"residual", "activation"} & node.kwargs.keys():
        return False
    given: Any = node.kwargs
    input = traced(given["input"])
    is_constant = all(one in constants for one in (given["weight"], given.get("bias")) if one is not None)
    is_aligned = are_equal([input.shape[-1] * input.itemsize % VECTOR_BYTES], [0])
    # The shipped packs have no gated kernels for that.
    is_tf32 = given["tf32"] and input.dtype == torch.float32
    return input.dim() == 2 and is_constant and is_aligned and not is_tf32


def _serves_only(gate: Node, node: Node) -> bool:
    """Otherwise a product would have to be made all the same."""
    return all(user is gate or (is_view_or_part(user) and _serves_only(gate, user)) for user in node.users)


def _replace(gate: Node, both: list[_Projection]) -> None:
    first, columns = both[0], [one.columns for one in both]
    arguments = {name: first.product.kwargs[name] for name in ("input", "alpha")}
    arguments |= {"activation": gate.kwargs["activation"], "final_shape": first.final_shape}
    with gate.graph.inserting_before(gate):
        for name, interleave in (("weight", _layers.interleaved_weight), ("bias", _layers.interleaved_bias)):
            operands = [one.product.kwargs.get(name) for one in both]
            if any(operands):
                arguments[name] = gate.graph.call_function(interleave, (operands, columns))
        fused = gate.graph.call_function(_layers.gated_product, kwargs=arguments)
    nodes = dict.fromkeys([*(one.product for one in both), gate])
    fused.meta = {"val": traced(gate), DESCRIPTION: " + ".join(node.meta[DESCRIPTION] for node in nodes)}
    gate.replace_all_uses_with(fused)
