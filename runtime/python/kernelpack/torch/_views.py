"""What the views of a tensor are, however a model spells them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch.fx import Graph, Node

from ._nodes import RESHAPES, are_equal, are_laid_out_alike, is_tensor, is_view, name_of, traced

# Slices of the last axis are spelled with these. Unlike a conjugate, say, each leaves the values as they are.
PLAIN_VIEWS = {*RESHAPES, "alias", "select", "slice", "split", "split_with_sizes", "squeeze", "unbind"}
# Of two lists of sizes.
Comparison: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], bool]


class Pairs(NamedTuple):
    """A tensor whose last axis has two halves, or else alternates."""

    whole: Node
    is_interleaved: bool


def pairs_of(first: Node, second: Node, equal: Comparison) -> Pairs | None:
    """The tensor of which these are the two halves, or the even and the odd columns."""
    whole = whole_of(first)
    if whole is None or whole_of(second) is not whole:
        return None
    if not equal([2 * width(first), 2 * width(second)], [width(whole)] * 2):
        return None
    for is_interleaved, start, step in ((False, width(first), 1), (True, 1, 2)):
        if is_slice(first, whole, (0, step), equal) and is_slice(second, whole, (start, step), equal):
            return Pairs(whole, is_interleaved)
    return None


def width(node: Node) -> Any:
    return traced(node).shape[-1]


def whole_of(part: Node) -> Node | None:
    """The nearest tensor that has the same rows as a view of it, and perhaps more columns."""
    node, own = part, traced(part)
    while own.dim() > 0 and (name_of(node) in PLAIN_VIEWS or node.target is operator.getitem):
        node = node.all_input_nodes[0]
        if not is_tensor(node):
            continue
        other = traced(node)
        if other.dtype != own.dtype:
            break
        if are_laid_out_alike(own, other, own.dim() - 1) and not are_equal([width(node)], [width(part)]):
            return node
    return None


def is_slice(part: Node, whole: Node, columns: tuple[Any, int], equal: Comparison) -> bool:
    """Whether a view has those columns of its `whole_of` that a start and a step give."""
    own, other, (start, step) = traced(part), traced(whole), columns
    offset, stride = own.storage_offset() - other.storage_offset(), other.stride(-1)
    return equal([offset, own.stride(-1)], [start * stride, step * stride])


def merge_repeats(graph: Graph, may_merge: Callable[[Node], bool]) -> None:
    """Makes one node of those that do the same to the same. The graph's results stay apart."""
    earlier: dict[str, Node] = {}
    for node in graph.nodes:
        if may_merge(node) and all(user.op != "output" for user in node.users):
            # A node prints as its name, which is unique.
            first = earlier.setdefault(str((node.target, node.args, node.kwargs)), node)
            if first is not node:
                node.replace_all_uses_with(first)


def have_same_values(first: Node, second: Node) -> bool:
    """Whether they are one tensor, or were viewed, copied and cast from one in the same way."""
    if first is second or not (is_view(first) or name_of(first) in ("clone", "_to_copy")):
        return first is second
    is_alike = (first.target, first.args[1:], first.kwargs) == (second.target, second.args[1:], second.kwargs)
    return is_alike and have_same_values(first.all_input_nodes[0], second.all_input_nodes[0])


def is_view_or_part(node: Node) -> bool:
    """A part is one of the results of a split."""
    return is_view(node) or (node.target is operator.getitem and is_view(node.all_input_nodes[0]))
