"""Slices and reshapes of our own arrays, against numpy's."""

import itertools

import numpy
import pytest
from numpy import s_
from numpy.testing import assert_array_equal
from standin import activity

from kernelpack import asarray

HOST = numpy.arange(120, dtype="float32").reshape(2, 3, 4, 5)
INDICES = [1, -1, (), ..., s_[:, 1:], s_[..., 1:4], s_[1, ..., None, -2], s_[::5, ::2, 1:99], s_[:, 3:], (1, 2, 3, 4)]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_an_index_gives_a_view(index):
    array = asarray(HOST)
    with activity() as counts:
        view = array[index]
    assert counts["allocations"] == counts["launches"] == 0
    assert_array_equal(view.numpy(), HOST[index], strict=True)


@pytest.mark.parametrize("index", [..., s_[:, 1:], s_[..., :4], s_[:, :1, ::2], s_[..., 2:3]], ids=str)
@pytest.mark.parametrize("axes", [(0, 0), (1, -2)], ids=str)
def test_a_reshape_is_refused_exactly_where_numpy_copies(index, axes):
    ours, theirs = (whole[index].swapaxes(*axes) for whole in (asarray(HOST), HOST))
    for first, last in itertools.product([1, 2, 3, 4, 6], [1, 2, 4, 5, 20]):
        if theirs.size % (first * last) != 0:
            continue
        expected = theirs.reshape(first, -1, last)
        if numpy.shares_memory(expected, HOST):
            assert_array_equal(ours.reshape(first, -1, last).numpy(), expected, strict=True)
        else:
            with pytest.raises(ValueError, match="would need a copy"):
                ours.reshape(expected.shape)
