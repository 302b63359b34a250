"""Tries the package on whatever driver is there: usage: python gpu.py [PACK...]

This is the Python part of tests/gpu, so it needs neither pytest nor a network. A wheel that was built without the
shipped packs needs one named. It goes on after a failure, says what it skipped, and exits with 1 if anything failed.
"""

import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import numpy

import kernelpack

try:
    import torch
    from torch import nn
except ImportError:
    torch = None

# The batch, queries, keys, heads, key heads and head size, and whether it is causal.
ATTENTION_SHAPES = [
    (1, 2048, 2048, 32, 8, 128, True),
    (2, 333, 333, 9, 3, 64, True),
    (8, 512, 512, 12, 12, 64, False),
    (1, 1, 8192, 32, 8, 128, False),
    (32, 1, 1024, 32, 8, 128, False),
]


class Skipped(Exception):
    pass


def need_pytorch(with_cuda: bool) -> None:
    if torch is None:
        raise Skipped("PyTorch is not installed")
    if with_cuda and not torch.cuda.is_available():
        raise Skipped("this PyTorch has no CUDA")
    torch.manual_seed(0)


def whole_numbers(*shape: int) -> "torch.Tensor":
    """Their products are exact in float16, in any order of summation."""
    return torch.randint(-2, 3, shape).to("cuda", torch.float16)


def require_equal(actual: "torch.Tensor", expected: "torch.Tensor") -> None:
    torch.testing.assert_close(actual.cpu().float(), expected, rtol=0, atol=0)


def product(a: "torch.Tensor", b: "torch.Tensor") -> "torch.Tensor":
    return a.cpu().float() @ b.cpu().float()


def small_network() -> "nn.Module":
    class Block(nn.Sequential):
        def forward(self, x):
            return torch.relu(super().forward(x) + x)

    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        Block(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)),
        *(nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
    )
    with torch.no_grad():
        # In training mode, this gives the batch norms statistics.
        model(torch.randn(4, 3, 8, 8) + 1)
    return model.eval()


def compare(compiled: Callable, model: "nn.Module", x: "torch.Tensor", actual: "torch.Tensor | None" = None) -> None:
    """Against the same model in float64 on the CPU."""
    weights = {name: value.cpu().double() for name, value in model.state_dict().items()}
    expected = torch.func.functional_call(model, weights, x.cpu().double())
    actual = compiled(x) if actual is None else actual
    tolerance = 1e-2 if x.dtype == torch.float16 else 1e-4
    assert actual.device == x.device
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=tolerance, atol=tolerance)


def median_microseconds(calls: list[Callable[[], object]], repeats: int = 10, rounds: int = 9) -> list[float]:
    """Of each call, which has run before. They take turns, replayed from graphs so that Python takes no part."""
    graphs = [torch.cuda.CUDAGraph() for _ in calls]
    for graph, call in zip(graphs, calls, strict=True):
        with torch.cuda.graph(graph):
            for _ in range(repeats):
                call()

    def replay(graph: "torch.cuda.CUDAGraph") -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end) / repeats

    samples = [[replay(graph) for graph in graphs] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*samples, strict=True)]


def compare_attention(dtype: "torch.dtype", shape: tuple[int, int, int, int, int, int, bool]) -> None:
    """Both are held against PyTorch's result in float32. Ours may be off by twice as much as PyTorch's own."""
    batch, queries, keys, heads, kv_heads, dim, causal = shape
    q = torch.randn(batch, heads, queries, dim, device="cuda", dtype=dtype)
    k, v = torch.randn(2, batch, kv_heads, keys, dim, device="cuda", dtype=dtype)
    attend = partial(nn.functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=heads != kv_heads)
    ours = partial(kernelpack.attention, q, k, v, out=torch.empty_like(q), layout="bhsd", causal_from_start=causal)
    calls = [ours, partial(attend, q, k, v)]

    expected = attend(q.float(), k.float(), v.float())
    our_error, their_error = ((call().float() - expected).abs().max().item() for call in calls)
    our_time, their_time = median_microseconds(calls)
    print(
        f"  {dtype} {shape}: kernelpack {our_time:.1f} us, PyTorch {their_time:.1f} us (measured, with a warm L2), "
        f"speed-up {their_time / our_time:.2f}; greatest errors {our_error:.1e} and {their_error:.1e}"
    )
    assert our_error <= 2 * their_error


