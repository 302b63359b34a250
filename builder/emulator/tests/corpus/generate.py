"""Compile the cases whose sources are here, and compute their exact results with numpy. Needs no GPU.

    pip install triton==3.9.0 numpy ml_dtypes cuda-bindings nvidia-cuda-nvrtc==13.5.79 nvidia-cuda-runtime \\
        nvidia-cuda-cccl nvidia-cutlass
    python generate.py [CASE...]

The cases are written beside this file. Each has its PTX, raw little-endian arrays, and a case.json with the launch.
"""

import json
import os
import re
import sys
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from cuda.bindings import nvrtc
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HERE = Path(__file__).parent
STORAGE: dict[str, Any] = {"f16": "<f2", "f32": "<f4", "s32": "<i4", "e5m2": ml_dtypes.float8_e5m2}
MAP_TYPES = {"e5m2": 0, "f16": 6}
TRITON_TYPES = {"e5m2": "fp8e5", "f16": "fp16"}
Json = dict[str, Any]


@dataclass
class Case:
    """A folder that fills up with buffers as the parameters are described."""

    name: str

    def __post_init__(self) -> None:
        self.folder = HERE / self.name
        self.folder.mkdir(exist_ok=True)
        self.random = np.random.default_rng(list(self.name.encode()))

    def buffer(self, name: str, dtype: str, role: str, values: np.ndarray) -> Json:
        stored = values.astype(STORAGE[dtype])
        assert (stored.astype("f8") == values).all(), f"{name} is not exact in {dtype}"
        file = f"{name}.bin" if role == "in" else f"{name}.expected.bin"
        (self.folder / file).write_bytes(stored.tobytes())
        return {"kind": "buffer", "name": name, "dtype": dtype, "count": values.size, "role": role, "file": file}

    def tensor_map(self, name: str, dtype: str, values: np.ndarray, box: list[int], swizzle: int) -> Json:
        """`box` is innermost first, as the driver takes it."""
        strides = np.empty(values.shape, STORAGE[dtype]).strides
        return {
            "kind": "tensor_map",
            "name": name,
            "data_type": MAP_TYPES[dtype],
            "rank": values.ndim,
            "global_dim": values.shape[::-1],
            "global_strides": strides[-2::-1],
            "box_dim": box,
            "element_strides": [1] * values.ndim,
            "interleave": 0,
            "swizzle": swizzle,
            "l2_promotion": 2,
            "oob_fill": 0,
            "buffer": self.buffer(name, dtype, "in", values),
        }

    def write(self, ptx: str, compiler: str, blocks: int, threads: int, params: list[Json], shared: int = 0) -> None:
        [entry], [target] = re.findall(r"\.entry (\w+)", ptx), re.findall(r"\.target (\w+)", ptx)
        launch = {"grid": [blocks, 1, 1], "block": [threads, 1, 1], "dynamic_shared_bytes": shared}
        case = {"entry": entry, "target": target, **launch, "info": {"compiler": compiler}, "params": params}
        (self.folder / "kernel.ptx").write_text(ptx)
        (self.folder / "case.json").write_text(json.dumps(case) + "\n")

    def write_cuda(self, target: str, blocks: int, threads: int, params: list[Json]) -> None:
        cuda = Path(str(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include")))
        cutlass = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
        options = [f"-arch=compute_{target}", "-std=c++17", "-default-device", "-device-int128", "-DNDEBUG"]
        options += [f"-I{folder}" for folder in (cuda, cuda / "cccl", cutlass)]
        source = (HERE / "sources" / f"{self.name}.cu").read_bytes()
        _, program = nvrtc.nvrtcCreateProgram(source, b"kernel.cu", 0, [], [])
        if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            raise SystemExit(log.decode())
        nvrtc.nvrtcGetPTX(program, ptx := bytearray(nvrtc.nvrtcGetPTXSize(program)[1]))
        text = without_unused_variables(ptx[:-1].decode())
        self.write(text, f"nvrtc {version('nvidia-cuda-nvrtc')}", blocks, threads, params)


def without_unused_variables(ptx: str) -> str:
    """Under NVRTC, CuTe's constants become a megabyte of variables that no instruction names."""
    uses = Counter(re.findall(r"\w+", ptx))
    return re.sub(r"(?m)^\.global \.align \d+ \.\w+ (\w+).*\n", lambda line: line[0] * (uses[line[1]] > 1), ptx)


def scalar(name: str, value: int, dtype: str = "s32") -> Json:
    return {"kind": "scalar", "name": name, "type": dtype, "value": value}


def cute_pipeline(case: Case) -> None:
    a, b = case.random.integers(-8, 9, (2, 64, 72)), case.random.integers(-8, 9, (32, 72))
    maps = [case.tensor_map("a", "f16", a, [8, 64, 1], 0), case.tensor_map("b", "f16", b, [8, 32], 0)]
    case.write_cuda("90a", 2, 256, [*maps, case.buffer("c", "f32", "out", a @ b.T), scalar("steps", 5)])


def cute_atoms(case: Case) -> None:
    a, b, shapes = case.random.integers(-100, 101, (16, 32)), case.random.integers(-100, 101, (8, 32)), 7
    inputs = [case.buffer("a", "s32", "in", a), case.buffer("b", "s32", "in", b)]
    case.write_cuda("90", shapes, 32, [*inputs, case.buffer("c", "s32", "out", np.tile(a @ b.T, (shapes, 1)))])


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
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    signature = {name: f"tensordesc<{TRITON_TYPES[dtype]}{list(values.shape)}>" for name, values in operands.items()}
    source = ASTSource(kernel, signature | {"c": "*fp16"}, {}, {(2,): [["tt.divisibility", 16]]})
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"ptx_version": 88, "enable_fp_fusion": True})
    params = []
    for (name, values), layout in zip(operands.items(), compiled.metadata.tensordesc_meta, strict=True):
        params.append(case.tensor_map(name, dtype, values, list(layout["block_size"][::-1]), layout["swizzle"]))
        params += [scalar(f"{name}.shape{axis}", extent) for axis, extent in enumerate(values.shape)]
        params += [scalar(f"{name}.stride{axis}", stride, "s64") for axis, stride in enumerate((values.shape[1], 1))]
    params.append(case.buffer("c", "f16", "out", c))
    params += [{"kind": "null", "name": name} for name in ("global_scratch", "profile_scratch")]
    case.write(compiled.asm["ptx"], f"triton {triton.__version__}", 1, 128, params, compiled.metadata.shared)


def sm90_tma_e5m2_wide(case: Case) -> None:
    """The widest `wgmma`, with nothing to add to. The store goes through `stmatrix.trans`."""
    a, b = case.random.integers(-3, 4, (64, 32)), case.random.integers(-3, 4, (256, 32))
    write_triton(case, transposed_product, "e5m2", {"a": a, "b": b}, b @ a.T)


def sm90_tma_f16_tn_wide(case: Case) -> None:
    """The widest `wgmma` on operands with m and n contiguous, where B spans four swizzled blocks."""
    a, b = case.random.integers(-7, 8, (32, 64)), case.random.integers(-7, 8, (32, 256))
    write_triton(case, product_of_transposed, "f16", {"a": a, "b": b}, a.T @ b)


if __name__ == "__main__":
    for generate in (cute_pipeline, cute_atoms, nvrtc_async, nvrtc_language, sm90_tma_e5m2_wide, sm90_tma_f16_tn_wide):
        if generate.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            generate(Case(generate.__name__))
