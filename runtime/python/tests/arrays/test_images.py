"""Convolution, pooling and transforms, against numpy."""

import numpy
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from standin import Interface, activity, address, capture, new_stream

import kernelpack
from kernelpack import asarray, conv

random = numpy.random.default_rng(0)
layouts = pytest.mark.parametrize("layout", ["nchw", "nhwc"])


def image(*shape, layout="nchw"):
    values = random.integers(-3, 4, shape).astype("float32")
    return values if layout == "nchw" else numpy.moveaxis(numpy.moveaxis(values, 1, -1).copy(), -1, 1)


def windows(x, window, stride=1, padding=0, fill=0):
    """[N, C, output positions..., window positions...]"""
    axes = range(2, x.ndim)
    padded = numpy.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(axes), constant_values=fill)
    return sliding_window_view(padded, window, tuple(axes))[
        (slice(None),) * 2 + (slice(None, None, stride),) * len(axes)
    ]


def convolved(x, weight, **geometry):
    taps = windows(x, weight.shape[2:], **geometry)
    return numpy.moveaxis(numpy.tensordot(taps, weight, ([1, *range(x.ndim, taps.ndim)], range(1, x.ndim))), -1, 1)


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
@pytest.mark.parametrize("to", ["nchw", "nhwc", None])
def test_a_transform_changes_type_and_layout(layout, to):
    x = image(2, 3, 4, 5, layout=layout)
    result = kernelpack.transform(asarray(x), dtype="int8", layout=to, scale=50).numpy()
    assert_array_equal(result, numpy.clip(50 * x, -128, 127).astype("int8"), strict=True)
    assert result.flags.c_contiguous == ((to or layout) == "nchw")
