"""Rotary embedding. PyTorch has no operator for it, and models spell it in three ways:

    x * cos + join(-b, a) * sin
    join(a * cos - b * sin, b * cos + a * sin)
    complex(a, b) * turns

`a` and `b` are the two halves of `x`, or its even and its odd columns, and `join` puts two such together again.
Two halves of a dynamic size are not known to be alike, so a match adds guards for that.
"""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

from torch.fx import Node

from . import _layers
from ._angles import Angles
from ._casts import TRANSFORMER_TYPES, are_of_one_type, before_cast, cast_to
from ._matching import Layer, Matcher, require
from ._nodes import RESHAPES, are_equal_now, arguments_of, is_tensor, name_of, only_user, traced
from ._views import Pairs, is_slice, pairs_of, whole_of, width


class _Join(NamedTuple):
    first: Node
    second: Node
    is_interleaved: bool


def _as_join(node: Node) -> _Join | None:
    """Two tensors side by side along the last axis, or stacked behind it and flattened."""
    is_interleaved = name_of(node) in RESHAPES
    join = node.all_input_nodes[0] if is_interleaved else node
    if name_of(join) != ("stack" if is_interleaved else "cat") or (is_interleaved and not _is_flattened(node, join)):
        return None
    given, rank = arguments_of(join), traced(join).dim()
    is_pair = len(given["tensors"]) == 2 and given["dim"] % rank == rank - 1
    return _Join(given["tensors"][0], given["tensors"][1], is_interleaved) if is_pair else None


def _is_flattened(flat: Node, pairs: Node) -> bool:
    """Whether the shapes are `[..., 2 n]` and `[..., n, 2]`."""
    shape = traced(pairs).shape
    is_alike = len(shape) >= 2 and are_of_one_type(flat, pairs)
    return is_alike and are_equal_now([*traced(flat).shape, 2], [*shape[:-2], 2 * shape[-2], shape[-1]])


def _operands(node: Node, name: str) -> Iterator[tuple[Node, ...]]:
    """The two tensors of an `add`, a `sub` or a `mul`, in each order that gives the same."""
    operands: Any = node.args[:2]
    if name_of(node) == name and arguments_of(node).get("alpha", 1) == 1 and all(map(is_tensor, operands)):
        yield from [operands] if name == "sub" else permutations(operands)


def _products(node: Node, name: str) -> Iterator[tuple[Node, ...]]:
    """Each way to read a node as `a * b + c * d`, or as such a difference."""
    for terms in _operands(node, name):
        for first, second in product(*(_operands(term, "mul") for term in terms)):
            yield tuple(map(before_cast, (*first, *second)))


def _sum_with_a_quarter_turn(node: Node, _: dict[str, Any]) -> Layer | None:
    for x, cos, turned, sin in _products(node, "add"):
        if (join := _as_join(turned)) and name_of(join.first) == "neg":
            pairs = pairs_of(join.second, join.first.all_input_nodes[0], are_equal_now)
            if pairs and before_cast(pairs.whole) is x and pairs.is_interleaved == join.is_interleaved:
                return _layer(pairs, node, (cos, sin), wide_tables=True)
    return None


def _joined_sums(node: Node, _: dict[str, Any]) -> Layer | None:
    last = only_user(node) if name_of(node) == "stack" else node
    if last is None or (join := _as_join(last)) is None:
        return None
    for a, cos, b, sin in _products(join.first, "sub"):
        pairs = pairs_of(a, b, are_equal_now) if (b, cos, a, sin) in _products(join.second, "add") else None
        if pairs and pairs.is_interleaved == join.is_interleaved:
            return _layer(pairs, last, (cos, sin))
    return None


def _complex_product(node: Node, _: dict[str, Any]) -> Layer | None:
    real = only_user(node)
    last = only_user(real) if real and name_of(real) == "view_as_real" else None
    if not (real and last and name_of(last) in RESHAPES and _is_flattened(last, real)):
        return None
    for numbers, turns in _operands(node, "mul"):
        if name_of(numbers) == "view_as_complex" and traced(turns).is_complex():
            pairs = numbers.all_input_nodes[0]
            if name_of(pairs) in RESHAPES and _is_flattened(x := pairs.all_input_nodes[0], pairs):
                return _layer(Pairs(x, is_interleaved=True), last, (turns,))
    return None


def _layer(pairs: Pairs, last: Node, tables: tuple[Node, ...], wide_tables: bool = False) -> Layer:
    x = before_cast(pairs.whole)
    what = "the rotary embedding that it ends"
    require(traced(last).dtype in TRANSFORMER_TYPES, f"{what} is in {traced(last).dtype}")
    require(are_equal_now(traced(x).shape, traced(last).shape), f"{what} broadcasts its input")
    shapes, columns = [traced(table).shape for table in tables], width(x) if wide_tables else width(x) // 2
    fit = are_equal_now(shapes[0][-1:], [columns]) and are_equal_now(shapes[0], shapes[-1])
    require(fit, f"{what} has tables of unusual shapes")
    # Halves may be widened first, and narrowed again afterwards.
    last = cast_to(last, x) or last
    x, last = _with_the_rest(x if are_of_one_type(x, last) else pairs.whole, last)
    with last.graph.inserting_before(last):
        angles = last.graph.call_function(Angles, tables)
    arguments = {"input": x, "angles": angles, "interleaved": pairs.is_interleaved, "wide_tables": wide_tables}
    return Layer(_layers.rope, arguments, last, ["rope"])


def _with_the_rest(x: Node, last: Node) -> tuple[Node, Node]:
    """Some models rotate only the start of a head, and then append the rest. The kernel copies that."""
    user, head = only_user(last), whole_of(x)
    if user and head and (join := _as_join(user)) and join.first is last and whole_of(join.second) is head:
        parts = (x, 0), (join.second, width(x))
        is_in_place = all(is_slice(part, head, (start, 1), are_equal_now) for part, start in parts)
        if is_in_place and not join.is_interleaved and are_equal_now([width(user)], [width(head)]):
            return head, user
    return x, last


MATCHERS: dict[str, Matcher] = {
    "add": _sum_with_a_quarter_turn,
    **dict.fromkeys(["cat", "stack"], _joined_sums),
    "mul": _complex_product,
}
