"""y = 2 x in two steps, but only if every statement that a kernel depends on is run."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import triton
import triton.language as tl


@dataclass
class Settings:
    shift: int = 1


def add(block):
    clusters = 2 if triton.runtime.driver.active.get_current_target().arch == 90 and block > 64 else 1
    configs.append(triton.Config({"BLOCK": block, "TYPE": tl.float32, "BIAS": None}, num_ctas=clusters))


def start():
    global SIGN
    SIGN = tl.constexpr(1)


Settings.shift = 0
model = {"scale": {"factor": 5}}
model["scale"]["factor"] = json.loads(Path(__file__).with_name("factor.json").read_text())
configs, SIGN = [], tl.constexpr(-1)
add(64)
add(256)
start()
LATE, SHIFT = tl.constexpr(9), tl.constexpr(Settings.shift)


@triton.autotune(configs=configs, key=["n"])
@triton.jit
def copy(spare, x_ptr, n, BLOCK: tl.constexpr, TYPE: tl.constexpr, BIAS: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(spare + places, tl.load(x_ptr + places, mask=places < n) * SIGN + SHIFT + LATE, mask=places < n)


@triton.heuristics({"FACTOR": lambda _: model["scale"]["factor"]})
@triton.jit
def scale(y_ptr, spare, n, is_on: tl.int1, BLOCK: tl.constexpr, TYPE: tl.constexpr, BIAS: tl.constexpr, ON: tl.constexpr,
          FACTOR: tl.constexpr):  # fmt: skip
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if ON is True and BIAS is None:
        y = tl.load(spare + places, mask=places < n).to(TYPE) * FACTOR
        tl.store(y_ptr + places, y, mask=(places < n) & is_on)


@triton.jit
def plain(y_ptr, x_ptr):
    tl.store(y_ptr + tl.program_id(0), 2 * tl.load(x_ptr + tl.program_id(0)))


LATE = tl.constexpr(0)
