"""Products with quantised weights, scales and groups, against numpy. Small whole numbers make every sum exact."""

from functools import partial

import gguf
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernelpack
from kernelpack import asarray, grouped_matmul, quantize, quantized_matmul, scaled_matmul

random = numpy.random.default_rng(0)
HOPPER = 1


def numbers(*shape, dtype="float16"):
    return random.integers(-3, 4, shape).astype(dtype)


def layer(*shape, groups, bits=4):
    """Values, scales and zero points, and the weights that they stand for."""
    values = random.integers(0, 1 << bits, shape, "uint8")
    zeros = random.integers(1, 1 << bits, (*shape[:-1], groups), "uint8")
    scales = (2.0 ** random.integers(-2, 1, zeros.shape)).astype("float16")
    spread = [one.astype(float).repeat(shape[-1] // groups, -1) for one in (zeros, scales)]
    return values, scales, zeros, (values - spread[0]) * spread[1]


def packed(values, bits, order=None):
    """Along the last axis, with the first value lowest."""
    values = values.reshape(*values.shape[:-1], -1, 32 // bits).astype("uint32")[..., order or slice(None)]
    return (values << numpy.arange(0, 32, bits, "uint32")).sum(-1, "uint32").view("int32")


def require_product(weights, expected):
    a = numbers(2, 3, expected.shape[-1])
    assert weights.shape == expected.shape
    assert_array_equal(quantized_matmul(asarray(a), weights, dtype="float32").numpy(), a @ expected.T)


@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize("format", ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k"])
def test_a_gguf_tensor_means_what_the_gguf_package_says(format, rows):
    kind = gguf.GGMLQuantizationType[format.upper()]
    terms, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (24, 512 // terms, size), "uint8")
    factors = {"q6_k": slice(-2, None), "q4_k": slice(4), "q5_k": slice(4)}.get(format, slice(2))
    blocks[..., factors].view("float16")[:] = random.uniform(1e-3, 2e-3, blocks[..., factors].view("float16").shape)
    tensor = blocks.reshape(24, -1)
    tensor.flags.writeable = False
    weights, a = kernelpack.gguf_weights(tensor, format), numbers(rows, 512)
    assert (weights.shape, weights.format, weights.group_size) == ((24, 512), format, terms)
    expanded = gguf.dequantize(tensor, kind).astype(float)
    # A weight may be rounded to float16.
    bound = 2**-10 * (abs(a) @ abs(expanded).T)
    assert (abs(quantized_matmul(asarray(a), weights, dtype="float32").numpy() - a @ expanded.T) <= bound).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_integers_as_they_are_and_as_gptq_packs_them(bits):
    values, scales, zeros, expected = layer(24, 192, groups=3, bits=bits)
    require_product(kernelpack.integer_weights(values, scales, zeros, bits=bits), expected)
    qweight, g_idx = packed(values, bits).T, numpy.arange(192, dtype="int32") // 64
    gptq = partial(kernelpack.gptq_weights, qweight, bits=bits, group_size=64)
    require_product(gptq(packed(zeros.T - 1, bits), scales.T, g_idx), expected)
    require_product(gptq(packed(zeros.T, bits), scales.T, None, checkpoint_format="gptq_v2"), expected)


def test_gptqs_one_group_is_taken_and_its_short_last_group_is_not_read_as_even_ones():
    values, scales, zeros, expected = layer(8, 192, groups=1)
    gptq = partial(kernelpack.gptq_weights, packed(values, 4).T)
    qzeros = packed(zeros.T - 1, 4)
    require_product(gptq(qzeros, scales.T, None, group_size=-1), expected)
    with pytest.raises(ValueError, match="k is 192, but must be a multiple of 128"):
        gptq(qzeros.repeat(2, 0), scales.T.repeat(2, 0), None, group_size=128)


def test_integers_as_awq_packs_them():
    values, scales, zeros, expected = layer(24, 192, groups=6)
    qweight, qzeros = (packed(one.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for one in (values, zeros))
    require_product(kernelpack.awq_weights(qweight, qzeros, scales.T), expected)


def test_quantized_weights_take_the_epilogue_and_a_quarter_of_the_memory():
    *tensors, expected = layer(32, 256, groups=2)
    weights, a, bias, residual = kernelpack.integer_weights(*tensors), numbers(4, 256), numbers(32), numbers(4, 32)
    assert weights.nbytes == 32 * (256 // 2 + 2 * 4)
    out = asarray(numpy.zeros((4, 40), "float16"))
    options = {"bias": asarray(bias), "residual": asarray(residual), "activation": "relu", "alpha": 0.5}
    quantized_matmul(asarray(a), weights, out=out[:, 8:], **options)
    assert_array_equal(out.numpy()[:, 8:], numpy.maximum(0.5 * (a @ expected.T) + bias + residual, 0).astype("float16"))


@pytest.mark.parametrize("is_quantized", [False, True])
def test_each_expert_has_its_own_rows(is_quantized):
    *tensors, weights = layer(3, 24, 64, groups=1)
    a, bias, offsets = numbers(9, 64), numbers(3, 24, dtype="float32"), numpy.int32([1, 4, 4, 8])
    options = {"out": asarray(numpy.full((9, 24), 7, "float32")), "bias": asarray(bias)}
    if is_quantized:
        out = quantized_matmul(asarray(a), kernelpack.integer_weights(*tensors), asarray(offsets), **options)
    else:
        out = grouped_matmul(asarray(a), asarray(weights.astype("float16")).swapaxes(1, 2), asarray(offsets), **options)
    expected = numpy.full((9, 24), 7.0)
    expected[1:4], expected[4:8] = a[1:4] @ weights[0].T + bias[0], a[4:8] @ weights[2].T + bias[2]
    assert_array_equal(out.numpy(), expected)


def test_rows_become_int8_and_are_multiplied_with_their_scales():
    x, weight = random.normal(size=(2, 3, 80)).astype("float32"), numbers(24, 80, dtype="int8")
    values, scales = quantize(asarray(x))
    assert_allclose(scales.numpy(), abs(x).max(-1, keepdims=True) / 127, rtol=1e-6)
    assert values.dtype == "int8" and (abs(values.numpy() - x / scales.numpy()) <= 0.5001).all()
    scale_b = random.uniform(1, 2, 24).astype("float32")
    result = scaled_matmul(values, asarray(weight).T, scales, asarray(scale_b), dtype="float32")
    assert_allclose(result.numpy(), values.numpy().astype(int) @ weight.T * scales.numpy() * scale_b, rtol=1e-6)
    assert scaled_matmul(values, asarray(weight).T, scales, asarray(numpy.float32(2))).dtype == "bfloat16"


def test_fp8_has_a_scale_for_each_128_as_in_deepseeks_checkpoints():
    # Each 128 holds a 448 times a power of two, so that quantising is exact.
    x, weight = numbers(5, 256, dtype="float32"), numbers(130, 256, dtype="float32")
    x[:, ::128], weight[:, 1] = 448, 448
    x *= (2.0 ** random.integers(-2, 3, (5, 2))).repeat(128, 1)
    blocks = numpy.float32([[1, 2], [4, 8]])
    given = kernelpack.empty((5, 2), "float32", device=HOPPER)
    a, scale_a = quantize(asarray(x, device=HOPPER), "float8_e4m3fn", in_groups=True, scales=given)
    b, _ = quantize(asarray(weight, device=HOPPER), "float8_e4m3fn")
    result = scaled_matmul(a, b.T, scale_a, asarray(blocks, device=HOPPER).T, dtype="float32")
    assert scale_a is given
    assert_array_equal(result.numpy(), x @ (weight * blocks.repeat(128, 0).repeat(128, 1)[:130]).T)


def test_a_scale_for_each_token_is_that_also_where_there_are_as_many_blocks():
    a, b, scales = numbers(1, 2, 256, dtype="int8"), numbers(8, 256, dtype="int8"), numpy.float32([[1, 4]])
    result = scaled_matmul(asarray(a), asarray(b).T, asarray(scales), asarray(numpy.float32(1)), dtype="float32")
    assert_array_equal(result.numpy(), a.astype(int) @ b.T * scales[..., None])


def test_mistakes_are_named():
    values, scales, zeros, _ = layer(16, 128, groups=2)
    weights, a = kernelpack.integer_weights(values, scales, zeros), asarray(numbers(2, 128))
    bytes_, one = asarray(numbers(16, 256, dtype="int8")), asarray(numpy.float32([1]))
    qweight, qzeros, shuffled = packed(values, 4).T, packed(zeros.T, 4), numpy.arange(128, dtype="int32") % 2
    gptq, floats = partial(kernelpack.gptq_weights, qweight, qzeros, scales.T), asarray(numbers(2, 128, dtype="f4"))
    for error, words, call in [
        (ValueError, r"`scales` has shape \(2, 16\)", lambda: kernelpack.integer_weights(values, scales.T, zeros)),
        (ValueError, "more than 4 bits", lambda: kernelpack.integer_weights(values + 16, scales, zeros)),
        (TypeError, "`zeros` is float16", lambda: kernelpack.integer_weights(values, scales, scales)),
        (ValueError, "group size is 8", lambda: kernelpack.integer_weights(values[:, :16], scales, zeros)),
        (ValueError, "reorders the inputs", lambda: gptq(shuffled, group_size=64)),
        (ValueError, r"must be \[4, 2\]", lambda: gptq(None, group_size=32)),
        (ValueError, "`group_size` is -2", lambda: gptq(None, group_size=-2)),
        (ValueError, "a block of q4_k has 144", lambda: kernelpack.gguf_weights(values, "q4_k")),
        (ValueError, "q3_k", lambda: kernelpack.gguf_weights(values, "q3_k")),
        (ValueError, "take rows of 128", lambda: quantized_matmul(a[:, :64], weights)),
        (TypeError, "float32, but must be float16 or bfloat16$", lambda: quantized_matmul(floats, weights)),
        (ValueError, "`offsets` must be given", lambda: quantized_matmul(a, weights, asarray(numpy.int32([0, 2])))),
        (ValueError, "swapaxes", lambda: grouped_matmul(a, asarray(numbers(1, 128, 8)), asarray(numpy.int32([0, 2])))),
        (ValueError, r"or \(1, 16\), \(2, 16\) or \(2, 1\)", lambda: scaled_matmul(bytes_, bytes_.T, one, a)),
    ]:
        with pytest.raises(error, match=words):
            call()
