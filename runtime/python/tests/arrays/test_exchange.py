"""Arrays on their way in and out: the host, the two protocols, streams, graphs, contexts and threads."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p
from types import SimpleNamespace

import numpy
import pytest
from numpy.testing import assert_array_equal
from standin import DLPack, Exchange, Interface, activity, address, call, capture, fail, handle, new_stream, overwrite

import kernelpack
from kernelpack import asarray, matmul

A = numpy.arange(12, dtype="float32").reshape(3, 4)
B = numpy.arange(8, dtype="float32").reshape(4, 2) - 3


class OldDLPack(DLPack):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


@pytest.mark.parametrize(
    "values",
    [A, A.T, A[::-1, ::2], A.astype(">f4"), numpy.broadcast_to(A, (2, 3, 4)), A[:0], A[1, 1], [[1, 2]], A.astype("u2")],
)
def test_values_come_back_as_they_went(values):
    array = asarray(values)
    assert (array.shape, array.dtype) == (numpy.shape(values), numpy.asarray(values).dtype.name)
    assert_array_equal(array.numpy(), values)


@pytest.mark.parametrize("library", [Interface, DLPack, OldDLPack, Exchange])
def test_another_librarys_arrays_are_used_where_they_lie(library):
    a, b, out = asarray(A), asarray(B.T.copy()).T, kernelpack.empty((3, 2), "float32")
    with activity() as counts:
        matmul(library(a), library(b), out=library(out))
        shared = asarray(library(a))
    assert (counts["launches"], counts["allocations"], counts["synchronisations"]) == (1, 0, 0)
    assert address(shared) == address(a)
    assert_array_equal(out.numpy(), A @ B)
    assert_array_equal((library(a) @ b).numpy(), A @ B)


@pytest.mark.parametrize("library", [Interface, DLPack])
def test_a_borrowed_array_keeps_its_owner_and_a_call_does_not(library):
    owner = library(asarray(A))
    reference, borrowed = weakref.ref(owner), asarray(owner)
    del owner
    kernelpack.empty_cache()
    assert_array_equal(matmul(borrowed, asarray(B)).numpy(), A @ B)
    del borrowed
    gc.collect()
    assert reference() is None


def test_a_capsule_keeps_the_memory_until_it_is_dropped():
    kernelpack.empty_cache()
    capsule = asarray(A).__dlpack__(max_version=(1, 0))
    with activity() as while_held:
        kernelpack.empty_cache()
    del capsule
    with activity() as afterwards:
        kernelpack.empty_cache()
    assert (while_held["frees"], afterwards["frees"]) == (0, 1)


def test_the_interface_describes_a_view():
    array = asarray(A)
    expected = {"version": 3, "shape": (4, 3), "strides": (4, 16), "typestr": "<f4", "stream": 1}
    assert array.T.__cuda_array_interface__ == expected | {"data": (address(array), False)}
    assert not hasattr(kernelpack.empty((1,), "bfloat16"), "__cuda_array_interface__")
    assert asarray(A, device=1).__dlpack_device__() == (2, 1)


def test_the_interfaces_gpu_is_found_from_its_address():
    result = matmul(Interface(asarray(A, device=2)), Interface(asarray(B, device=2)))
    assert result.device == 2
    assert_array_equal(result.numpy(), A @ B)


@pytest.fixture(params=["the array interface", "DLPack's table", "a PyTorch from before that"])
def producer(request, monkeypatch):
    """An array with A's values, and a function that changes its library's current stream."""
    if request.param == "the array interface":
        array = Interface(asarray(A))
        return array, lambda stream: array.__cuda_array_interface__.update(stream=stream)
    if request.param == "DLPack's table":
        return Exchange(asarray(A)), lambda stream: monkeypatch.setattr(Exchange, "current_stream", stream)

    class Tensor(OldDLPack):
        requires_grad = False

        def is_neg(self):
            return False

        def detach(self):
            return self

    current = SimpleNamespace(cuda_stream=0)
    torch = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(current_stream=lambda device: current))
    monkeypatch.setitem(sys.modules, "torch", torch)
    return Tensor(asarray(A)), lambda stream: setattr(current, "cuda_stream", stream)


def test_the_producers_stream_is_read_on_each_call(producer):
    """pytorch/helion#2817: warm up on one stream, and capture on another."""
    (a, set_stream), b, out = producer, asarray(B), asarray(numpy.zeros((3, 2), "float32"))
    set_stream(new_stream())
    borrowed = asarray(a)
    matmul(a, b)
    set_stream(stream := new_stream())
    with activity() as counts, capture(stream) as replay:
        matmul(a, b, out=out)
        result = matmul(borrowed, b)
    assert counts["launches"] == 0
    overwrite(a.array, 2 * A)
    replay()
    assert_array_equal(out.numpy(), 2 * A @ B)
    assert_array_equal(result.numpy(), 2 * A @ B)


