"""Bad input is an exception that names the cause, and launches nothing."""

import os

import numpy
import pytest
from standin import Interface, activity, address, run_python

import kernelpack
from kernelpack import adaptive_avg_pool, asarray, avg_pool, conv, conv_transpose, empty, matmul, max_pool, transform

HOST = numpy.zeros((4, 4), "float32")


def f32(*shape, **options):
    return empty(shape, "float32", **options)


def changed(offset=0, is_read_only=False, **changes):
    array = f32(4, 4)
    return Interface(array, **{"data": (address(array) + offset, is_read_only)} | changes)


def square(**options):
    return matmul(f32(4, 4), f32(4, 4), **options)


def s32(*shape):
    return empty(shape, "int32")


def attend(q=(2, 3, 4, 8), k=(2, 5, 2, 8), **options):
    return kernelpack.attention(f32(*q), f32(*k), f32(*k), **options)


def norm(**options):
    return kernelpack.rms_norm(f32(4, 4), f32(4), **options)


def rope(heads=4, **options):
    return kernelpack.rope(f32(1, 2, heads, 8), f32(9, 4), f32(9, 4), s32(1, 2), **options)


def moved():
    lender = changed()
    shared = asarray(lender)
    lender.__cuda_array_interface__ = (other := f32(4, 4)).__cuda_array_interface__
    return matmul(shared, other)


def within_one_array(first_input, first_output):
    """A product from some columns of a wide array into others."""
    wide = f32(6, 10)
    a, out = (
        Interface(wide, shape=(4, 4), strides=(40, 4), data=(address(wide) + 4 * first, False))
        for first in (first_input, first_output)
    )
    return matmul(a, f32(4, 4), out=out)


