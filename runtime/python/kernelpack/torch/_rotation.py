"""Rotary embedding. PyTorch has no operator for it, and models spell it in three ways:

| `x * cos + join(-b, a) * sin`                | Hugging Face's Llama, GPT-J and diffusers |
| `join(a * cos - b * sin, b * cos + a * sin)` | vLLM, torchtune and gpt-fast              |
| `complex(a, b) * turns`                      | Meta's Llama                              |

`a` and `b` are the two halves of `x`, or its even and its odd columns, and `join` puts two such together again.
"""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

from torch.fx import Node

from . import _layers
from ._angles import Angles
from ._casts import TYPES, before_cast, cast_to
from ._matching import Layer, Matcher, require
from ._nodes import RESHAPES, are_equal, arguments_of, examples, is_tensor, name_of, only_user, traced
from ._views import Pairs, is_slice, pairs_of, whole_of, width


class _Join(NamedTuple):
    first: Node
    second: Node
    is_interleaved: bool


def _as_join(node: Node) -> _Join | None:
    """Two tensors side by side along the last axis, or stacked behind it and flattened."""
    is_interleaved = name_of(node) in RESHAPES and _is_flattened(node, node.all_input_nodes[0])
    join = node.all_input_nodes[0] if is_interleaved else node
    if name_of(join) != ("stack" if is_interleaved else "cat"):
        return None
    given, rank = arguments_of(join), traced(join).dim()
    is_pair = len(given["tensors"]) == 2 and given["dim"] % rank == rank - 1
    return _Join(given["tensors"][0], given["tensors"][1], is_interleaved) if is_pair else None


def _is_flattened(flat: Node, pairs: Node) -> bool:
    """Whether the shapes are `[..., 2 n]` and `[..., n, 2]`."""
    shape = traced(pairs).shape
    is_alike = len(shape) >= 2 and traced(flat).dtype == traced(pairs).dtype
    return is_alike and are_equal([*traced(flat).shape, 2], [*shape[:-2], 2 * shape[-2], shape[-1]])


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
            _fix_widths(x, cos, sin, join.first, join.second)
            pairs = pairs_of(join.second, join.first.all_input_nodes[0])
            if pairs and before_cast(pairs.whole) is x and pairs.is_interleaved == join.is_interleaved:
                return _layer(pairs, node, width(x), cos, sin)
    return None


def _joined_sums(node: Node, _: dict[str, Any]) -> Layer | None:
    last = only_user(node) if name_of(node) == "stack" else node
    if last is None or (join := _as_join(last)) is None:
        return None
    for a, cos, b, sin in _products(join.first, "sub"):
        if (b, cos, a, sin) in _products(join.second, "add"):
            _fix_widths(a, b, cos, sin, whole_of(a) or a)
            if (pairs := pairs_of(a, b)) and pairs.is_interleaved == join.is_interleaved:
                return _layer(pairs, last, width(a), cos, sin)
    return None


def _complex_product(node: Node, _: dict[str, Any]) -> Layer | None:
    real = only_user(node)
    last = only_user(real) if real and name_of(real) == "view_as_real" else None
    if not (real and last and name_of(last) in RESHAPES and _is_flattened(last, real)):
        return None
    for numbers, turns in _operands(node, "mul"):
        if name_of(numbers) == "view_as_complex" and traced(turns).is_complex():
            pairs = numbers.all_input_nodes[0]
            if name_of(pairs) in RESHAPES:
                _fix_widths(x := pairs.all_input_nodes[0], turns)
                if _is_flattened(x, pairs):
                    return _layer(Pairs(x, is_interleaved=True), last, width(numbers), turns)
    return None


def _fix_widths(*nodes: Node) -> None:
    """With dynamic sizes, two halves are not known to be alike. A head's size does not vary, so this guards on it."""
    for node in nodes:
        for size in traced(node).shape[-1:]:
            if None not in examples([size]):
                int(size)


def _layer(pairs: Pairs, last: Node, columns: Any, *tables: Node) -> Layer:
    """The tables must have so many columns."""
    x = before_cast(pairs.whole)
    what = "the rotary embedding that it ends"
    require(traced(last).dtype in TYPES, f"{what} is in {traced(last).dtype}")
    require(are_equal(traced(x).shape, traced(last).shape), f"{what} broadcasts its input")
    shapes = [traced(table).shape for table in tables]
    fit = are_equal(shapes[0][-1:], [columns]) and are_equal(shapes[0], shapes[-1])
    require(fit, f"{what} has tables of unusual shapes")
    # Halves may be widened first, and narrowed again afterwards.
    last = cast_to(last, x) or last
    x, last = _with_the_rest(x if traced(x).dtype == traced(last).dtype else pairs.whole, last)
    with last.graph.inserting_before(last):
        angles = last.graph.call_function(Angles, tables)
    arguments = {"input": x, "angles": angles, "interleaved": pairs.is_interleaved}
    return Layer(_layers.rope, arguments | {"wide_tables": are_equal([columns], [width(pairs.whole)])}, last, ["rope"])


def _with_the_rest(x: Node, last: Node) -> tuple[Node, Node]:
    """Some models rotate only the start of a head, and then append the rest. The kernel copies that."""
    user, head = only_user(last), whole_of(x)
    if user and head and (join := _as_join(user)) and join.first is last and whole_of(join.second) is head:
        is_in_place = is_slice(x, head, 0) and is_slice(join.second, head, width(x))
        if is_in_place and not join.is_interleaved and are_equal([width(user)], [width(head)]):
            return head, user
    return x, last


MATCHERS: dict[str, Matcher] = {
    "add": _sum_with_a_quarter_turn,
    **dict.fromkeys(["cat", "stack"], _joined_sums),
    "mul": _complex_product,
}
