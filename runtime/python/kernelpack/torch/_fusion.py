"""Replacing ATen operators with our layers, each with as much of what surrounds it as its kernel can do."""

import operator
from dataclasses import replace
from typing import Any

from torch.fx import Graph, Node

from . import _layers, _matching, _rotation, _transformer
from ._angles import Angles
from ._matching import Layer, Unsupported, as_activation, first_result, is_bias, match
from ._nodes import (
    are_equal,
    arguments_of,
    is_reshape_of_rows,
    is_tensor,
    is_view,
    name_of,
    only_user,
    traced,
    traced_order,
)
from ._prologue import with_prologue
from ._views import is_view_or_part, merge_repeats

MATCHERS = _matching.MATCHERS | _transformer.MATCHERS | _rotation.MATCHERS
BATCH_NORMS = {
    "_batch_norm_no_update",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
    "cudnn_batch_norm",
    "native_batch_norm",
}
# The key in a node's `meta` for what `explain` says of it.
DESCRIPTION = "kernelpack_description"


def fuse(graph: Graph) -> None:
    # Matchers can then tell equal operands by their nodes.
    merge_repeats(graph, is_view_or_part)
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        try:
            layer = match(node, MATCHERS)
        except Unsupported as reason:
            node.meta[DESCRIPTION] = f"{name_of(node)}, since {reason}"
            continue
        if layer is None:
            continue
        if layer.function is _layers.convolution:
            layer = with_prologue(layer)
        if layer.function in (_layers.convolution, _layers.product):
            # In the order of the epilogue.
            for absorb in (_batch_norm, _bias, _residual, _activation):
                reach = _through_reshapes(layer)
                if user := only_user(reach.last):
                    layer = absorb(reach, user) or layer
        # Only where the last of them stood do all its operands exist.
        with graph.inserting_after(layer.last):
            fused = graph.call_function(layer.function, kwargs=layer.arguments)
        fused.meta = {"val": traced(layer.last), DESCRIPTION: " + ".join(layer.names)}
        layer.last.replace_all_uses_with(fused)
        if layer.function is _layers.norm:
            _absorb_sum(fused)
    merge_repeats(graph, lambda node: node.target is Angles)
    graph.eliminate_dead_code()


def _absorb_sum(norm: Node) -> None:
    """Makes a norm add the two terms of its input itself, and give their sum to those who need it later."""
    total: Any = norm.kwargs["input"]
    terms = total.all_input_nodes
    if name_of(total) != "add" or len(terms) != 2 or not all(_addend(term, total) for term in terms):
        return
    # Its earlier views would no longer share memory with it.
    if any(user < norm and is_view(user) for user in total.users):
        return
    graph, users = norm.graph, list(norm.users)
    keeps_sum = any(user > norm for user in total.users)
    norm.kwargs = {**norm.kwargs, "input": terms[0], "residual": terms[1], "keeps_sum": keeps_sum}
    norm.meta[DESCRIPTION] = f"add + {norm.meta[DESCRIPTION]}"
    if keeps_sum:
        with graph.inserting_after(norm):
            result, kept = (graph.call_function(operator.getitem, (norm, index)) for index in (0, 1))
        result.meta["val"], kept.meta["val"] = traced(norm), traced(total)
        norm.replace_all_uses_with(result, lambda user: user in users)
        total.replace_all_uses_with(kept, lambda user: user > norm)


def _through_reshapes(layer: Layer) -> Layer:
    """A linear layer on a batch of sequences is reshaped before its epilogue, and an idle dropout is a clone."""
    while user := only_user(layer.last):
        if is_reshape_of_rows(user) and layer.function is _layers.product:
            layer = replace(layer, arguments=layer.arguments | {"final_shape": user.args[1]}, last=user)
        elif name_of(user) == "clone":
            layer = replace(layer, last=user)
        else:
            break
    return layer


def _with(layer: Layer, last: Node, name: str, **arguments: object) -> Layer:
    return Layer(layer.function, layer.arguments | arguments, last, [*layer.names, name])


def _batch_norm(layer: Layer, user: Node) -> Layer | None:
    if name_of(user) not in BATCH_NORMS or (result := first_result(user)) is None:
        return None
    norm, operands = arguments_of(user), layer.arguments
    is_convolution = layer.function is _layers.convolution
    has_channels_as_columns = traced(result).dim() == 2 and traced(operands["weight"]).dim() == 2
    if norm.get("training") or norm["input"] is not layer.last or norm.get("running_var") is None:
        return None
    if "residual" in operands or not (is_convolution or has_channels_as_columns):
        return None
    call, epsilon = user.graph.call_function, norm.get("eps", norm.get("epsilon"))
    with user.graph.inserting_before(user):
        scale = call(_layers.norm_scale, (norm["running_var"], norm["weight"], epsilon))
        if operands.get("is_transposed"):
            weight = call(_layers.folded_transposed_weight, (operands["weight"], scale, operands["groups"]))
        else:
            weight = call(_layers.folded_weight, (operands["weight"], scale, 0 if is_convolution else 1))
        shift = (operands.get("bias"), scale, norm["running_mean"], norm["bias"], traced(result).dtype)
        return _with(layer, result, "batch_norm", weight=weight, bias=call(_layers.folded_bias, shift))


def _addend(node: Node, user: Node) -> Node | None:
    """What `user` adds to a node, if that changes neither its type nor its shape."""
    if name_of(user) != "add" or arguments_of(user).get("alpha") != 1 or traced_order(user) is None:
        return None
    others = [one for one in user.args[:2] if one is not node]
    if len(others) != 1 or not isinstance(others[0], Node) or not (is_tensor(others[0]) and is_tensor(node)):
        return None
    addend, result = traced(others[0]), traced(node)
    is_alike = (addend.dtype, addend.device, addend.layout) == (result.dtype, result.device, result.layout)
    return others[0] if is_alike and are_equal(traced(user).shape, result.shape) else None


def _bias(layer: Layer, user: Node) -> Layer | None:
    addend = _addend(layer.last, user)
    if addend is None or layer.function is not _layers.product or layer.arguments.get("bias") is not None:
        return None
    return _with(layer, user, "add", bias=addend) if is_bias(addend, layer.last) else None


def _residual(layer: Layer, user: Node) -> Layer | None:
    addend = _addend(layer.last, user)
    if addend is None or "residual" in layer.arguments or not are_equal(traced(addend).shape, traced(user).shape):
        return None
    return _with(layer, user, "add", residual=addend)


def _activation(layer: Layer, user: Node) -> Layer | None:
    if not (name := name_of(user)):
        return None
    given = arguments_of(user)
    # Parameters must be numbers that are known by now.
    if [key for key, one in given.items() if isinstance(one, Node)] != ["self"]:
        return None
    # A gate applies it at no cost, and multiplies too.
    if layer.function is _layers.product and _transformer.gate(user, given):
        return None
    activation = as_activation(name, given)
    return None if activation is None else _with(layer, user, name, activation=activation)
