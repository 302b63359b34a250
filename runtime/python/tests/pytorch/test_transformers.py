"""Attention and the row operations, alone and in the blocks of real models."""

import pytest
import torch
import torch.nn.functional as F
from comparing import check, compare, compile
from networks import Llama, RmsNorm
from torch import nn, randn
from torch.fx import map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention as attend

from kernelpack.torch._fusion import DESCRIPTION, fuse
from kernelpack.torch._values import download, upload

aten = torch.ops.aten


def test_attention_with_each_option(either_device):
    def function(q, k, v, added, kept):
        plain, causal = attend(q, q, q), attend(q, k, v, is_causal=True, enable_gqa=True, scale=0.7)
        masks = added, kept, added[:, :1], added.T.contiguous().T
        return plain, causal, *(attend(q, k, v, mask, enable_gqa=True) for mask in masks)

    # One query sees no key, and another has all its keys at the least number, as Hugging Face pads.
    added, kept = randn(3, 7), randn(2, 1, 3, 7) > 0
    added[2], kept[0, 0, 1] = torch.finfo().min, False
    report = compare(function, randn(2, 3, 4, 8).transpose(1, 2), *randn(2, 2, 2, 7, 8), added, kept)
    assert report.ran == ["attention"] * 6


def test_attention_shares_the_key_heads_that_a_model_repeats():
    def function(q, k, v):
        def repeated(heads):
            return heads[:, :, None].expand(-1, -1, 3, -1, -1).reshape(2, 6, -1, 8)

        def tiled(heads):
            return heads[:, None].expand(-1, 3, -1, -1, -1).reshape(2, 6, -1, 8)

        shared = attend(q, repeated(k), repeated(v)), attend(q, *(one.repeat_interleave(3, 1) for one in (k, v)))
        return *shared, attend(q, tiled(k), tiled(v))

    report = compare(function, randn(2, 6, 3, 8), *randn(2, 2, 2, 5, 8))
    assert (report.ran, report.left) == (["attention"] * 3, ["clone"] * 2)


def test_attention_that_we_cannot_fuse_is_still_right():
    def function(large, double, unbatched):
        return tuple(attend(one, one, one) for one in (large, double, unbatched))

    report = compare(function, randn(1, 1, 2, 264), randn(1, 1, 2, 8).double(), randn(2, 3, 8))
    reasons = [item.partition(", since ")[2] for item in report.left if "attention" in item]
    assert (report.ran, reasons) == (["bmm"] * 2, ["its heads are larger than 256", "it is in torch.float64"])


def test_the_operators_that_are_traced_for_cuda_tensors():
    def function(q, k, mask, weight):
        return (
            aten._scaled_dot_product_flash_attention(q, k, k, 0.0, True)[0],
            aten._scaled_dot_product_efficient_attention(q, k, k, None, False, 0.0, True)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, k, mask, False, scale=0.5)[0],
            aten._scaled_dot_product_efficient_attention(q, k, k, None, False, 0.5)[0],
            aten._fused_rms_norm(q, [8], weight, None)[0],
        )

    q, k, mask, weight = inputs = randn(1, 2, 3, 8), randn(1, 2, 5, 8), randn(1, 2, 3, 5), randn(8)
    module = make_fx(function, tracing_mode="fake", pre_dispatch=True)(*inputs)
    fuse(module.graph)
    nodes = [node for node in module.graph.nodes if DESCRIPTION in node.meta]
    dropout = "_scaled_dot_product_efficient_attention, since it has dropout"
    assert [node.meta[DESCRIPTION] for node in nodes] == [*["attention"] * 3, dropout, "rms_norm"]

    from_the_end = torch.ones(3, 5).tril(2).bool()
    expected = attend(q, k, k, from_the_end), attend(q, k, k, is_causal=True), attend(q, k, k, mask, scale=0.5)
    arrays = {node: upload(one) for node, one in zip(module.graph.nodes, inputs)}
    for node, theirs in zip([*nodes[:3], nodes[4]], [*expected, F.rms_norm(q, [8], weight)]):
        torch.testing.assert_close(download(node.target(**map_arg(node.kwargs, arrays.get))), theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_norms_in_each_spelling(dtype, either_device):
    llamas = RmsNorm(8).to(dtype)

    def function(x, weight, bias):
        layer = F.layer_norm(x, [8], weight, bias, 0.1), F.layer_norm(x, [3, 8]), F.layer_norm(x.mT[:, :, 1:], [2])
        plain = x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 0.5)
        return *layer, F.rms_norm(x, [8], weight), F.rms_norm(x[..., 2:], [6], eps=0.1), llamas(x), plain

    report = compare(function, *(randn(shape).to(dtype) for shape in [(2, 3, 8), 8, 8]))
    assert (report.ran, report.left) == (["layer_norm"] * 3 + ["rms_norm"] * 4, [])