def test_what_a_graph_writes_is_never_given_to_another_array():
    a, b, stream = asarray(A), asarray(B), new_stream()
    matmul(a, b)
    with capture(stream) as replay:
        # Neither dropping an array nor making one may spoil the capture.
        matmul(a, b, stream=stream)
    kernelpack.empty_cache()
    later = matmul(a, b, alpha=3, stream=stream)
    replay()
    assert_array_equal(later.numpy(), 3 * A @ B)


def test_a_library_that_names_no_stream_is_told_ours():
    a, stream = DLPack(asarray(A)), new_stream()

    class Stream:
        def __cuda_stream__(self):
            return 0, stream

    for given in (None, stream, Stream()):
        matmul(a, asarray(B), stream=given)
    assert a.streams == [1, stream, stream]


@pytest.mark.parametrize(
    "use",
    [
        lambda result, stream: result.numpy(),
        lambda result, stream: result.__cuda_array_interface__,
        lambda result, stream: result.__dlpack__(stream=stream),
        lambda result, stream: matmul(result, result.T, stream=stream),
    ],
)
def test_a_use_on_another_stream_waits_even_if_the_first_is_gone(use):
    """Work on the stand-in runs at once, so a wait shows only by failing."""
    first, second = new_stream(), new_stream()
    result = matmul(asarray(A), asarray(B), stream=first)
    call("cuStreamDestroy_v2", c_void_p(first))
    fail("cuStreamWaitEvent", 1)
    with pytest.raises(kernelpack.Error, match="cuStreamWaitEvent"):
        use(result, second)
    use(result, second)


def test_a_second_producers_stream_is_waited_for_and_then_waits():
    a, b = Interface(asarray(A), stream=new_stream()), Interface(asarray(B), stream=new_stream())
    out = Interface(kernelpack.empty((3, 2), "float32"), stream=None)
    for earlier_waits in (0, 1):
        with activity() as counts, pytest.raises(kernelpack.Error, match="cuStreamWaitEvent"):
            fail("cuStreamWaitEvent", 1, after=earlier_waits)
            matmul(a, b, out=out)
        assert counts["launches"] == earlier_waits


def test_the_callers_context_stays_current():
    a, b = asarray(A), asarray(B)
    context = handle("cuCtxCreate_v2", 0, 1)
    try:
        assert_array_equal(matmul(a, b).numpy(), A @ B)
        kernelpack.empty_cache()
        assert handle("cuCtxGetCurrent") == context
    finally:
        call("cuCtxDestroy_v2", c_void_p(context))


def test_dropped_memory_is_used_again_and_given_back_when_there_is_no_more():
    a, b = asarray(A), asarray(B)
    matmul(a, b)
    with activity() as counts:
        matmul(a, b)
    assert counts["allocations"] == 0
    with activity() as counts:
        fail("cuMemAlloc", 2)
        kernelpack.empty((123_457,), "uint8")
    assert counts["frees"] > 0 and counts["allocations"] == 1
    with pytest.raises(MemoryError, match="out of memory"):
        kernelpack.empty((1 << 40,), "uint8")


def test_other_threads_run_during_a_call():
    a, events, interval = asarray(numpy.ones((192, 192), "float32")), [], sys.getswitchinterval()
    out = matmul(a, a)
    worker = threading.Thread(target=lambda: (events.append("call"), matmul(a, a, out=out), events.append("return")))
    # The worker now keeps the GIL until it gives it up itself.
    sys.setswitchinterval(100)
    try:
        worker.start()
        events.append("another thread")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["call", "another thread", "return"]


def test_threads_share_arrays():
    a, b = asarray(A), asarray(B)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda alpha: matmul(a, b, alpha=alpha).numpy(), range(32)))
    assert_array_equal(results, [alpha * A @ B for alpha in range(32)])
