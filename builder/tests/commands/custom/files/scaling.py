"""y = factor * x, in several ways. The lines around the kernels need a GPU and PyTorch, as a tutorial's do."""

import torch
import triton
import triton.language as tl
from factors import FACTOR

DEVICE = triton.runtime.driver.active.get_active_torch_device()
x = torch.randn(8, device=DEVICE)

configs = []
for block, warps in [(64, 1), (256, 4)]:
    configs.append(triton.Config({"BLOCK": block}, num_warps=warps))
narrow = [triton.Config({"BLOCK": 32}, num_warps=1)]


@triton.autotune(configs=configs, key=["n"])
@triton.heuristics({"HALF": lambda arguments: arguments["BLOCK"] // 2})
@triton.jit
def twice(y_ptr, x_ptr, n, step, bias_ptr, BLOCK: tl.constexpr, HALF: tl.constexpr, TYPE: tl.constexpr):
    places = tl.program_id(0) * (2 * HALF) + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + places * step, mask=places < n).to(TYPE)
    if bias_ptr is not None:
        x += tl.load(bias_ptr)
    tl.store(y_ptr + places, scaled(x), mask=places < n)


@triton.jit
def scaled(x):
    return x * FACTOR


@triton.jit
def plain(y_ptr, x_ptr):
    x = tl.load(x_ptr + tl.program_id(0))
    tl.store(y_ptr + tl.program_id(0), x + x)


@triton.jit
def tiles(y_ptr, x_ptr, n, ROWS: tl.constexpr):
    source = tl.make_tensor_descriptor(x_ptr, [n // 32, 32], [32, 1], [ROWS, 32])
    target = tl.make_tensor_descriptor(y_ptr, [n // 32, 32], [32, 1], [ROWS, 32])
    target.store([tl.program_id(0) * ROWS, 0], scaled(source.load([tl.program_id(0) * ROWS, 0])))


configs = [triton.testing.Benchmark(x_names=["n"], x_vals=[len(x)])]
twice[(1,)](torch.empty_like(x), x, 8, 1, None, TYPE=tl.float32)