MISTAKES = [
    (TypeError, "`a` is in the host's memory", lambda: matmul(HOST, f32(4, 4))),
    (TypeError, "`b` is of type list", lambda: matmul(f32(4, 4), [1])),
    (TypeError, "`a` is of type NoneType", lambda: matmul(None, f32(4, 4))),
    (ValueError, "`b` is on GPU 1, but `a` is on GPU 0", lambda: matmul(f32(4, 4), f32(4, 4, device=1))),
    (ValueError, "there is no GPU 7", lambda: asarray(HOST, device=7)),
    (ValueError, "is on GPU 0, not on GPU 1", lambda: asarray(f32(4), device=1)),
    (TypeError, "`b` is float16, but must be float32", lambda: matmul(f32(4, 4), empty((4, 4), "float16"))),
    (TypeError, "int64, but must be .*float32", lambda: asarray([[1]]) @ asarray([[1]])),
    (TypeError, "float32, not float16", lambda: square(out=empty((4, 4), "float16"))),
    (TypeError, "takes no f64 bias", lambda: square(bias=empty((4,), "float64"))),
    (TypeError, "residual holds f16", lambda: square(residual=empty((4, 4), "float16"))),
    (TypeError, "complex128", lambda: asarray([1j])),
    (TypeError, "`dtype` is bool", lambda: empty((1,), bool)),
    (TypeError, "with `.numpy", lambda: numpy.asarray(f32(4))),
    (TypeError, "numpy has no type for float8_e5m2", lambda: empty((1,), "float8_e5m2").numpy()),
    (ValueError, r"\(4, 3\) and \(4, 4\) cannot be multiplied", lambda: matmul(f32(4, 3), f32(4, 4))),
    (ValueError, "cannot be multiplied", lambda: matmul(f32(2, 4, 4), f32(3, 4, 4))),
    (ValueError, "cannot be multiplied", lambda: matmul(f32(), f32(4))),
    (ValueError, r"`out` has shape \(4, 3\), but must have \(4, 4\)", lambda: square(out=f32(4, 3))),
    (ValueError, r"`bias` has shape \(3,\)", lambda: square(bias=f32(3))),
    (ValueError, r"`residual` has shape \(4,\)", lambda: square(residual=f32(4))),
    (ValueError, r"`residual` has shape \(2, 4, 4\)", lambda: square(residual=f32(2, 4, 4))),
    (ValueError, "`scale_a` .* must have one element", lambda: square(scale_a=f32(4))),
    (ValueError, "`beta` scales", lambda: square(beta=1)),
    (ValueError, "unknown activation `tanh`", lambda: square(activation="tanh")),
    (TypeError, "`activation` is 6, but must be a name", lambda: square(activation=6)),
    (TypeError, "`activation` is .*None", lambda: square(activation=("clamp", 0, None))),
    (ValueError, r"`activation` is \('clamp', 0\)", lambda: square(activation=("clamp", 0))),
    (ValueError, r"`activation` is \('relu', 1\)", lambda: square(activation=("relu", 1))),
    (ValueError, "the lower one first", lambda: square(activation=("clamp", 1, 0))),
    (ValueError, "slope must be finite", lambda: square(activation=("leaky-relu", numpy.nan))),
    (TypeError, "`stream` is 'fast'", lambda: square(stream="fast")),
    (ValueError, "must not overlap `a`", lambda: matmul(a := f32(4, 4), f32(4, 4), out=a)),
    (ValueError, "must not overlap", lambda: within_one_array(0, 10)),
    (ValueError, "so it must not overlap", lambda: within_one_array(3, 0)),
    (ValueError, "written, so it must not overlap", lambda: within_one_array(0, 7)),
    (ValueError, "has moved", moved),
    (ValueError, "`out` is read-only", lambda: square(out=changed(is_read_only=True))),
    (ValueError, "`out` .* rows must be contiguous", lambda: square(out=f32(4, 4).T)),
    (ValueError, "`a` .* rows or columns must be", lambda: matmul(changed(shape=(2, 2), strides=(32, 8)), f32(2, 2))),
    (ValueError, "`a` .* rows or columns must be", lambda: matmul(changed(strides=(0, 4)), f32(4, 4))),
    (ValueError, "evenly spaced", lambda: matmul(f32(2, 1, 4, 4), f32(1, 3, 4, 4))),
    (ValueError, "negative stride", lambda: matmul(changed(strides=(-16, 4)), f32(4, 4))),
    (ValueError, "not whole elements", lambda: matmul(changed(strides=(17, 4)), f32(4, 4))),
    (ValueError, "2 axes and 1 strides", lambda: matmul(changed(strides=(4,)), f32(4, 4))),
    (ValueError, "null pointer", lambda: matmul(changed(data=(0, False)), f32(4, 4))),
    (ValueError, "not aligned", lambda: matmul(changed(offset=1), f32(4, 4))),
    (ValueError, "not in the memory of a GPU", lambda: matmul(changed(data=(HOST.ctypes.data, False)), f32(4, 4))),
    (ValueError, "ends beyond its memory", lambda: matmul(changed(shape=(4000, 4)), f32(4, 4))),
    (ValueError, "too large", lambda: matmul(changed(shape=(1 << 62, 4)), f32(4, 4))),
    (ValueError, "too large", lambda: f32(1 << 40, 1 << 40)),
    (ValueError, "has a mask", lambda: matmul(changed(mask=f32(4, 4)), f32(4, 4))),
    (TypeError, "malformed", lambda: matmul(changed(data=None), f32(4, 4))),
    (TypeError, "of type <c8", lambda: matmul(changed(typestr="<c8"), f32(4, 4))),
    (ValueError, r"must be \[N, C, ...\]", lambda: conv(f32(4, 4), f32(4, 4))),
    (ValueError, "`input` has 4 channels", lambda: conv(f32(1, 4, 5, 5), f32(2, 2, 3, 3))),
    (ValueError, "`input` is channels-last, but `weight`", lambda: conv(f32(1, 2, 5, layout="nhwc"), f32(2, 2, 3))),
    (ValueError, "contiguous or channels-last", lambda: max_pool(f32(2, 3, 4, 5).T)),
    (ValueError, "the stride is 0", lambda: conv(f32(1, 2, 5), f32(2, 2, 3), stride=0)),
    (ValueError, "cannot be negative", lambda: conv(f32(1, 2, 5), f32(2, 2, 3), padding=-1)),
    (ValueError, "`residual` has shape", lambda: conv(f32(1, 2, 5), f32(2, 2, 3), residual=f32(1, 2, 5))),
    (kernelpack.Error, "no configuration", lambda: conv(f32(1, 2, 5), f32(2, 2, 3), algorithm="winograd")),
    (ValueError, r"`scale_b` has shape \(3,\)", lambda: conv(f32(1, 2, 5), f32(2, 2, 3), scale_b=f32(3))),
    (ValueError, "each filter needs an s8 output", lambda: conv(f32(1, 2, 5), f32(2, 2, 3), scale_b=f32(2))),
    (ValueError, "the weight's first extent is 3", lambda: conv_transpose(f32(1, 2, 5), f32(3, 2, 3))),
    (ValueError, "the number of groups is 0", lambda: conv_transpose(f32(1, 2, 5), f32(2, 2, 3), groups=0)),
    (ValueError, "the output padding is 1", lambda: conv_transpose(f32(1, 2, 5), f32(2, 2, 3), output_padding=1)),
    (ValueError, "the padding at the end is 2", lambda: max_pool(f32(1, 2, 5), 2, padding_end=2)),
    (ValueError, "is 0, but must be at least 1", lambda: adaptive_avg_pool(f32(1, 2, 5), 0)),
    (ValueError, "window", lambda: avg_pool(f32(1, 2, 5), 6)),
    (TypeError, "cannot pool", lambda: avg_pool(empty((1, 2, 5), "int32"))),
    (ValueError, "no gaps", lambda: transform(changed(shape=(4, 2), strides=(16, 4)))),
    (ValueError, "which is not nhwc", lambda: transform(f32(1, 2, 3), out=f32(1, 2, 3), layout="nhwc")),
    (ValueError, "key heads is 3, but must be a divisor", lambda: attend(k=(2, 5, 3, 8))),
    (ValueError, "head size is 264", lambda: attend((1, 1, 1, 264), (1, 1, 1, 264))),
    (ValueError, "mask's number of keys is 4", lambda: attend(mask=f32(3, 4))),
    (ValueError, "`mask` .* must broadcast", lambda: attend(mask=f32(1, 1, 1, 3, 5))),
    (ValueError, "`mask` .* last axis must be contiguous", lambda: attend(mask=f32(5, 3).T)),
    (TypeError, "the mask holds s32", lambda: attend(mask=s32(3, 5))),
    (ValueError, "`k` has heads of 4", lambda: attend(k=(2, 5, 2, 4))),
    (ValueError, "`k` has 1 sequences, but `q` has 2", lambda: attend(k=(1, 5, 2, 8))),
    (ValueError, r"`q` .* must be \[batch, heads, tokens, dim\]", lambda: attend((3, 4, 8), layout="bhsd")),
    (ValueError, r"`q` .* must be \[tokens, heads, dim\]", lambda: attend(query_offsets=s32(3))),
    (ValueError, "`max_keys` needs `key_offsets`", lambda: attend(max_keys=2)),
    (ValueError, '`layout` is "sbhd"', lambda: attend(layout="sbhd")),
    (TypeError, "`kv_lengths` is int64, but must be int32", lambda: attend(kv_lengths=asarray([1, 2]))),
    (ValueError, r"`page_table` has shape \(1, 2\)", lambda: attend(page_table=s32(1, 2))),
    (TypeError, "`input` is float64, but must be float16 or", lambda: kernelpack.softmax(asarray([1.0]))),
    (ValueError, "must have an axis", lambda: kernelpack.argmax(f32())),
    (ValueError, "`input` .* rows must be contiguous", lambda: kernelpack.softmax(f32(4, 4).T)),
    (ValueError, "`input` .* evenly spaced", lambda: kernelpack.softmax(f32(2, 3, 4)[:, :2])),
    (ValueError, r"`weight` has shape \(3,\)", lambda: kernelpack.layer_norm(f32(4, 4), f32(3))),
    (ValueError, "must have those of `residual`", lambda: norm(residual=f32(4, 4), sum=f32(4, 8)[:, :4])),
    (ValueError, "`sum` is written, so", lambda: norm(residual=(x := f32(5, 4))[1:], sum=x[:4])),
    (ValueError, "`sum` is read-only", lambda: norm(residual=(x := changed(is_read_only=True)), sum=x)),
    (ValueError, "rows of 5, which have no halves", lambda: kernelpack.gate(f32(4, 5))),
    (ValueError, "must be silu, gelu or", lambda: kernelpack.gate(f32(4, 4), activation="relu")),
    (TypeError, "`ids` is int64", lambda: kernelpack.embedding(asarray([1]), f32(4, 4))),
    (ValueError, "needs both `key_cache` and", lambda: rope(key_cache=f32(1, 4, 1, 8))),
    (ValueError, "must not overlap `value_cache`", lambda: rope(key_cache=(x := f32(1, 4, 1, 8)), value_cache=x)),
    (ValueError, "two caches take 3 each", lambda: rope(key_cache=f32(1, 4, 3, 8), value_cache=f32(1, 4, 3, 8))),
    (ValueError, "`b` has 3 columns", lambda: kernelpack.gated_matmul(f32(4, 4), f32(3, 4).T)),
    (ValueError, "columns of `b` must be contiguous", lambda: kernelpack.gated_matmul(f32(4, 4), f32(4, 4))),
    (IndexError, "index -5 is out of range", lambda: f32(4, 4)[0, -5]),
    (IndexError, "3 indices", lambda: f32(4, 4)[0, 0, 0]),
    (IndexError, "axis 2 is out of range", lambda: f32(4, 4).swapaxes(0, 2)),
    (TypeError, r"an index is \[0\]", lambda: f32(4, 4)[[0]]),
    (ValueError, "step is -1", lambda: f32(4, 4)[::-1]),
    (ValueError, "cannot have the shape", lambda: f32(4, 4).reshape(-1, 3)),
    (FileNotFoundError, "missing.kpack", lambda: kernelpack.load("missing.kpack")),
    (kernelpack.Error, "not a pack", lambda: kernelpack.load(__file__)),
]


@pytest.mark.parametrize(("exception", "message", "mistake"), MISTAKES, ids=[one[1] for one in MISTAKES])
def test_a_mistake(exception, message, mistake):
    with activity() as counts, pytest.raises(exception, match=message):
        mistake()
    assert counts["launches"] == 0


@pytest.mark.parametrize("firsts", [(0, 4), (6, 0), (0, 16)])
def test_other_columns_of_an_input_may_be_written(firsts):
    with activity() as counts:
        within_one_array(*firsts)
    assert counts["launches"] == 1


def test_a_call_on_another_gpu_does_not_make_that_a_threads_default():
    program = """
import ctypes, kernelpack
kernelpack.asarray([1.0], device=1)
ctypes.CDLL("libcuda.so").cuCtxGetCurrent(ctypes.byref(context := ctypes.c_void_p()))
print(context.value)"""
    assert run_python("-c", program) == "None\n"


def test_the_package_imports_without_a_gpu_and_its_first_call_says_so():
    program = "import kernelpack\ntry: kernelpack.asarray([1.0])\nexcept kernelpack.Error as error: print(error)"
    assert "no CUDA-capable device" in run_python("-c", program, env=os.environ | {"KERNELPACK_EMULATE": ""})
