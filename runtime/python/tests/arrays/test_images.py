"""Convolution, pooling and transforms, against numpy."""

import numpy
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from standin import Interface, activity, address, capture, new_stream

import kernelpack
from kernelpack import asarray, conv, conv_transpose

random = numpy.random.default_rng(0)
layouts = pytest.mark.parametrize("layout", ["nchw", "nhwc"])


def image(*shape, layout="nchw"):
    values = random.integers(-3, 4, shape).astype("float32")
    return values if layout == "nchw" else numpy.moveaxis(numpy.moveaxis(values, 1, -1).copy(), -1, 1)


def windows(x, window, stride=1, padding=0, padding_end=None, fill=0):
    """[N, C, output positions..., window positions...]"""
    axes = range(2, x.ndim)
    margins = (padding, padding if padding_end is None else padding_end)
    padded = numpy.pad(x, [(0, 0)] * 2 + [margins] * len(axes), constant_values=fill)
    return sliding_window_view(padded, window, tuple(axes))[
        (slice(None),) * 2 + (slice(None, None, stride),) * len(axes)
    ]


def convolved(x, weight, **geometry):
    taps = windows(x, weight.shape[2:], **geometry)
    return numpy.moveaxis(numpy.tensordot(taps, weight, ([1, *range(x.ndim, taps.ndim)], range(1, x.ndim))), -1, 1)


def spread(x, weight, stride):
    """A transposed convolution without padding: each tap adds its product with the whole input."""
    size = [(extent - 1) * stride + taps for extent, taps in zip(x.shape[2:], weight.shape[2:])]
    result = numpy.zeros((len(x), weight.shape[1], *size))
    for tap in numpy.ndindex(weight.shape[2:]):
        reached = [slice(first, first + extent * stride, stride) for first, extent in zip(tap, x.shape[2:])]
        result[(..., *reached)] += numpy.einsum("nc...,ck->nk...", x, weight[(..., *tap)])
    return result


@layouts
@pytest.mark.parametrize("size", [(9,), (6, 7), (3, 4, 5)])
def test_a_convolution_with_its_epilogue_keeps_the_layout(layout, size):
    x, weight, bias = image(2, 4, *size, layout=layout), image(6, 4, *[3] * len(size), layout=layout), image(6)
    plain = convolved(x, weight, stride=2, padding=1)
    residual = image(*plain.shape, layout=layout)
    addends = {"bias": asarray(bias), "residual": asarray(residual)}
    result = conv(asarray(x), asarray(weight), stride=2, padding=[1] * len(size), activation="relu", **addends).numpy()
    assert_array_equal(result, numpy.maximum(plain + bias.reshape(-1, *[1] * len(size)) + residual, 0))
    assert result.strides == residual.strides


@layouts
@pytest.mark.parametrize("size", [(7,), (4, 5), (2, 3, 2)])
def test_a_transposed_convolution_with_its_epilogue_keeps_the_layout(layout, size):
    x, weight, bias = image(2, 4, *size, layout=layout), image(4, 6, *[3] * len(size), layout=layout), image(6)
    plain = spread(x, weight, 2)[(..., *[slice(1, None)] * len(size))]
    residual = image(*plain.shape, layout=layout)
    options = {"stride": 2, "padding": 1, "output_padding": 1, "bias": asarray(bias), "residual": asarray(residual)}
    result = conv_transpose(asarray(x), asarray(weight), activation=("clamp", -9, 7), **options).numpy()
    assert_array_equal(result, numpy.clip(plain + bias.reshape(-1, *[1] * len(size)) + residual, -9, 7))
    assert result.strides == residual.strides


@layouts
def test_a_transposed_convolution_with_groups_and_a_prepared_weight(layout):
    x, weight, dilated = image(1, 4, 5, layout=layout), image(4, 3, 2, layout=layout), numpy.zeros((4, 3, 3))
    dilated[..., ::2] = weight
    expected = 2 * numpy.hstack([spread(x[:, group], dilated[group], 3) for group in (slice(0, 2), slice(2, 4))])
    prepared = kernelpack.prepare(asarray(weight))
    for _ in range(2):
        result = conv_transpose(asarray(x), prepared, groups=2, stride=3, dilation=2, padding_end=2, alpha=2)
        assert_array_equal(result.numpy(), expected[..., :-2])


@layouts
def test_padding_that_differs_at_the_two_ends(layout):
    x, weight = image(1, 4, 8, 8, layout=layout), image(3, 4, 3, 3, layout=layout)
    on_gpu, geometry = asarray(x), {"stride": 2, "padding": 0, "padding_end": 1}
    assert_array_equal(conv(on_gpu, asarray(weight), **geometry).numpy(), convolved(x, weight, **geometry))
    inside = windows(x, (3, 3), fill=numpy.nan, **geometry)
    assert_array_equal(kernelpack.max_pool(on_gpu, 3, **geometry).numpy(), numpy.nanmax(inside, (4, 5)))
    assert_allclose(kernelpack.avg_pool(on_gpu, 3, **geometry).numpy(), numpy.nansum(inside, (4, 5)) / 9, atol=1e-6)


@pytest.mark.parametrize("prepare", [lambda weight: weight, kernelpack.prepare], ids=["plain", "prepared"])
def test_recent_plans_tell_an_activations_parameters_apart(prepare):
    x, weight = image(1, 4, 5), image(3, 4, 2)
    operands, plain = (asarray(x), prepare(asarray(weight))), convolved(x, weight)
    for most in (2, 5):
        assert_array_equal(conv(*operands, activation=("clamp", -1, most)).numpy(), plain.clip(-1, most))
        assert_array_equal(conv(*operands, activation=("leaky-relu", most)).numpy(), numpy.minimum(plain, most * plain))


