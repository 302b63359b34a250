from types import SimpleNamespace

import pytest
import torch

import kernelpack
from kernelpack.torch import _layers, _placement, _values


@pytest.fixture(autouse=True)
def fresh_and_without_gradients():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(params=["cpu", "as if cuda"])
def either_device(request, monkeypatch):
    """CUDA tensors need a real driver, so CPU tensors take their path: each operation gets them with their strides."""
    if request.param == "cpu":
        return

    def moved(argument):
        return kernelpack.asarray(argument) if torch.is_tensor(argument) else argument

    def in_place(operation):
        def run(*args, out, **options):
            on_gpu = {key: moved(one) for key, one in options.items()}
            result = operation(*map(moved, args), out=moved(out), **on_gpu)
            if options.get("sum") is not None:
                options["sum"].copy_(_values.download(on_gpu["sum"]))
            return out.copy_(_values.download(result))

        return run

    names = ["matmul", "conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]
    names += ["attention", "layer_norm", "rms_norm", "softmax", "argmax", "gate", "gated_matmul", "embedding", "rope"]
    operations = {name: in_place(getattr(kernelpack, name)) for name in names}
    native = SimpleNamespace(prepare=lambda weight: kernelpack.prepare(moved(weight)), **operations)
    monkeypatch.setattr(_layers, "_native", native)
    monkeypatch.setattr(_placement, "is_on_host", lambda node: False)
