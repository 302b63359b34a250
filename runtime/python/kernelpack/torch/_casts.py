"""The casts around a layer that a model computes in float32, as our kernels do by themselves."""

import torch
from torch.fx import Node

from ._nodes import name_of, only_user, traced

TRANSFORMER_TYPES = (torch.float16, torch.bfloat16, torch.float32)


def are_of_one_type(first: Node, second: Node) -> bool:
    return traced(first).dtype == traced(second).dtype


def before_cast(node: Node) -> Node:
    """What a node was widened from, or else itself."""
    is_widened = _is_cast(node) and traced(node).dtype == torch.float32
    return (
        node.all_input_nodes[0] if is_widened and traced(node.all_input_nodes[0]).dtype in TRANSFORMER_TYPES else node
    )


def cast_to(node: Node, like: Node) -> Node | None:
    """Its only user, if that casts it to the type of another node."""
    user = only_user(node)
    return user if user and _is_cast(user) and are_of_one_type(user, like) else None


def _is_cast(node: Node) -> bool:
    return name_of(node) == "_to_copy" and traced(node).device == traced(node.all_input_nodes[0]).device