def test_int8_takes_a_scale_for_each_filter():
    x, weight = image(1, 16, 3, 3, layout="nhwc"), image(4, 16, 2, 2, layout="nhwc")
    operands, scales = [asarray(one.astype("int8")) for one in (x, weight)], numpy.float32([1, -2, 3, 8])
    result = conv(*operands, dtype="int8", scale_b=asarray(scales)).numpy()
    assert_array_equal(result, numpy.clip(convolved(x, weight) * scales.reshape(-1, 1, 1), -128, 127))


def test_groups_dilation_and_upsampling():
    x, weight = image(1, 4, 3, 3), image(2, 2, 2, 2)
    large, dilated = x.repeat(2, axis=2).repeat(2, axis=3), numpy.zeros((2, 2, 3, 3))
    dilated[..., ::2, ::2] = weight
    expected = numpy.hstack([convolved(large[:, 2 * group : 2 * group + 2], dilated[[group]]) for group in (0, 1)])
    assert_array_equal(conv(asarray(x), asarray(weight), groups=2, dilation=2, upsample=2).numpy(), expected)


@layouts
@pytest.mark.parametrize("batch", [1, 2])
def test_a_slice_of_channels_is_written_and_the_rest_kept(layout, batch):
    x, weight = image(batch, 4, 5, 4, layout=layout), image(3, 4, 3, 2, layout=layout)
    whole = image(batch, 8, 3, 3, layout=layout)
    on_gpu = asarray(whole)
    start = address(on_gpu) + 5 * whole.strides[1]
    out = Interface(on_gpu, shape=(batch, 3, 3, 3), strides=whole.strides, data=(start, False))
    conv(asarray(x), asarray(weight), out=out)
    whole[:, 5:] = convolved(x, weight)
    assert_array_equal(on_gpu.numpy(), whole)


@pytest.mark.parametrize("algorithm", ["winograd", "precomputed"])
def test_a_prepared_weight_spares_later_calls_a_launch_for_each_shape(algorithm):
    weight = image(8, 8, 3, 3, layout="nhwc")
    prepared, inputs = kernelpack.prepare(asarray(weight)), [image(batch, 8, 6, 6, layout="nhwc") for batch in (1, 2)]
    launches = []
    for x in inputs * 2:
        with activity() as counts:
            result = conv(asarray(x), prepared, padding=1, algorithm=algorithm)
        launches.append(counts["launches"])
        assert_allclose(result.numpy(), convolved(x, weight, padding=1), atol=1e-3)
    assert launches[2] < launches[0] and launches[3] < launches[1]


def test_a_capture_neither_leaves_unprepared_data_behind_nor_loses_its_own():
    x, weight = image(1, 8, 4, 4, layout="nhwc"), image(8, 8, 3, 3, layout="nhwc")
    on_gpu, stream, options = asarray(x), new_stream(), {"algorithm": "precomputed"}
    warm, cold = kernelpack.prepare(asarray(weight)), kernelpack.prepare(asarray(weight))
    conv(on_gpu, warm, **options)
    conv(on_gpu, asarray(weight), **options)
    with capture(stream) as replay:
        results = [conv(on_gpu, one, stream=stream, **options) for one in (warm, cold)]
    results.append(conv(on_gpu, cold, **options))
    for size in range(5, 15):
        conv(asarray(image(1, 8, size, 3, layout="nhwc")), warm, **options)
    kernelpack.empty_cache()
    replay()
    for result in results:
        assert_array_equal(result.numpy(), convolved(x, weight))


@layouts
def test_pooling(layout):
    x = image(2, 3, 7, 6, layout=layout)
    on_gpu, geometry = asarray(x), {"stride": 2, "padding": 1}
    inside = windows(x, (3, 3), fill=numpy.nan, **geometry)
    assert_array_equal(kernelpack.max_pool(on_gpu, 3, **geometry).numpy(), numpy.nanmax(inside, (4, 5)))
    assert_allclose(kernelpack.avg_pool(on_gpu, 3, **geometry).numpy(), numpy.nansum(inside, (4, 5)) / 9, atol=1e-6)
    without_padding = kernelpack.avg_pool(on_gpu, (3, 3), count_include_pad=False, **geometry)
    assert_allclose(without_padding.numpy(), numpy.nanmean(inside, (4, 5)), atol=1e-6)
    assert_allclose(kernelpack.avg_pool(on_gpu).numpy(), x.mean((2, 3), keepdims=True), atol=1e-6)
    assert kernelpack.max_pool(on_gpu, 2, ceil_mode=True).shape == (2, 3, 4, 3)


@layouts
@pytest.mark.parametrize("name", ["avg", "max"])
def test_adaptive_pooling(layout, name):
    x, reduce = image(2, 3, 10, 2, layout=layout), numpy.mean if name == "avg" else numpy.max
    rows = numpy.stack([reduce(x[:, :, first : first + 4], 2) for first in (0, 3, 6)], 2)
    expected = numpy.stack([rows[..., 0], reduce(rows, 3), rows[..., 1]], 3)
    assert_allclose(getattr(kernelpack, f"adaptive_{name}_pool")(asarray(x), 3).numpy(), expected, atol=1e-6)


@layouts
@pytest.mark.parametrize("to", ["nchw", "nhwc", None])
def test_a_transform_changes_type_and_layout(layout, to):
    x = image(2, 3, 4, 5, layout=layout)
    result = kernelpack.transform(asarray(x), dtype="int8", layout=to, scale=50).numpy()
    assert_array_equal(result, numpy.clip(50 * x, -128, 127).astype("int8"), strict=True)
    assert result.flags.c_contiguous == ((to or layout) == "nchw")
