"""Rotary embedding in each spelling. The tables are random, so no kernel can rely on their being cosines and sines."""

import pytest
import torch
from comparing import check, compare, compile
from standin import activity
from torch import cat, nn, randn, stack


def quarter_turn(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + cat([-x[..., half:], x[..., :half]], -1) * sin


def quarter_turn_of_neighbours(x, cos, sin):
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (sin.float() * stack([-b, a], -1).flatten(-2).float() + cos.float() * x.float()).to(x.dtype)


def halves(x, cos, sin):
    a, b = x.chunk(2, -1)
    return cat([a * cos - b * sin, a * sin + b * cos], -1)


def neighbours(x, cos, sin):
    wide, cos, sin = x.float(), cos.float(), sin.float()
    first = wide[..., ::2] * cos - wide[..., 1::2] * sin
    return stack([first, wide[..., 1::2] * cos + wide[..., ::2] * sin], -1).flatten(-2).type_as(x)


def complex_numbers(x, turns):
    numbers = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(numbers * turns).flatten(-2).type_as(x)


@pytest.mark.parametrize(("dtype", "is_dynamic"), [(torch.float32, False), (torch.float16, True)], ids=str)
def test_each_spelling(dtype, is_dynamic, either_device):
    def function(x, wide, narrow, turns):
        with_wide = [spelling(x, *wide) for spelling in (quarter_turn, quarter_turn_of_neighbours)]
        return *with_wide, halves(x, *narrow), neighbours(x, *narrow), complex_numbers(x, turns)

    x, wide, narrow = (randn(shape).to(dtype) for shape in [(2, 3, 2, 16), (2, 3, 1, 16), (2, 3, 1, 8)])
    report = compare(function, x, wide, narrow, randn(3, 1, 8, dtype=torch.complex64), dynamic=is_dynamic)
    assert (report.ran, report.left) == (["rope"] * 5, [])


def test_any_size_stays_dynamic():
    compiled = compile(quarter_turn)

    def ran(tokens, size):
        inputs = randn(tokens, 2, size), randn(tokens, 1, size), randn(tokens, 1, size)
        for one in inputs:
            torch._dynamo.mark_dynamic(one, [0, 2])
        return check(compiled, quarter_turn, *inputs).ran

    assert ran(3, 8) == ["rope"]
    with torch.compiler.set_stance("fail_on_recompile"):
        assert ran(5, 12) == ["rope"]
    # Its halves differ.
    assert ran(3, 7) == []


LAYOUTS = {
    "heads first": (lambda: randn(2, 3, 4, 8), (4, 8)),
    "transposed heads, with angles for each sequence": (lambda: randn(2, 4, 3, 8).transpose(1, 2), (2, 1, 4, 8)),
    "one token": (lambda: randn(2, 1, 3, 8).transpose(1, 2), (1, 1, 1, 8)),
    "part of a fused buffer": (lambda: randn(2, 4, 5, 8)[:, :, 1:4], (4, 1, 8)),
    "gaps between heads": (lambda: randn(2, 4, 3, 24)[..., 8:16], (4, 1, 8)),
    "angles for each head": (lambda: randn(4, 3, 8), (3, 8)),
    "columns apart": (lambda: randn(8, 5).T, (5, 8)),
    "a broadcast batch": (lambda: randn(1, 4, 6).expand(3, -1, -1), (4, 6)),
    "a vector": (lambda: randn(2), (2,)),
}


@pytest.mark.parametrize(("x", "table"), LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout(x, table, either_device):
    report = compare(quarter_turn, x(), randn(table), randn(table))
    assert (report.ran, report.left) == (["rope"], [])


def test_the_rest_of_a_head_is_copied_by_the_kernel():
    def function(x, y, cos, sin):
        def rotated():
            return quarter_turn(x[..., :4], cos, sin)

        return cat([rotated(), x[..., 4:]], -1), cat([rotated(), y[..., 4:]], -1), cat([rotated(), x[..., :6]], -1)

    report = compare(function, *randn(2, 3, 2, 10), *randn(2, 3, 1, 4))
    assert (report.ran, report.left) == (["rope"] * 3, ["cat"] * 2)


def test_what_only_looks_like_a_rotation_is_left():
    def function(x, y, wide, cos, sin):
        (a, b), (even, odd) = x.chunk(2, -1), (x[..., ::2], x[..., 1::2])
        return (
            y * wide + cat([-b, a], -1) * wide,
            x * wide + cat([b, -a], -1) * wide,
            x * wide + cat([-a, b], -1) * wide,
            x * wide + cat([-odd, even], -1) * wide,
            x * wide + cat([-x[..., 3:], x[..., :3]], -1) * wide,
            x * wide + cat([-b.flip(0), a], -1) * wide,
            x * wide + cat([-x.T[..., 4:], x.T[..., :4]], -1) * wide,
            x * wide + cat([-x[4:], x[:4]], 0) * wide,
            torch.add(x * wide, cat([-b, a], -1) * wide, alpha=2),
            cat([b * sin - a * cos, b * cos + a * sin], -1),
            cat([a * cos - b * sin, b * sin + a * cos], -1),
            cat([even * cos - odd * sin, odd * cos + even * sin], -1),
        )

    assert compare(function, *randn(3, 8, 8), *randn(2, 8, 4)).ran == []


def test_a_rotation_that_we_cannot_run_says_why():
    def function(x, table):
        inputs = [(x.double(), table), (x.half(), table), (x[0], table), (x, table[:, :1])]
        return tuple(quarter_turn(one, angles, angles) for one, angles in inputs)

    report = compare(function, randn(3, 8), randn(3, 8))
    assert [item.partition(", since ")[2] for item in report.left if "since" in item] == [
        "the rotary embedding that it ends is in torch.float64",
        "it mixes types",
        "the rotary embedding that it ends broadcasts its input",
        "the rotary embedding that it ends has tables of unusual shapes",
    ]


def test_layers_share_their_tables_and_positions():
    def waits(layers):
        def function(x, cos, sin):
            for _ in range(layers):
                x = quarter_turn(x, cos.unsqueeze(1), sin.unsqueeze(1))
            return x

        inputs = randn(3, 2, 8), randn(3, 8), randn(3, 8)
        check(compiled := compile(function), function, *inputs)
        with activity() as counts:
            compiled(*inputs)
        assert counts["launches"] == layers
        return counts["synchronisations"]

    # Each upload is a wait.
    assert waits(1) == waits(3)


def test_tables_that_are_weights_may_change():
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.cos, self.sin = nn.Parameter(randn(3, 8)), nn.Parameter(randn(3, 8))

        def forward(self, x):
            return quarter_turn(x, self.cos, self.sin)

    compiled = compile(model := Rotary())
    for _ in range(2):
        assert check(compiled, model, randn(2, 3, 8)).ran == ["rope"]
        model.sin.neg_()
