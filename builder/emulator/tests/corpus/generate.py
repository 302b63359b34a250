"""Compile the cases whose sources are here, and compute their exact results with numpy. Needs no GPU.

    pip install triton==3.9.0 numpy ml_dtypes nvidia-cuda-nvrtc==13.5.79 nvidia-cuda-cccl==13.0.85 \\
        nvidia-cuda-{runtime,nvcc,crt} nvidia-cuda-{nvrtc,runtime,cccl,nvcc}-cu12==12.9.* nvidia-cutlass==4.2.0.0
    python generate.py [CASE...]

The cases are written beside this file. Each has its PTX, raw little-endian arrays, and a case.json with the launch.
"""

import sys
from typing import Any

import blackwell
import numpy as np
import ordinary
import triton
import triton.language as tl
from cases import TRITON_TYPES, Case, compile_triton, scalar, with_extents
from triton.compiler import ASTSource


def cute_pipeline(case: Case) -> None:
    a, b = case.random.integers(-8, 9, (2, 64, 72)), case.random.integers(-8, 9, (32, 72))
    maps = [case.tensor_map("a", "f16", a, [8, 64, 1], 0), case.tensor_map("b", "f16", b, [8, 32], 0)]
    case.write_cuda("90a", 2, 256, [*maps, case.buffer("c", "f32", "out", a @ b.T), scalar("steps", 5)])


def cute_atoms(case: Case) -> None:
    a, b, shapes = case.random.integers(-100, 101, (16, 32)), case.random.integers(-100, 101, (8, 32)), 7
    inputs = [case.buffer("a", "s32", "in", a), case.buffer("b", "s32", "in", b)]
    case.write_cuda("90", shapes, 32, [*inputs, case.buffer("c", "s32", "out", np.tile(a @ b.T, (shapes, 1)))])


def sm70_cute_quad_pairs(case: Case) -> None:
    a, b, layouts = case.random.integers(-100, 101, (16, 8)), case.random.integers(-100, 101, (16, 8)), 4
    inputs = [case.buffer("a", "f16", "in", a), case.buffer("b", "f16", "in", b)]
    case.write_cuda("70", layouts, 32, [*inputs, case.buffer("c", "f32", "out", np.tile(a @ b.T, (layouts, 1)))])


def nvrtc_async(case: Case) -> None:
    x = case.random.integers(1, 256, (64, 16), dtype="u1")
    cut = np.where(np.arange(16) < 16 - np.arange(64)[:, None] % 16, x, 0)
    buffers = [("x", "in", x), ("cut", "out", cut[::-1]), ("whole", "out", x[::-1])]
    case.write_cuda("80", 1, 64, [case.buffer(name, "s32", role, data.view("<i4")) for name, role, data in buffers])


def nvrtc_language(case: Case) -> None:
    x, t = case.random.integers(0, 1000, 64), np.arange(64)
    primes = np.array([2, 3, 5, 7, 11, 13, 17, 19])[t % 8]
    big = [0x9E3779B97F4A7C15 * int(value) % 2**64 for value in x]
    reals = [100 * np.exp(x / 256), 100 * np.log(x + 1), 100 * np.sin(x), 1e6 * np.tanh(x / 500), 1e4 * x**0.75]
    assert all((abs(column % 1 - 0.5) > 1e-3).all() for column in reals), "a value is too near a tie"
    alike = (x % 3 == x[:, None] % 3).reshape(64, 2, 32)[t, t // 32]
    columns = [
        np.full(64, (x % 2 == 0).sum()),
        np.bincount(x % 8)[t % 8],
        np.sort(x[(t[:, None] + np.arange(7)) % 64])[t, t % 7],
        -(x // primes * 100 + x % primes),
        np.array([(value * value + (value << 40)) % 2**128 >> 100 for value in big]),
        *map(np.rint, reals),
        x > 500,
        np.packbits(alike, axis=1, bitorder="little").view("<i4")[:, 0],
    ]
    case.write_cuda(
        "75", 1, 64, [case.buffer("x", "s32", "in", x), case.buffer("y", "s32", "out", np.stack(columns, 1))]
    )


@triton.jit
def transposed_product(a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor) -> None:
    product = tl.dot(a.load([0, 0]), b.load([0, 0]).T).to(tl.float16)
    tl.store(c + tl.arange(0, 64)[:, None] + 64 * tl.arange(0, 256)[None, :], product)


@triton.jit
def product_of_transposed(a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor) -> None:
    product = tl.dot(a.load([0, 0]).T, b.load([0, 0])).to(tl.float16)
    tl.store(c + 256 * tl.arange(0, 64)[:, None] + tl.arange(0, 256)[None, :], product)


def write_triton(case: Case, kernel: Any, dtype: str, operands: dict[str, np.ndarray], c: np.ndarray) -> None:
    """One block loads each operand whole, through a tensor map."""
    signature = {name: f"tensordesc<{TRITON_TYPES[dtype]}{list(values.shape)}>" for name, values in operands.items()}
    compiled = compile_triton(ASTSource(kernel, signature | {"c": "*fp16"}, {}, {(2,): [["tt.divisibility", 16]]}), 90)
    params = []
    for (name, values), layout in zip(operands.items(), compiled.metadata.tensordesc_meta, strict=True):
        box = list(layout["block_size"][::-1])
        params += with_extents(case.tensor_map(name, dtype, values, box, layout["swizzle"]))
    case.write_triton(compiled, [*params, case.buffer("c", "f16", "out", c)])


def sm90_tma_e5m2_wide(case: Case) -> None:
    """The widest `wgmma`, with nothing to add to. The store goes through `stmatrix.trans`."""
    a, b = case.random.integers(-3, 4, (64, 32)), case.random.integers(-3, 4, (256, 32))
    write_triton(case, transposed_product, "e5m2", {"a": a, "b": b}, b @ a.T)


def sm90_tma_f16_tn_wide(case: Case) -> None:
    """The widest `wgmma` on operands with m and n contiguous, where B spans four swizzled blocks."""
    a, b = case.random.integers(-7, 8, (32, 64)), case.random.integers(-7, 8, (32, 256))
    write_triton(case, product_of_transposed, "f16", {"a": a, "b": b}, a.T @ b)


CASES = [cute_pipeline, cute_atoms, sm70_cute_quad_pairs, nvrtc_async, nvrtc_language]
CASES += [sm90_tma_e5m2_wide, sm90_tma_f16_tn_wide, *blackwell.CASES, *ordinary.CASES]

if __name__ == "__main__":
    for generate in CASES:
        if generate.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            generate(Case(generate.__name__))
