"""Attention, the row operations and the gated product, against numpy in float64."""

import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from standin import activity

import kernelpack
from kernelpack import asarray, attention, empty

random = numpy.random.default_rng(0)
# For values near 1: a few roundings in each type.
TOLERANCES = {"float32": 1e-5, "float16": 4e-3}
in_each_type = pytest.mark.parametrize("dtype", TOLERANCES)


def normal(*shape, dtype="float32"):
    return random.normal(size=shape).astype(dtype)


def indices(values):
    return asarray(numpy.int32(values))


def assert_close(array, expected):
    tolerance = TOLERANCES[array.dtype]
    assert array.shape == expected.shape
    assert_allclose(array.numpy(), expected, rtol=tolerance, atol=tolerance)


def softmax(x):
    weights = numpy.exp(x.astype(float) - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def silu(x):
    return x / (1 + numpy.exp(-x.astype(float)))


def attended(q, k, v, mask=0.0, scale=None, softcap=None):
    """All are `[..., tokens, heads, dim]`."""
    k, v = (one.astype(float).repeat(q.shape[-2] // one.shape[-2], -2) for one in (k, v))
    scores = numpy.einsum("...qhd,...khd->...hqk", q, k) * (scale or q.shape[-1] ** -0.5)
    scores = softcap * numpy.tanh(scores / softcap) if softcap else scores
    return numpy.einsum("...hqk,...khd->...qhd", softmax(scores + mask), v)


def band(queries, keys, first, last):
    """A mask that lets query `i` see the keys from `i + first` to `i + last`."""
    ahead = numpy.arange(keys) - numpy.arange(queries)[:, None]
    return numpy.where((first <= ahead) & (ahead <= last), 0, -math.inf)


@in_each_type
@pytest.mark.parametrize("layout", ["bshd", "bhsd"])
def test_attention_reads_a_fused_buffer_and_writes_a_slice_in_place(dtype, layout):
    def parts(qkv):
        return qkv[:, :, :4], qkv[:, :, 4:6], qkv[:, :, 6:]

    qkv, whole = normal(2, 9, 8, 16, dtype=dtype), asarray(numpy.zeros((2, 9, 5, 16), dtype))
    views = [*parts(asarray(qkv)), whole[:, :, 1:]]
    q, k, v, out = views if layout == "bshd" else (one.swapaxes(1, 2) for one in views)
    with activity() as counts:
        assert attention(q, k, v, out=out, layout=layout, causal=True) is out
    assert (counts["launches"], counts["synchronisations"]) == (1, 0)
    assert_close(whole[:, :, 1:], attended(*parts(qkv), band(9, 9, -9, 0)))
    assert_array_equal(whole[:, :, 0].numpy(), 0)


def test_attention_with_each_option():
    q, k, v, mask = normal(2, 3, 2, 8), normal(2, 7, 1, 8), normal(2, 7, 1, 8), normal(2, 2, 3, 9)
    on_gpu = [asarray(one) for one in (q, k, v)]
    parts = [numpy.s_[..., 1:8], numpy.s_[:, :1, :1, :7], numpy.s_[1, :, :, :7], numpy.s_[1, 1, 2, 2:]]
    for ours, theirs in [
        ({"scale": 0.9, "softcap": 1.5}, {"scale": 0.9, "softcap": 1.5}),
        ({"causal_from_start": True}, {"mask": band(3, 7, -7, 0)}),
        ({"causal": True, "window": 2}, {"mask": band(3, 7, 3, 4)}),
        *(({"mask": asarray(mask)[part]}, {"mask": mask[part]}) for part in parts),
    ]:
        assert_close(attention(*on_gpu, **ours), attended(q, k, v, **theirs))


def test_attention_on_packed_sequences():
    q, k, v = normal(5, 2, 8), normal(9, 2, 8), normal(9, 2, 8)
    offsets = {"query_offsets": indices([0, 2, 5]), "key_offsets": indices([0, 6, 9])}
    expected = numpy.concatenate([attended(q[:2], k[:6], v[:6]), attended(q[2:], k[6:], v[6:])])
    for most in [{}, {"max_queries": 3, "max_keys": 6}]:
        assert_close(attention(asarray(q), asarray(k), asarray(v), **offsets, **most), expected)


def test_attention_is_causal_from_one_end():
    q = asarray(normal(1, 2, 1, 8))
    with pytest.raises(ValueError, match="`causal` or `causal_from_start`, but not both"):
        attention(q, q, q, causal=True, causal_from_start=True)


def rotated(x, angles, interleaved=False):
    """`angles` is `[batch, tokens, pairs]`."""
    pairs, x = angles.shape[-1], x.astype(float)
    a, b = numpy.arange(2 * pairs).reshape(pairs, 2).T if interleaved else numpy.arange(2 * pairs).reshape(2, pairs)
    turned = (x[..., a] + 1j * x[..., b]) * numpy.exp(1j * angles[:, :, None])
    x[..., a], x[..., b] = turned.real, turned.imag
    return x


def tables(angles):
    return asarray(numpy.cos(angles)), asarray(numpy.sin(angles))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_on_some_heads_and_some_of_their_values(interleaved):
    x, angles, positions = normal(2, 3, 4, 12), normal(7, 4), [[0, 1, 2], [6, 5, 4]]
    result = kernelpack.rope(asarray(x)[:, :, 1:3], *tables(angles), indices(positions), interleaved=interleaved)
    assert_close(result, rotated(x[:, :, 1:3], angles[positions], interleaved))

    wide = tables(angles.repeat(2, -1) if interleaved else numpy.tile(angles, 2))
    result = kernelpack.rope(asarray(x), *wide, indices(positions), interleaved=interleaved, wide_tables=True)
    assert_close(result, rotated(x, angles[positions], interleaved))
    with pytest.raises(ValueError, match="`cos` has 3 columns, but a wide table has pairs of them"):
        kernelpack.rope(asarray(x), *tables(normal(7, 3)), indices(positions), wide_tables=True)


@pytest.mark.parametrize("pages", [None, [[3, 0], [1, 4]]], ids=["plain", "paged"])
def test_rope_fills_the_cache_that_attention_reads(pages):
    qkv, angles, positions = normal(2, 6, 4 + 2 + 2, 16, dtype="float16"), normal(8, 8), [range(6)] * 2
    paging = {"page_table": indices(pages)} if pages else {}
    keys, values = asarray(numpy.full((2, 5, 4, 2, 16) if pages else (2, 2, 8, 2, 16), numpy.nan, "float16"))
    q = kernelpack.rope(asarray(qkv), *tables(angles), indices(positions), key_cache=keys, value_cache=values, **paging)
    result = attention(q[:, 5:], keys, values, kv_lengths=indices([6, 3]), **paging)
    turned = rotated(qkv[:, :, :6], angles[numpy.array(positions)])
    hidden = numpy.where(numpy.arange(6) < numpy.reshape([6, 3], (2, 1, 1, 1)), 0, -math.inf)
    assert_close(result, attended(turned[:, 5:, :4], turned[:, :, 4:], qkv[:, :, 6:], hidden))


@in_each_type
@pytest.mark.parametrize("norm", [kernelpack.rms_norm, kernelpack.layer_norm])
def test_a_norm_alone_and_with_a_residual_that_it_updates(dtype, norm):
    def normalised(x, epsilon):
        x = x.astype(float) - (norm is kernelpack.layer_norm) * x.mean(-1, float, keepdims=True)
        return x / numpy.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight

    (x, residual), (weight, bias) = normal(2, 2, 3, 30, dtype=dtype), normal(2, 24, dtype=dtype)
    ours, stream = asarray(x)[..., 2:26], asarray(residual)[..., :24]
    assert_close(norm(ours, asarray(weight)), normalised(x[..., 2:26], 1e-5))
    result = norm(ours, asarray(weight), bias=asarray(bias), residual=stream, sum=stream, epsilon=0.5)
    total = x[..., 2:26] + residual[..., :24]
    assert_close(result, normalised(total, 0.5) + bias)
    assert_array_equal(stream.numpy(), total)


@in_each_type
def test_softmax_and_argmax_of_the_last_token(dtype):
    x = normal(2, 3, 50, dtype=dtype)
    last = asarray(x)[:, -1]
    assert_close(kernelpack.softmax(last, out=empty((2, 64), dtype)[:, :50]), softmax(x[:, -1]))
    assert_array_equal(kernelpack.argmax(last).numpy(), numpy.int32(x[:, -1].argmax(-1)), strict=True)
    assert kernelpack.argmax(last[1]).numpy() == x[1, -1].argmax()


@in_each_type
def test_a_gate_of_halves_and_of_two_arrays(dtype):
    x = normal(2, 3, 24, dtype=dtype)
    ours, first, second = asarray(x), x[..., :12].astype(float), x[..., 12:]
    assert_close(kernelpack.gate(ours), silu(first) * second)
    gelu = first * (1 + numpy.vectorize(math.erf)(first / math.sqrt(2))) / 2
    assert_close(kernelpack.gate(ours[..., :12], ours[..., 12:], activation="gelu-erf"), gelu * second)


@in_each_type
def test_a_gated_product(dtype):
    x, (gate, up), bias = normal(2, 3, 16, dtype=dtype), normal(2, 12, 16, dtype=dtype), normal(12, 2, dtype=dtype)
    on_gpu = asarray(x), asarray(numpy.stack([gate, up], 1).reshape(-1, 16)).T
    gates, ups = (x.astype(float) @ weight.T for weight in (gate, up))
    assert_close(kernelpack.gated_matmul(*on_gpu), silu(gates) * ups)
    result = kernelpack.gated_matmul(*on_gpu, bias=asarray(bias.ravel()), alpha=0.5, activation=("clamp", 0, 1))
    assert_close(result, (gates / 2 + bias[:, 0]).clip(0, 1) * (ups / 2 + bias[:, 1]))


def test_an_embedding_gives_zeros_for_an_id_outside_its_table():
    table = normal(5, 12, dtype="float16")
    result = kernelpack.embedding(indices([[4, 0], [5, -1]]), asarray(table)[:, 2:10])
    assert_array_equal(result.numpy(), [table[[4, 0], 2:10], numpy.zeros((2, 8))])