def own_arrays() -> None:
    random = numpy.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype("float16") for shape in [(33, 72), (40, 72)])
    result = kernelpack.matmul(kernelpack.asarray(a), kernelpack.asarray(b).T, activation="relu")
    numpy.testing.assert_array_equal(result.numpy(), numpy.maximum(a @ b.T, 0))
    pooled = kernelpack.max_pool(kernelpack.asarray(a.reshape(3, 11, 8, 9)))
    numpy.testing.assert_array_equal(pooled.numpy().ravel(), a.max(axis=1))


def cuda_tensors() -> None:
    need_pytorch(with_cuda=True)
    a, b, out = whole_numbers(33, 72), whole_numbers(40, 72).T, whole_numbers(33, 48)[:, :40]
    assert kernelpack.matmul(a, b, out=out) is out
    require_equal(out, product(a, b))
    result = kernelpack.matmul(a, b)
    shared, described = torch.from_dlpack(result), torch.as_tensor(result, device="cuda")
    assert shared.data_ptr() == described.data_ptr()
    require_equal(shared, product(a, b))

    class OnlyTheInterface:
        __cuda_array_interface__ = a.__cuda_array_interface__

    require_equal(torch.from_numpy(kernelpack.matmul(OnlyTheInterface(), b).numpy()), product(a, b))


def a_side_stream_and_a_graph() -> None:
    need_pytorch(with_cuda=True)
    a, b, later = whole_numbers(64, 64), whole_numbers(64, 64), whole_numbers(64, 64)
    out = torch.empty_like(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        kernelpack.matmul(a, b, out=out)
        # On any other stream, the product would run before this copy.
        torch.cuda._sleep(100_000_000)
        a.copy_(later)
        result = kernelpack.matmul(a, b)
    require_equal(torch.from_numpy(result.numpy()), product(later, b))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernelpack.matmul(kernelpack.matmul(a, b), b, out=out, alpha=0.5)
    a.copy_(torch.eye(64))
    graph.replay()
    require_equal(out, product(b, b) / 2)


def cupy_arrays() -> None:
    try:
        import cupy
    except ImportError:
        raise Skipped("CuPy is not installed") from None
    a = numpy.arange(64, dtype="float32").reshape(8, 8)
    with cupy.cuda.Stream(non_blocking=True):
        on_gpu = cupy.asarray(a)
        numpy.testing.assert_array_equal(cupy.from_dlpack(kernelpack.matmul(on_gpu, on_gpu.T)).get(), a @ a.T)


def compiled_on_cpu_tensors() -> None:
    need_pytorch(with_cuda=False)
    model = small_network()
    with torch.no_grad():
        compare(torch.compile(model, backend="kernelpack", fullgraph=True), model, torch.randn(2, 3, 8, 8))


def compiled_on_cuda_tensors() -> None:
    need_pytorch(with_cuda=True)
    from kernelpack.torch import explain

    model = small_network().to("cuda", torch.float16)
    compiled = torch.compile(model, backend="kernelpack", fullgraph=True)
    x = torch.randn(2, 3, 32, 32).to("cuda", torch.float16)
    with torch.no_grad():
        with explain() as report:
            compare(compiled, model, x)
        assert (len(report.ran), report.left) == (5, ["tanh"]), report
        model[0].weight.data.neg_()
        compare(compiled, model, x)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = compiled(x)
        x.normal_()
        graph.replay()
        compare(compiled, model, x, result)


def attention_beside_pytorch() -> None:
    need_pytorch(with_cuda=True)
    if torch.__version__ < "2.5":
        raise Skipped("this PyTorch has no grouped heads")
    has_bfloat16 = torch.cuda.get_device_capability() >= (8, 0)
    for dtype in [torch.float16, torch.bfloat16] if has_bfloat16 else [torch.float16]:
        for shape in ATTENTION_SHAPES:
            compare_attention(dtype, shape)


def main() -> int:
    for pack in sys.argv[1:]:
        kernelpack.load(pack)
    print(f"kernelpack {kernelpack.__version__} on {kernelpack.device_name()}, PyTorch {torch and torch.__version__}")
    has_failed = False
    for part in [
        own_arrays,
        cuda_tensors,
        a_side_stream_and_a_graph,
        cupy_arrays,
        attention_beside_pytorch,
        compiled_on_cpu_tensors,
        compiled_on_cuda_tensors,
    ]:
        start, verdict = time.perf_counter(), "passed"
        try:
            part()
        except Skipped as reason:
            verdict = f"SKIPPED: {reason}"
        except Exception:  # noqa: BLE001 - the other parts may still tell something
            traceback.print_exc()
            verdict, has_failed = "FAILED", True
        print(f"{part.__name__.replace('_', ' '):28}{time.perf_counter() - start:5.1f} s  {verdict}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
