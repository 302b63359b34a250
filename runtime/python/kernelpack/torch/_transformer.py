"""The ATen operators that attention and our row operations can stand for."""

from typing import Any

import torch
from torch.fx import Node

from . import _layers
from ._casts import TRANSFORMER_TYPES, are_of_one_type, before_cast, cast_to
from ._matching import Layer, Matcher, as_activation, is_bias, require, values_of
from ._nodes import RESHAPES, are_equal, arguments_of, examples, is_tensor, name_of, only_user, traced, traced_order

MAX_HEAD_SIZE = 256


def _require_type(node: Node) -> None:
    require(traced(node).dtype in TRANSFORMER_TYPES, f"it is in {traced(node).dtype}")


def _is_last_axis(axis: int | None, node: Node) -> bool:
    """None stands for all axes."""
    rank = traced(node).dim()
    return rank == 1 if axis is None else rank > 0 and axis % rank == rank - 1


def _attention(node: Node, given: dict[str, Any]) -> Layer:
    """`scaled_dot_product_attention` is traced as the kernel that PyTorch would choose, with a mask that is added."""
    query, key, value = (traced(given[name]).shape for name in ("query", "key", "value"))
    _require_type(given["query"])
    require(given["dropout_p"] == 0, "it has dropout")
    require(None not in examples([*query, *key, *value]), "its size depends on data")
    # These comparisons add guards, so other sizes are compiled anew.
    require(key == value and key[0] == query[0], "its queries, keys and values differ in shape")
    require(query[-1] <= MAX_HEAD_SIZE, f"its heads are larger than {MAX_HEAD_SIZE}")
    # Only this one lines up the last query with the last key. PyTorch relies on that for `causal_lower_right`.
    causality = "causal" if name_of(node) == "_scaled_dot_product_flash_attention" else "causal_from_start"
    keys, values = _before_repeat(given["key"]), _before_repeat(given["value"])
    if not are_equal(traced(keys).shape, traced(values).shape):
        keys, values = given["key"], given["value"]
    arguments = {"input": given["query"], "key": keys, "value": values, "scale": given["scale"]}
    arguments |= {"mask": given.get("attn_mask", given.get("attn_bias")), causality: given["is_causal"]}
    return Layer(_layers.attention, arguments, values_of(node, "its statistics"), ["attention"])


def _before_repeat(heads: Node) -> Node:
    """Models repeat each key head for its group of queries, and the kernels can share it instead."""
    chain = [heads]
    for names in (RESHAPES, ("clone",), ("expand",), ("unsqueeze",)):
        if name_of(chain[-1]) not in names:
            return heads
        chain.append(chain[-1].all_input_nodes[0])
    repeated, source = traced(chain[1]).shape, traced(chain[-1]).shape
    if len(source) != 4 or arguments_of(chain[-2])["dim"] % 5 != 2:
        return heads
    batch, count, *rest = source
    group = repeated[2]
    fits = are_equal([*repeated, *traced(heads).shape], [batch, count, group, *rest, batch, count * group, *rest])
    return chain[-1] if fits else heads


def _norm(node: Node, given: dict[str, Any]) -> Layer:
    _require_type(given["input"])
    require(given["eps"] is None or _as_number(given["eps"]) is not None, "its epsilon is out of range")
    is_centred = name_of(node) == "native_layer_norm"
    arguments = {name: given.get(name) for name in ("input", "weight", "bias")}
    arguments |= {"is_centred": is_centred, "axes": len(given["normalized_shape"])}
    arguments["epsilon"] = torch.finfo(torch.float32).eps if given["eps"] is None else given["eps"]
    return Layer(
        _layers.norm, arguments, values_of(node, "its statistics"), ["layer_norm" if is_centred else "rms_norm"]
    )


