"""Which ATen operators our layers can stand for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from . import _layers
from ._nodes import are_equal, arguments_of, examples, is_tensor, name_of, traced, traced_order

TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# Our names for the activations that have no parameters.
PLAIN_ACTIVATIONS = {"relu": "relu", "sigmoid": "sigmoid", "silu": "silu", "hardswish": "hard-swish"}


class Unsupported(Exception):
    """Says why a layer is left to PyTorch."""


@dataclass
class Layer:
    """A call of one of `_layers`, which computes the value of `last`."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    last: Node
    # The operators that it stands for.
    names: list[str]


# It gets a node, and its operator's arguments by name.
Matcher: TypeAlias = Callable[[Node, dict[str, Any]], Layer | None]


def match(node: Node, matchers: Mapping[str, Matcher]) -> Layer | None:
    """None for an operator that is no layer. A layer that we cannot run is `Unsupported`."""
    name = name_of(node)
    if name not in matchers:
        return None
    layer = matchers[name](node, arguments_of(node))
    if layer is not None:
        result = traced(layer.last)
        operands = [traced(one) for key, one in layer.arguments.items() if key in _layers.OPERANDS and is_tensor(one)]
        dtype = operands[0].dtype if layer.function is _layers.argmax else result.dtype
        require(result.device.type in ("cpu", "cuda") and not torch.version.hip, f"it is on {result.device}")
        require(dtype in TYPES, f"it is in {dtype}")
        require(all(one.dtype == dtype for one in operands), "it mixes types")
        require(all(one.layout == torch.strided for one in operands), "it is sparse")
        require(traced_order(layer.last) is not None, "its size depends on data")
        require(all(0 not in examples(one.shape) for one in [result, *operands]), "it is empty")
    return layer


def require(holds: bool, reason: str) -> None:
    if not holds:
        raise Unsupported(reason)


def first_result(node: Node) -> Node | None:
    """Of an operator with several results, the first if no other is used."""
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].args == (node, 0) else None


def values_of(node: Node, others: str) -> Node:
    """The node with an operator's main result. `others` says what else it gives, which our layers do not."""
    values = node if is_tensor(node) else first_result(node)
    if values is None:
        raise Unsupported(f"{others} are used")
    return values


def as_activation(name: str, given: dict[str, Any]) -> object:
    """Our argument `activation` for an operator, or None. ReLU6 is traced as a `hardtanh`."""
    if name == "gelu":
        return "gelu" if given["approximate"] == "tanh" else "gelu-erf"
    if name == "elu":
        return name if all(given[key] == 1 for key in ("alpha", "scale", "input_scale")) else None
    if name == "leaky_relu":
        return ("leaky-relu", given["negative_slope"]) if isfinite(given["negative_slope"]) else None
    if name in ("hardtanh", "clamp", "clamp_min", "clamp_max"):
        least, most = (given.get(key, given.get(f"{key}_val")) for key in ("min", "max"))
        bounds = (-inf if least is None else least, inf if most is None else most)
        return ("clamp", *bounds) if bounds[0] <= bounds[1] else None
    return PLAIN_ACTIVATIONS.get(name)


def is_bias(addend: Node, result: Node) -> bool:
    """Whether it has one value for each column."""
    shape, columns = traced(addend).shape, traced(result).shape[-1]
    return len(shape) <= traced(result).dim() and are_equal(shape, [1] * (len(shape) - 1) + [columns])


def _permits_tf32() -> bool:
    """PyTorch's setting for matrix products, which is off by default. Ours is one for convolutions too."""
    settings = torch.backends.cuda.matmul
    return settings.fp32_precision == "tf32" if hasattr(settings, "fp32_precision") else settings.allow_tf32


def _for_each(geometry: Sequence[Any], dimensions: int) -> list[Any]:
    return list(geometry) * (dimensions if len(geometry) == 1 else 1)


def _convolution(node: Node, given: dict[str, Any]) -> Layer:
    dimensions = traced(node).dim() - 2
    arguments = {name: given[name] for name in ("input", "weight", "bias", "groups")}
    geometries = ["stride", "padding", "dilation", *(["output_padding"] if given["transposed"] else [])]
    arguments |= {name: _for_each(given[name], dimensions) for name in geometries}
    arguments |= {"is_transposed": given["transposed"], "tf32": _permits_tf32()}
    return Layer(_layers.convolution, arguments, node, ["conv_transpose" if given["transposed"] else "convolution"])


def _product(node: Node, given: dict[str, Any]) -> Layer:
    *addend, input, weight = [one for one in given.values() if is_tensor(one)]
    arguments = {"input": input, "weight": weight, "alpha": given.get("alpha", 1), "tf32": _permits_tf32()}
    if addend:
        is_whole = are_equal(traced(addend[0]).shape, traced(node).shape)
        require(given["beta"] == 1, "its beta is not 1")
        require(is_whole or is_bias(addend[0], node), "its addend is neither a bias nor of the result's shape")
        arguments["bias" if is_bias(addend[0], node) else "residual"] = addend[0]
    return Layer(_layers.product, arguments, node, [name_of(node)])


def _pooled(node: Node, input: Node, dimensions: int) -> Node:
    """The node that has a pooling's values."""
    require(traced(input).dim() == dimensions + 2, "its input has no batch axis")
    return values_of(node, "its indices")


def _pooling(node: Node, given: dict[str, Any]) -> Layer:
    name = name_of(node).removesuffix("_with_indices")
    dimensions = int(name[-2])
    require(given.get("divisor_override") is None, "it has a divisor of its own")
    geometry = {"window": given["kernel_size"], "stride": given["stride"] or given["kernel_size"]}
    geometry |= {key: given[key] for key in ("padding", "dilation") if key in given}
    arguments: dict[str, Any] = {key: _for_each(value, dimensions) for key, value in geometry.items()}
    arguments |= {key: given[key] for key in ("ceil_mode", "count_include_pad") if key in given}
    arguments |= {"input": given["self"], "is_max": name.startswith("max")}
    return Layer(_layers.pooling, arguments, _pooled(node, given["self"], dimensions), [name])


def _adaptive_pooling(node: Node, given: dict[str, Any]) -> Layer:
    name = name_of(node).lstrip("_")
    last = _pooled(node, given["self"], int(name[-2]))
    arguments = {"input": given["self"], "is_max": "max" in name, "size": given["output_size"]}
    return Layer(_layers.adaptive_pooling, arguments, last, [name])


def _mean(node: Node, given: dict[str, Any]) -> Layer | None:
    """A mean over whole images is how PyTorch traces a global average pooling."""
    rank = traced(given["self"]).dim()
    if rank not in (4, 5) or sorted(axis % rank for axis in given.get("dim") or []) != list(range(2, rank)):
        return None
    arguments = {"input": given["self"], "is_max": False, "size": [1] * (rank - 2), "keepdim": given["keepdim"]}
    return Layer(_layers.adaptive_pooling, arguments, node, ["mean"])


MATCHERS: dict[str, Matcher] = {
    "convolution": _convolution,
    "mean": _mean,
    **dict.fromkeys(["mm", "addmm", "bmm", "baddbmm"], _product),
    **dict.fromkeys(["avg_pool2d", "avg_pool3d", "max_pool2d_with_indices", "max_pool3d_with_indices"], _pooling),
    **dict.fromkeys(["_adaptive_avg_pool2d", "_adaptive_avg_pool3d"], _adaptive_pooling),
    **dict.fromkeys(["adaptive_max_pool2d", "adaptive_max_pool3d"], _adaptive_pooling),
}
