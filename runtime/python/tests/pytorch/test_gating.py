"""A gate in one kernel with the linear layers in front of it."""

import pytest
import torch
import torch.nn.functional as F
from comparing import check, compare, compile
from standin import activity
from torch import nn, randn

from kernelpack.torch import explain

GATED = {"gated_products": True}


class Layers(nn.ModuleList):
    """Linear layers, each given by the arguments of one, and a function of them and the input."""

    def __init__(self, function, *layers):
        super().__init__(nn.Linear(*arguments) for arguments in layers)
        self.function = function

    def forward(self, x):
        return self.function(x, *self)


def swiglu(x, gate, up):
    return F.silu(gate(x)) * up(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_two_layers_with_or_without_a_bias(dtype, either_device):
    def function(x, plain, other, biased, last):
        return swiglu(x, plain, other), F.gelu(biased(x[:, -1])) * plain(x[:, -1]), swiglu(x, last, biased)

    model = Layers(function, (8, 6, False), (8, 6, False), (8, 6), (8, 6)).to(dtype)
    report = compare(model, randn(2, 3, 8).to(dtype), options=GATED)
    assert report.ran == ["mm + mm + silu + mul", "addmm + mm + gelu + mul", "addmm + addmm + silu + mul"]


def test_the_parts_of_one_layer(either_device):
    def function(x, first, second, third):
        (gate, up), (value, late_gate), both = first(x).chunk(2, -1), second(x).split(3, -1), third(x)
        return (
            F.silu(gate) * up,
            value * F.gelu(late_gate, approximate="tanh"),
            F.silu(both[..., ::2]) * both[..., 1::2],
        )

    report = compare(Layers(function, *[(8, 6)] * 3), randn(2, 3, 8), options=GATED)
    assert report.ran == ["addmm + silu + mul", "addmm + gelu + mul", "addmm + silu + mul"]


def test_each_layer_may_cast_the_input_for_itself():
    with torch.autocast("cpu", torch.bfloat16):
        report = compare(Layers(swiglu, (8, 8), (8, 8)), randn(2, 3, 8))
    assert report.ran == ["addmm + addmm + silu + mul"]


def needed_elsewhere(x, gate, up):
    return F.silu(y := gate(x)) * up(x), y[0]


APART = {
    "another input": (lambda x, gate, up: F.silu(gate(x)) * up(x.flip(0)), 8),
    "a product that is needed elsewhere": (needed_elsewhere, 8),
    "a weight that is not constant": (lambda x, gate, up: F.silu(gate(x)) * (x @ x.T), 8),
    "a residual": (lambda x, gate, up: F.silu(gate(x)) * (up(x) + x), 8),
    "an activation": (lambda x, gate, up: F.silu(gate(x)) * up(x).relu(), 8),
    "another alpha": (lambda x, gate, up: F.silu(gate(x)) * torch.addmm(up.bias, x, up.weight, alpha=2), 8),
    "rows that are not aligned": (swiglu, 7),
}


@pytest.mark.parametrize(("function", "size"), APART.values(), ids=APART)
def test_products_that_stay_apart(function, size):
    assert compare(Layers(function, *[(size, size)] * 2), randn(size, size)).ran[2:] == ["silu + mul"]


def test_tf32_stays_apart():
    torch.set_float32_matmul_precision("high")
    try:
        model, x = Layers(swiglu, (8, 8), (8, 8)), randn(2, 8)
        with explain() as report:
            compile(model)(x)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert report.ran == ["addmm", "addmm", "silu + mul"]


def test_only_cpu_tensors_get_a_copy_of_their_weights_by_default(either_device, request):
    model, x = Layers(swiglu, (8, 8), (8, 8)), randn(2, 8)
    assert len(compare(model, x).ran) == (1 if request.node.callspec.id == "cpu" else 3)
    assert len(compare(model, x, options={"gated_products": False}).ran) == 3


def test_weights_are_interleaved_once_and_again_after_a_change():
    model, x = Layers(swiglu, (8, 8), (8, 8)), randn(2, 8)
    compiled = compile(model)
    for weight in model.parameters():
        weight.neg_()
        check(compiled, model, x)
        with activity() as counts:
            compiled(x)
        # The input and the result are one wait each.
        assert (counts["launches"], counts["synchronisations"]) == (1, 2)
