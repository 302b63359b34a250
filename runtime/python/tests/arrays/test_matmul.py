"""Matrix products, against numpy. Small whole numbers make every sum exact."""

import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from standin import Interface, activity

import kernelpack
from kernelpack import asarray, matmul

random = numpy.random.default_rng(0)


def numbers(*shape, dtype="float32"):
    return random.integers(-3, 4, shape).astype(dtype)


def sliced(array, index):
    """A slice, with its gaps, of an array on the GPU."""
    whole, part = asarray(array), array[index]
    start = whole.__cuda_array_interface__["data"][0] + part.ctypes.data - array.ctypes.data
    return Interface(whole, shape=part.shape, strides=part.strides, data=(start, False))


@pytest.mark.parametrize("device", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_each_type_on_each_gpu(device, dtype):
    a, b = numbers(19, 40, dtype=dtype), numbers(40, 24, dtype=dtype)
    result = matmul(asarray(a, device=device), asarray(b, device=device))
    assert (result.device, result.dtype) == (device, "int32" if dtype == "int8" else dtype)
    assert_array_equal(result.numpy(), a.astype(float) @ b.astype(float))


def test_bfloat16_comes_back_as_float32():
    a, b = numbers(5, 8), numbers(8, 3)
    result = matmul(*(kernelpack.transform(asarray(one), dtype="bfloat16") for one in (a, b)))
    assert (result.dtype, result.numpy().dtype) == ("bfloat16", numpy.float32)
    assert_array_equal(result.numpy(), a @ b)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_transposed_views_are_not_copied(orders):
    a, b = (numpy.asarray(numbers(*shape), order=order) for shape, order in zip([(5, 7), (7, 3)], orders))
    on_gpu, out = (asarray(a), asarray(b)), kernelpack.empty((5, 3), numpy.float32)
    with activity() as counts:
        assert matmul(*on_gpu, out=out) is out
    assert (counts["launches"], counts["allocations"], counts["synchronisations"]) == (1, 0, 0)
    assert_array_equal(out.numpy(), a @ b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4,), (4,)),
        ((4,), (4, 3)),
        ((3, 4), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 2, 3, 4), (2, 2, 4, 5)),
        ((1, 2, 3, 4), (2, 4, 1)),
        ((3, 1), (1, 5)),
        ((0, 4), (4, 5)),
        ((3, 0), (0, 5)),
        ((0, 3, 4), (4, 5)),
    ],
)
def test_shapes_are_numpys(a, b):
    a, b = numbers(*a), numbers(*b)
    assert_array_equal((asarray(a) @ asarray(b)).numpy(), a @ b, strict=True)


def test_one_problem_is_planned_anew_for_each_alignment_and_after_many_others():
    a, b = numbers(16, 40, dtype="float16"), numbers(32, 16, dtype="float16")
    for first, rows in [(0, 16), (1, 16), *((0, rows) for rows in range(16)), (1, 15), (8, 16), (1, 16)]:
        part = numpy.s_[:rows, first : first + 32]
        assert_array_equal(matmul(sliced(a, part), asarray(b)).numpy(), a[part] @ b)


def test_slices_with_gaps_are_read_and_written_in_place():
    a, b, c, residual = numbers(2, 6, 9), numbers(8, 7), numbers(2, 6, 9), numbers(2, 7, 8)
    part = numpy.s_[:, 1:5, 2:7]
    out = matmul(sliced(a, part), sliced(b, numpy.s_[1:6, 1:6]), out=sliced(c, part), residual=sliced(residual, part))
    c[part] = a[part] @ b[1:6, 1:6] + residual[part]
    assert_array_equal(out.array.numpy(), c)


@pytest.mark.parametrize("names", [["bias"], ["row_bias"], ["residual"], ["bias", "row_bias", "residual"]])
def test_the_epilogue_of_a_batch(names):
    a, b, c = numbers(2, 3, 8), numbers(8, 5), numbers(2, 3, 5)
    addends = {"bias": numbers(5), "row_bias": numbers(3, 1), "residual": numbers(3, 5)}
    given = {name: asarray(addends[name].squeeze()) for name in names}
    result = matmul(asarray(a), asarray(b), out=asarray(c), alpha=2, beta=-1, activation="relu", **given)
    assert_array_equal(result.numpy(), numpy.maximum(2 * a @ b - c + sum(addends[name] for name in names), 0))


def test_each_piecewise_activation_on_one_problem():
    a, b = numbers(5, 8), numbers(8, 6)
    on_gpu, x = (asarray(a), asarray(b)), a @ b
    for activation, expected in [
        ("relu6", x.clip(0, 6)),
        ("clamp", x.clip(-1, 1)),
        (("clamp", -2, 3.5), x.clip(-2, 3.5)),
        (("clamp", -math.inf, 3.5), x.clip(None, 3.5)),
        ("leaky-relu", numpy.maximum(x, 0.01 * x)),
        (("leaky-relu", 0.25), numpy.maximum(x, 0.25 * x)),
        ("hard-swish", x * (x + 3).clip(0, 6) / 6),
    ]:
        assert_allclose(matmul(*on_gpu, activation=activation).numpy(), expected, rtol=1e-6, err_msg=str(activation))


def test_halves_take_a_float32_bias_and_give_float32():
    a, b, bias = numbers(3, 8, dtype="float16"), numbers(8, 5, dtype="float16"), numbers(5)
    assert_array_equal(matmul(asarray(a), asarray(b), bias=asarray(bias)).numpy(), a @ b + bias)
    result = matmul(asarray(a), asarray(b), dtype="float32", alpha=0.125, activation="gelu-erf").numpy()
    exact = numpy.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2)(a.astype(float) @ b / 8)
    assert result.dtype == numpy.float32
    assert_allclose(result, exact, atol=1e-5)


def test_int8_is_requantised_by_scales_on_the_gpu():
    a, b = numbers(4, 16, dtype="int8"), numbers(16, 8, dtype="int8")
    scales = {"scale_a": asarray(numpy.float32(0.5)), "scale_b": asarray(numpy.float32([16]))}
    result = matmul(asarray(a), asarray(b), dtype=numpy.int8, **scales)
    assert_array_equal(result.numpy(), numpy.clip(8 * (a.astype(int) @ b), -128, 127))


@pytest.mark.parametrize(("device", "tf32", "rounds"), [(0, False, False), (0, True, True), (2, True, False)])
def test_tf32_rounds_only_if_permitted_and_possible(device, tf32, rounds):
    a, identity = numpy.full((16, 16), 1 + 2**-15, "float32"), numpy.eye(16, dtype="float32")
    result = matmul(asarray(a, device=device), asarray(identity, device=device), tf32=tf32)
    assert_array_equal(result.numpy(), 1 if rounds else a)


def test_a_batch_invariant_row_has_the_same_bits_alone():
    a, b = random.normal(size=(40, 512)).astype("float16"), asarray(random.normal(size=(16, 512)).astype("float16")).T
    options = {"batch_invariant": True, "constant_weights": True, "dtype": "float32"}
    assert_array_equal(matmul(asarray(a[7:8]), b, **options).numpy(), matmul(asarray(a), b, **options).numpy()[7:8])
