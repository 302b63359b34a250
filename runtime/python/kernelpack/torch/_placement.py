"""Where each value lives, and in which layout.

Our layers give channels-last results on the GPU. PyTorch's operators were traced with other strides, which some of
them rely on, and for CPU tensors they need their operands on the host. So a value can be needed in three forms. Each
is made when it is first asked for, and so adjacent layers pass their values on untouched.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from . import _layers, _values
from ._nodes import RESHAPES, are_equal, are_laid_out_alike, is_tensor, name_of, traced, traced_order

# These mean the same whatever the strides of their input.
STRIDED_VIEWS = {"expand", "permute", "select", "slice", "squeeze", "t", "transpose", "unsqueeze"}
# Beside the pointwise operators, these take any strides, and give results without gaps.
TAKE_ANY_STRIDES = {"_to_copy", "cat", "constant_pad_nd", "hardswish", "upsample_bilinear2d", "upsample_nearest2d"}


def place(graph: Graph, constants: set[Node]) -> Graph:
    """A copy of the graph in which every node gets its operands as it needs them."""
    placer = _Placer(constants)
    for node in graph.nodes:
        placer.add(node)
    placer.graph.eliminate_dead_code()
    return placer.graph


def is_on_host(node: Node) -> bool:
    return traced(node).device.type == "cpu"


class _Placer:
    """The keys of its dictionaries are nodes of the old graph, and the values nodes of the new one."""

    def __init__(self, constants: set[Node]) -> None:
        self.graph = Graph()
        self.constants = constants
        # What our layers take: a `Value` with any strides.
        self.on_gpu: dict[Node, Node] = {}
        # A tensor on its own device, with any strides.
        self.tensors: dict[Node, Node] = {}
        # Whatever PyTorch would have there.
        self.as_traced: dict[Node, Node] = {}
        # Our layers, and views of their results.
        self.ours: set[Node] = set()

    def add(self, node: Node) -> None:
        if node.target in _layers.LAYERS:
            self.on_gpu[node] = self.add_layer(node)
            self.ours.add(node)
        elif node.target is operator.getitem and node.args[0] in self.ours:
            self.on_gpu[node] = self.graph.node_copy(node, self.on_gpu.__getitem__)
            self.ours.add(node)
        elif self.may_keep_layout(node):
            self.tensors[node] = self.graph.node_copy(node, self.tensor)
        else:
            self.as_traced[node] = self.tensors[node] = self.graph.node_copy(node, self.traced_value)
        if node.args and isinstance(node.args[0], Node) and node.args[0] in self.ours:
            self.add_view_on_gpu(node, self.on_gpu[node.args[0]])

    def add_layer(self, node: Node) -> Node:
        arguments: dict[str, Any] = {}
        for name, argument in node.kwargs.items():
            if name in _layers.OPERANDS and isinstance(argument, Node):
                arguments[name] = self.gpu_value(argument, is_on_host(node))
            else:
                arguments[name] = map_arg(argument, self.traced_value)
        if node.target is _layers.convolution:
            arguments["weight"] = self.call(
                _layers.filters, arguments["weight"], node.kwargs["weight"] in self.constants
            )
        layer = self.call(node.target, **arguments)  # type: ignore[arg-type]
        layer.meta = node.meta
        return layer

    def add_view_on_gpu(self, node: Node, source: Node) -> None:
        """Lets a view of our result go to our next layer without leaving the GPU."""
        name, (_, *rest) = name_of(node), node.args
        if name in ("alias", "clone", "detach") or (name == "as_strided" and _changes_nothing(node)):
            self.on_gpu[node] = source
        elif name in RESHAPES and isinstance(rest[0], list):
            self.on_gpu[node] = self.call(_values.reshape, source, *map_arg(rest, self.traced_value))
        elif name in STRIDED_VIEWS:
            arguments = map_arg(rest, self.traced_value)
            self.on_gpu[node] = self.call(_values.view, node.target, source, *arguments, **node.kwargs)
        else:
            return
        self.ours.add(node)

    def may_keep_layout(self, node: Node) -> bool:
        """Whether it is an operator that had better take and give our layout than PyTorch's."""
        takes_any = name_of(node) in TAKE_ANY_STRIDES or torch.Tag.pointwise in getattr(node.target, "tags", ())
        if not (takes_any and is_tensor(node) and traced(node).layout == torch.strided):
            return False
        is_relaid = any(self.tensors.get(one, one) is not self.as_traced.get(one) for one in node.all_input_nodes)
        return is_relaid and traced_order(node) is not None

    def gpu_value(self, node: Node, needs_upload: bool) -> Node:
        if node not in self.on_gpu:
            self.on_gpu[node] = self.call(_values.upload, self.tensor(node)) if needs_upload else self.tensor(node)
        return self.on_gpu[node]

    def tensor(self, node: Node) -> Node:
        if node not in self.tensors:
            value = self.on_gpu[node]
            self.tensors[node] = self.call(_values.download, value) if is_on_host(node) else value
        return self.tensors[node]

    def traced_value(self, node: Node) -> Node:
        if node not in self.as_traced:
            self.as_traced[node] = self.call(_values.as_traced, self.tensor(node), traced_order(node))
        return self.as_traced[node]

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        return self.graph.call_function(function, args, kwargs)


def _changes_nothing(as_strided: Node) -> bool:
    """PyTorch marks a result of one pixel as channels-last by giving its axes of extent 1 other strides."""
    new, old = traced(as_strided), traced(as_strided.all_input_nodes[0])
    return are_laid_out_alike(new, old, new.dim()) and are_equal([new.storage_offset()], [old.storage_offset()])
