"""What tests ask of the stand-in driver, and other libraries' arrays as they would look on it."""

import ctypes
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_size_t, c_void_p, cast, py_object
from pathlib import Path

import numpy

import kernelpack

ROOT = Path(__file__).resolve().parents[3]
CUSTOM_PACK = ROOT / "tests/examples/custom.kpack"
driver, python = ctypes.CDLL("libcuda.so"), ctypes.PyDLL(None)
python.PyCapsule_GetPointer.restype, python.PyCapsule_New.restype = c_void_p, py_object


def call(function, *arguments):
    code = getattr(driver, function)(*arguments)
    assert code == 0, f"{function} gave {code}"


def handle(function, *arguments):
    call(function, byref(result := c_void_p()), *arguments)
    return result.value


def ask(request):
    replies, text = [], json.dumps(request).encode()
    receiver = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
    receive = receiver(lambda _, start, length: replies.append(ctypes.string_at(start, length)))
    driver.kernelpack_standin_control(text, c_size_t(len(text)), receive, None)
    return json.loads(replies[0])["Ok"]


def fail(function, code, after=0):
    """Makes one call of a driver function on GPU 0 return a code, after so many others."""
    ask({"Fail": [0, {"function": function, "code": code, "after": after}]})


@contextmanager
def activity(device=0) -> Iterator[dict[str, int]]:
    """Fills a dictionary with how often the block launched, allocated, waited and so on."""
    kernelpack.synchronize(device)
    before, counts = ask({"Activity": device}), {}
    yield counts
    after = ask({"Activity": device})
    counts.update({key: after[key] - count for key, count in before.items() if isinstance(count, int)})


def new_stream():
    """One that does not wait for the default stream, as PyTorch's do not."""
    kernelpack.synchronize()
    return handle("cuStreamCreate", 1)


@contextmanager
def capture(stream):
    """Gives a function that runs what the block has queued."""
    graphs = []
    call("cuStreamBeginCapture_v2", c_void_p(stream), 0)
    try:
        yield lambda: call("cuGraphLaunch", c_void_p(graphs[0]), c_void_p(stream))
    finally:
        call("cuStreamEndCapture", c_void_p(stream), byref(graph := c_void_p()))
    graphs.append(handle("cuGraphInstantiateWithFlags", graph, c_size_t(0)))


def address(array):
    return array.__cuda_array_interface__["data"][0]


def overwrite(array, values):
    values = numpy.ascontiguousarray(values, array.dtype)
    call("cuMemcpyHtoD_v2", c_void_p(address(array)), c_void_p(values.ctypes.data), c_size_t(values.nbytes))


class Interface:
    """An array with only `__cuda_array_interface__`, some of whose fields are changed."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class DLPack:
    """An array with only DLPack. It notes the streams that it is asked for."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **options)


class Exchange(DLPack):
    """An array that also has DLPack's table of C functions, as PyTorch's have. They tell `current_stream`."""

    current_stream = 0

    @staticmethod
    @ctypes.PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))
    def to_tensor(exporter, tensor):
        capsule = py_object(exporter.array.__dlpack__(stream=-1, max_version=(1, 3)))
        tensor[0] = python.PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        return python.PyCapsule_SetName(capsule, b"used_dltensor_versioned")

    @staticmethod
    @ctypes.PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))
    def to_stream(device_type, device, stream):
        stream[0] = Exchange.current_stream
        return 0

    # The first word is the version, 1.3.
    table = (c_void_p * 7)(
        1 | 3 << 32, 0, 0, cast(to_tensor.__func__, c_void_p), 0, 0, cast(to_stream.__func__, c_void_p)
    )
    # A capsule does not keep its name alive.
    table_name = b"dlpack_exchange_api"
    __dlpack_c_exchange_api__ = python.PyCapsule_New(table, table_name, None)


def run_python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def manual_blocks(with_pytorch):
    """The programs in the manual, each with the lines that its comments say it prints."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    chosen = [block for block in blocks if ("torch" in block) == with_pytorch]
    return [(block, re.findall(r"print\(.*\)  # (.*)", block)) for block in chosen]
