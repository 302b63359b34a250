"""Questions about the nodes of an ATen graph. Only `are_equal_now` adds guards, which make a graph less dynamic."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._values import Order, order_of

RESHAPES = ("view", "_unsafe_view")


def name_of(node: Node) -> str:
    """That of its ATen operator, without the overload. Other nodes have none."""
    operator = node.target
    is_aten = isinstance(operator, torch._ops.OpOverload) and operator.namespace == "aten"
    return operator.overloadpacket.__name__ if is_aten else ""  # type: ignore[union-attr]


def arguments_of(node: Node) -> dict[str, Any]:
    """All of an operator's arguments by name, with the defaults."""
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {one.name: one.default_value for one in declared}
    return defaults | {one.name: value for one, value in zip(declared, node.args)} | dict(node.kwargs)


def traced(node: Node) -> Any:
    """What it gave while tracing. A tensor has a shape, strides, a type and a device, but no data."""
    return node.meta.get("val")


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def is_tensor(argument: object) -> bool:
    return isinstance(argument, Node) and isinstance(traced(argument), torch.Tensor)


def is_view(node: Node) -> bool:
    return name_of(node) == "_unsafe_view" or getattr(node.target, "is_view", False)


def is_reshape_of_rows(node: Node) -> bool:
    """Whether it is a view that changes neither the type nor the last axis."""
    if name_of(node) not in RESHAPES:
        return False
    new, old = traced(node), traced(node.all_input_nodes[0])
    return new.dtype == old.dtype and are_equal(new.shape[-1:], old.shape[-1:])


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two lists of sizes are equal for all inputs."""
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in zip(first, second))


def are_equal_now(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether they are for the inputs that were traced. If so, any for which they are not get another graph."""
    now = examples(first)
    return None not in now and now == examples(second) and all(a == b for a, b in zip(first, second))


def are_laid_out_alike(first: Any, second: Any, axes: int) -> bool:
    """Of two tensors, along so many of their first axes. The stride of an axis of extent 1 does not count."""
    strides = zip(first.shape[:axes], first.stride(), second.stride())
    is_in_step = all(are_equal([extent], [1]) or are_equal([one], [other]) for extent, one, other in strides)
    return first.dim() == second.dim() and are_equal(first.shape[:axes], second.shape[:axes]) and is_in_step


def examples(sizes: Iterable[Any]) -> list[Any]:
    """Their values for the inputs that were traced, or None where they depend on data."""
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]


def traced_order(node: Node) -> Order | None:
    shape, strides = examples(traced(node).shape), examples(traced(node).stride())
    return None if None in shape + strides else order_of(shape, strides)
