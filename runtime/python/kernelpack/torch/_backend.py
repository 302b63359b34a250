"""The entry point for `torch.compile`, and the account of what runs where."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import Graph, GraphModule, Node

from . import _layers, _placement
from ._fusion import DESCRIPTION, fuse
from ._gating import fuse_gates
from ._nodes import is_view, name_of, traced
from ._weights import Preparation, constants_of, hoist, is_weight


@dataclass
class Report:
    """The operators that compiled graphs have run, in order. Views are left out, since they compute nothing."""

    ran: list[str] = field(default_factory=list)
    """One item for each call of a pack's operation, such as "convolution + batch_norm + relu"."""
    left: list[str] = field(default_factory=list)
    """One item for each operator that PyTorch ran. A layer's also says why."""

    def __str__(self) -> str:
        lines = []
        for title, items in (("Ran on kernelpack", self.ran), ("Left to PyTorch", self.left)):
            lines.append(f"{title}:" if items else f"{title}: nothing")
            lines += [f"{count:5}  {item}" for item, count in Counter(items).most_common()]
        return "\n".join(lines)


_report: ContextVar[Report | None] = ContextVar("report", default=None)


@contextmanager
def explain() -> Iterator[Report]:
    """Fills a report with all that this thread's compiled graphs run in the block."""
    token = _report.set(report := Report())
    try:
        yield report
    finally:
        _report.reset(token)


class _Options(NamedTuple):
    frozen_weights: bool = False
    gated_products: bool | None = None

    def wants_gated_product(self, gate: Node) -> bool:
        return _placement.is_on_host(gate) if self.gated_products is None else self.gated_products


def backend(
    graph: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `backend="kernelpack"` names.

    `options={"frozen_weights": True}` promises that weights change only in the ways that PyTorch counts, so that
    calls need not look at their values.

    `options={"gated_products": True}` runs the two linear layers in front of a gate as one kernel with it, from an
    interleaved copy of their weights. That is the default for CPU tensors, whose weights are copied to the GPU anyway.
    """
    options = dict(options or {})
    chosen = _Options(**{name: options.pop(name) for name in _Options._fields if name in options})
    if options:
        known = " and ".join(f"`{name}`" for name in _Options._fields)
        raise ValueError(f"kernelpack's options are {known}, and it was given {', '.join(options)}")
    for_inference = partial(_compile, options=chosen)
    return aot_autograd(fw_compiler=_for_training, inference_compiler=for_inference)(graph, example_inputs)


def _for_training(graph: GraphModule, example_inputs: Sequence[Any]) -> Any:
    """It fails when it is called, since `torch.compile` wraps or hides an exception while it compiles."""

    def refuse(*_: Any) -> NoReturn:
        raise RuntimeError(
            "a result of this model requires gradients, and kernelpack has no backward pass; "
            "call it under `torch.no_grad()` or `torch.inference_mode()`"
        )

    return make_boxed_func(refuse)


def _compile(module: GraphModule, example_inputs: Sequence[Any], options: _Options) -> Any:
    # Parameters and buffers come as inputs, like any other. One that the model itself changes is no weight.
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    static = [at for at in metadata.static_input_indices if not metadata.input_info[at].mutates_data]
    fuse(module.graph)
    finished = None

    def run(*inputs: Any) -> Any:
        nonlocal finished
        # The examples do not tell a parameter from a buffer, but the first real inputs do.
        finished = finished or _finish(module, [at for at in static if is_weight(inputs[at])], options)
        return finished(inputs)

    return make_boxed_func(run)


def _finish(module: GraphModule, weights: Sequence[int], options: _Options) -> Callable[[Sequence[Any]], Any]:
    fuse_gates(module.graph, constants_of(module.graph, weights), options.wants_gated_product)
    graph = _placement.place(module.graph, constants_of(module.graph, weights))
    preparation, positions = hoist(graph, weights)
    prepare = Preparation(GraphModule(module, preparation), options.frozen_weights)
    forward, own_report = GraphModule(module, graph).forward, _describe(graph)

    def run(inputs: Sequence[Any]) -> Any:
        if (report := _report.get()) is not None:
            report.ran += own_report.ran
            report.left += own_report.left
        return forward(*inputs, *prepare([inputs[position] for position in positions]))

    return run


def _describe(graph: Graph) -> Report:
    report = Report()
    for node in graph.nodes:
        # An operator that writes in place is the first argument of one that makes it pure.
        is_wrapper = getattr(node.target, "__name__", "").startswith("auto_functionalized")
        operator: Any = node.args[0] if is_wrapper else node.target
        if node.target in _layers.LAYERS:
            report.ran.append(node.meta[DESCRIPTION])
        elif getattr(operator, "namespace", None) == "kernelpack":
            report.ran.append(operator.overloadpacket.__name__)
        elif hasattr(operator, "namespace") and not is_view(node) and not isinstance(traced(node), torch.SymInt):
            report.left.append(node.meta.get(DESCRIPTION) or name_of(node) or str(operator))
    return report
