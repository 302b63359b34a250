"""Computing once what depends only on a model's weights, and again when they change."""

import weakref
from collections import defaultdict
from collections.abc import Collection, Sequence
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from . import _layers
from ._angles import Angles
from ._nodes import is_view

# The values that are watched in a large weight, at least. A small one is watched whole.
SAMPLES = 1024


def is_weight(static_input: object) -> bool:
    """A parameter, or a vector such as a norm's statistics, which is watched whole. Any other buffer may be a cache."""
    return isinstance(static_input, torch.nn.Parameter) or (isinstance(static_input, Tensor) and static_input.dim() < 2)


def constants_of(graph: Graph, weights: Collection[int]) -> set[Node]:
    """The nodes whose values follow from those of the inputs at these positions."""
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    constants = {inputs[position] for position in weights}
    for node in graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_function = node.op == "call_function" and not is_random and not node.is_impure()
        # Another library's operator may read anything.
        is_known = getattr(node.target, "namespace", "aten") in ("aten", "prims")
        # Angles gather positions for each size of input that they meet.
        is_fixed = is_function and is_known and node.target is not Angles
        if is_fixed and node.all_input_nodes and constants.issuperset(node.all_input_nodes):
            constants.add(node)
    return constants


def hoist(graph: Graph, weights: Collection[int]) -> tuple[Graph, list[int]]:
    """Moves the constant operands of our layers into a graph of their own.

    Returns that, and the positions of the inputs that it takes. Its results become further inputs of `graph`.
    """
    constants, inputs = constants_of(graph, weights), [node for node in graph.nodes if node.op == "placeholder"]
    layers = [node for node in graph.nodes if node.target in _layers.LAYERS and node not in constants]
    operands = dict.fromkeys(operand for layer in layers for operand in layer.all_input_nodes)
    hoisted = [operand for operand in operands if operand in constants and not _is_weight_itself(operand)]

    preparation, copies, needed = Graph(), dict[Node, Node](), _with_ancestors(hoisted)
    for node in graph.nodes:
        if node in needed:
            copies[node] = preparation.node_copy(node, copies.__getitem__)
    preparation.output([copies[node] for node in hoisted])

    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for number, node in enumerate(hoisted):
            prepared = graph.placeholder(f"prepared_{number}")
            node.replace_all_uses_with(prepared, lambda user: user in layers)
    graph.eliminate_dead_code()
    return preparation, [position for position, node in enumerate(inputs) if node in needed]


def _is_weight_itself(node: Node) -> bool:
    """A kernel that reads a weight where it lies needs nothing prepared."""
    return node.op == "placeholder" or (is_view(node) and _is_weight_itself(node.all_input_nodes[0]))


def _with_ancestors(nodes: Sequence[Node]) -> set[Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


class Preparation:
    """Runs a graph on weights, unless it has the results for their present values.

    PyTorch uses one compiled graph for all modules that look alike, so there is an entry for each set of weights.
    """

    def __init__(self, graph: GraphModule, are_frozen: bool) -> None:
        self.graph, self.are_frozen = graph, are_frozen
        self.entries: dict[tuple[int, ...], _Entry] = {}

    def __call__(self, weights: Sequence[Tensor]) -> Sequence[Any]:
        key = tuple(map(id, weights))
        entry, versions = self.entries.get(key), [_version(weight) for weight in weights]
        is_capturing = any(weight.is_cuda for weight in weights) and torch.cuda.is_current_stream_capturing()
        if entry and entry.versions == versions and (self.are_frozen or is_capturing or entry.samples.are_current()):
            return entry.results
        self.entries.pop(key, None)
        # Nothing in an entry may keep the weights' own objects alive.
        detached = [weight.detach() for weight in weights]
        results = self.graph(*detached)
        # What a capture computes does not exist until its graph has run.
        if not is_capturing:
            references = [weakref.ref(weight, lambda _: self.entries.pop(key, None)) for weight in weights]
            self.entries[key] = _Entry(results, versions, _Samples(detached), references)
            # The next call may be on another stream.
            for device in {weight.device for weight in weights if weight.is_cuda}:
                torch.cuda.current_stream(device).synchronize()
        return results


def _version(weight: Tensor) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


class _Samples:
    """Some values of each weight.

    PyTorch counts most changes of a tensor, but not those through `.data` or numpy, those in inference mode, or a
    batch norm's of its own statistics. To compare every value would take as long as running a small batch.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.views = defaultdict[object, list[Tensor]](list)
        for weight in weights:
            if weight.numel() > 0:
                self.views[weight.device, weight.dtype].append(_sample(weight))
        self.values = self.read()

    def read(self) -> list[Tensor]:
        # As bytes, so that a NaN equals itself.
        return [torch.cat(views).view(torch.uint8) for views in self.views.values()]

    def are_current(self) -> bool:
        return all(map(torch.equal, self.read(), self.values))


def _sample(weight: Tensor) -> Tensor:
    """A view with a value in each row or filter. Its step shares no factor with their length, so the columns vary."""
    axes = [(extent, stride) for extent, stride in zip(weight.shape, weight.stride()) if extent > 1]
    span = 1 + sum((extent - 1) * stride for extent, stride in axes)
    step = max(1, min(span // SAMPLES, max((stride for _, stride in axes), default=1)))
    while gcd(step, span) > 1:
        step -= 1
    return weight.as_strided([(span - 1) // step + 1], [step])


class _Entry(NamedTuple):
    results: Sequence[Any]
    versions: list[tuple[int, int]]
    samples: _Samples
    # Their callbacks drop the entry when a weight goes.
    references: list[weakref.ReferenceType[Tensor]]