def test_what_only_looks_like_an_rms_norm_is_left():
    def function(x, y):
        def scale(power=2, axis=-1, keepdim=True):
            return torch.rsqrt(x.pow(power).mean(axis, keepdim) + 0.1)

        return (
            y * scale(),
            x * scale(power=4),
            x * scale(axis=0),
            x * scale(keepdim=False),
            x * torch.add(1, x * x).rsqrt(),
        )

    assert compare(function, randn(4, 4), randn(4, 4)).ran == []


def test_a_norm_adds_a_residual_and_keeps_the_sum_if_that_is_needed(either_device):
    def function(x, y, weight):
        total = x + F.layer_norm(x + y, [8], weight)
        normalised = F.rms_norm(total, [8], weight)
        return normalised @ total.mT, total, F.layer_norm(x + weight, [8], weight)

    report = compare(function, randn(2, 3, 8), randn(2, 8, 3).mT, randn(8))
    assert (report.ran, report.left) == (["add + layer_norm", "add + rms_norm", "bmm", "layer_norm"], ["add"])


def test_a_sum_in_front_of_a_norm_still_shares_memory_with_its_views():
    def function(x, y):
        total = x + y
        return total[0], F.layer_norm(total, [8]), total

    first, _, total = compile(function)(randn(2, 8), randn(2, 8))
    assert first.data_ptr() == total.data_ptr()


def test_a_norm_with_a_negative_epsilon_is_left():
    report = compare(lambda x: F.layer_norm(x, [8], eps=-1e-6), randn(2, 8))
    assert report.left == ["native_layer_norm, since its epsilon is out of range"]


def test_a_result_may_be_changed_in_place_with_gradients(either_device):
    results = compile(lambda x: (F.layer_norm(x, [4]), x.softmax(-1), x[0] @ x[0].T))(randn(2, 4, 4))
    with torch.enable_grad():
        assert all(result.add_(randn(4, requires_grad=True)).requires_grad for result in results)


def test_softmax_and_argmax_over_the_last_axis(either_device):
    def function(x):
        ours = x.softmax(-1), x.mT.softmax(2), x[:, -1].argmax(-1), x.argmax(2, keepdim=True), x[0, 0].argmax()
        return *ours, x.softmax(1), x.argmax(), x.long().argmax(-1)

    report = compare(function, randn(2, 3, 9))
    assert report.ran == ["softmax"] * 2 + ["argmax"] * 3
    assert [item for item in report.left if "since" in item] == [
        "_softmax, since it is not over the last axis",
        "argmax, since it is not over the last axis",
        "argmax, since it is in torch.int64",
    ]


def test_gates(either_device):
    def function(x, y, weight):
        first, second = x.chunk(2, -1)
        gates = F.silu(first) * second, y * F.gelu(first), F.gelu(y @ weight, approximate="tanh") * (y @ weight.T)
        return *gates, F.silu(y @ weight) * y[0]

    report = compare(function, randn(2, 3, 8), randn(2, 3, 4), randn(4, 4))
    assert report.ran == ["silu + mul", "gelu + mul", "mm", "mm", "gelu + mul", "mm + silu"]


def test_an_embedding_refuses_an_id_outside_its_table(either_device):
    model = nn.Embedding(5, 8)
    compiled = compile(model)
    assert check(compiled, model, torch.tensor([[4, 0, 1], [2, 2, 3]]).T).ran == ["embedding"]
    with pytest.raises(IndexError, match="ids from 0 to 5, but its table has 5 rows"):
        compiled(torch.tensor([[5, 0, 1], [2, 2, 3]]).T)


def test_a_llama_of_any_length(either_device):
    model = Llama().half()
    compiled = compile(model, dynamic=True, options={"gated_products": True})
    check(compiled, model, torch.randint(40, (2, 5)))
    with torch.compiler.set_stance("fail_on_recompile"):
        report = check(compiled, model, torch.randint(40, (3, 7)))
    attention = ["rms_norm", *["mm"] * 3, "rope", "rope", "attention", "mm + add"]
    feed_forward = ["rms_norm", "mm + mm + silu + mul", "mm + add"]
    assert (report.ran, report.left) == (["embedding", *attention, *feed_forward, "rms_norm", "mm"], [])


def test_pytorchs_encoder_layer_with_padding(either_device, monkeypatch):
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    model = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    report = compare(model, randn(2, 5, 16), None, padding)
    attention, feed_forward = ["mm + add", "attention", "addmm"], ["addmm + gelu", "addmm + add"]
    assert report.ran == [*attention, "add + layer_norm", *feed_forward, "layer_norm"]