def _spelled_rms_norm(rsqrt: Node, given: dict[str, Any]) -> Layer | None:
    """`x * rsqrt(mean(x ** 2) + epsilon) * weight`, as models spell it, and as `rms_norm` is traced on the CPU."""
    if (product := _factor_of(rsqrt)) is None or traced(product[0]).dtype not in TRANSFORMER_TYPES:
        return None
    (last, input), weight = product, None
    if (epsilon := _epsilon_of(given["self"], input)) is None:
        return None
    # Halves are widened first, and narrowed again either before the weight or after it.
    narrow = before_cast(input)
    last = cast_to(last, narrow) or last
    if (product := _factor_of(last)) and is_bias(product[1], last) and traced(product[0]).dtype in TRANSFORMER_TYPES:
        last, weight = product
        if (narrowed := cast_to(last, narrow)) and are_of_one_type(before_cast(weight), narrow):
            last, weight = narrowed, before_cast(weight)
    input = narrow if are_of_one_type(last, narrow) else input
    arguments = {"input": input, "weight": weight, "is_centred": False, "axes": 1, "epsilon": epsilon}
    return Layer(_layers.norm, arguments, last, ["rms_norm"])


def _epsilon_of(total: Node, x: Node) -> float | Node | None:
    """The number, if `total` is `mean(x ** 2) + number` over the last axis."""
    if name_of(total) != "add" or arguments_of(total)["alpha"] != 1:
        return None
    mean: Any = total.args[0]
    if not is_tensor(mean) or name_of(mean) != "mean":
        return None
    given = arguments_of(mean)
    square, axes = given["self"], given.get("dim") or []
    if not (len(axes) == 1 and _is_last_axis(axes[0], square) and given["keepdim"]):
        return None
    return _as_number(total.args[1]) if (name_of(square), square.args) in [("pow", (x, 2)), ("mul", (x, x))] else None


def _as_number(term: Any) -> float | Node | None:
    """With dynamic sizes, a module's float is traced as an input: a float64 on the host, with no axes."""
    if not isinstance(term, Node):
        return term if isinstance(term, int | float) and 0 <= term <= torch.finfo(torch.float32).max else None
    while term.target is torch.ops.prims.convert_element_type.default and traced(term).is_floating_point():
        term = term.args[0]
    form = is_tensor(term) and (term.op, traced(term).dtype, traced(term).device.type, traced(term).dim())
    return term if form == ("placeholder", torch.float64, "cpu", 0) else None


def _factor_of(node: Node) -> tuple[Node, Node] | None:
    """If all that is done with a node is to multiply it by another tensor: the product, and that tensor."""
    product = only_user(node)
    if product is None or name_of(product) != "mul":
        return None
    others = [one for one in product.all_input_nodes if one is not node and is_tensor(one)]
    return (product, others[0]) if others else None


def _softmax(node: Node, given: dict[str, Any]) -> Layer:
    _require_type(node)
    require(_is_last_axis(given["dim"], node), "it is not over the last axis")
    return Layer(_layers.softmax, {"input": given["self"]}, node, ["softmax"])


def _argmax(node: Node, given: dict[str, Any]) -> Layer:
    _require_type(given["self"])
    require(_is_last_axis(given["dim"], given["self"]), "it is not over the last axis")
    return Layer(_layers.argmax, {"input": given["self"], "keepdim": given["keepdim"]}, node, ["argmax"])


def _embedding(node: Node, given: dict[str, Any]) -> Layer:
    _require_type(node)
    return Layer(_layers.embedding, {"weight": given["weight"], "ids": given["indices"]}, node, ["embedding"])


def gate(node: Node, given: dict[str, Any]) -> Layer | None:
    """A SiLU or a GELU that multiplies a tensor like itself."""
    name = name_of(node)
    if name not in ("silu", "gelu") or (product := _factor_of(node)) is None:
        return None
    (last, up), own = product, traced(node)
    if not (own.dtype in TRANSFORMER_TYPES and are_of_one_type(node, up) and are_equal(own.shape, traced(up).shape)):
        return None
    # An image that is channels-last would have to be copied.
    if not all((order := traced_order(one)) and order[-1] == own.dim() - 1 for one in (node, up)):
        return None
    arguments = {"input": given["self"], "up": up, "activation": as_activation(name, given)}
    return Layer(_layers.gate, arguments, last, [name, "mul"])


MATCHERS: dict[str, Matcher] = {
    **{
        f"_scaled_dot_product_{kernel}": _attention
        for kernel in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
    },
    **dict.fromkeys(["native_layer_norm", "_fused_rms_norm"], _norm),
    **dict.fromkeys(["silu", "gelu"], gate),
    "rsqrt": _spelled_rms_norm,
    "_softmax": _softmax,
    "argmax": _argmax,
    "embedding": _embedding,
}
