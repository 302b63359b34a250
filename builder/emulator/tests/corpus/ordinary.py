"""The cases of ordinary CUDA C++. Their results come from Python's integers and fractions, and from numpy."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np
from cases import Case, Json, scalar

WORD = 2**32


def words(case: Case, name: str, role: str, values: Any) -> Json:
    """A buffer that is compared as bits: an array's own, or those of Python's integers modulo 2^32."""
    if not isinstance(values, np.ndarray):
        values = (np.array(values, object) % WORD).astype("<u4")
    return case.buffer(name, "s32", role, np.ascontiguousarray(values).reshape(-1).view("<i4"))


def updated(case: Case, name: str, before: np.ndarray, after: np.ndarray) -> Json:
    return words(case, name, "out", after) | {"init": words(case, name, "in", before)["file"]}


def nvrtc_carry(case: Case) -> None:
    """There is one flag. A difference sets it if nothing is borrowed, and `subc` borrows unless it is set."""
    edges = [0, 1, WORD // 2, WORD - 1]
    x = [[a, b, c] for a in edges for b in edges for c in edges]

    def chains(a: int, b: int, c: int) -> list[int]:
        carry, fits = a + b >= WORD, a >= b
        simple = [c + 7 + carry, c - 8 + fits, c + 7 + fits, c - 8 + carry]
        return [*simple, 3 * c + 7 + fits, c + carry > a, (a * b % WORD + c >= WORD) - 1, fits]

    case.write_cuda("75", 1, 64, [words(case, "x", "in", x), words(case, "y", "out", [chains(*row) for row in x])])


def directed(exact: Fraction, dtype: Any, zeros: tuple[float, float] = (0.0, 0.0)) -> list[float]:
    """The value towards zero, down and up. An exact zero is `zeros[1]` when rounded down, and else `zeros[0]`."""
    if exact == 0:
        return [zeros[0], zeros[1], zeros[0]]
    info, size = np.finfo(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    unit, largest = Fraction(2) ** (max(exponent, info.minexp) - info.nmant), Fraction(float(info.max))
    below, above = math.floor(size / unit) * unit, math.ceil(size / unit) * unit
    inner, outer = float(min(below, largest)), float(above) if above <= largest else math.inf
    return [inner, inner, outer] if exact > 0 else [-inner, -outer, -inner]


def root(value: Fraction) -> Fraction:
    """The square root if it is exact, and else a value that no float separates from it."""
    scaled = int(value * 4**1200)
    floor = math.isqrt(scaled)
    return Fraction(2 * floor + (floor * floor != scaled), 2**1201)


def nvrtc_rounding(case: Case) -> None:
    inputs, outputs = [], []
    for (given, result), dtype, integer in (("xy", np.float64, "<i8"), ("uv", np.float32, "<i4")):
        info = np.finfo(dtype)
        huge, least, normal, step = map(float, (info.max, info.smallest_subnormal, info.tiny, info.eps))
        edges = [
            *([1, 1, -1], [1, -1, 1], [4, 2, 1], [1, least, -least], [1 + step, 1 - step, -1], [3, 3, least]),
            *([huge, huge, -huge], [-huge, 2, huge], [huge, least, 1], [-huge, -huge, 1], [huge, 1, least]),
            *([least, least, least], [-least, 0.5, 0], [3 * least, 0.5, -least], [normal, 1 - step, 0], [normal, -3, 1]),
        ]
        random = case.random.normal(size=(16, 3)) * 2.0 ** case.random.integers(-30, 30, (16, 3))
        x, rows = np.concatenate([edges, random]).astype(dtype), []
        for row in x:
            a, b, c = (Fraction(float(value)) for value in row)
            exact = [a + b, a - b, a * b, a * b + c, a / b, 1 / a, root(abs(a)), Fraction(int(row.view(integer)[0]))]
            rows.append([directed(value, dtype, (0.0, -0.0)) for value in exact])
        inputs.append(words(case, given, "in", x))
        outputs.append(words(case, result, "out", np.array(rows, dtype)))
    case.write_cuda("75", 1, 32, inputs + outputs)


def nvrtc_wmma(case: Case) -> None:
    x, s = case.random.integers(-7, 8, (33, 32)), case.random.integers(-128, 128, (33, 32), dtype="i1")

    def product(m: int, n: int, k: int, layouts: str, source: np.ndarray = x) -> np.ndarray:
        """`layouts` has an `r` or a `c` for each of A, B and the sums. B starts one line after A."""
        matrices = zip((source, source[1:], x), layouts, strict=True)
        a, b, c = ((lines if layout == "r" else lines.T).astype(int) for lines, layout in matrices)
        return (a[:m, :k] @ b[:k, :n] + c[:m, :n]).ravel("C" if layouts[2] == "r" else "F")

    singles = [(16, 16, 16, "rcr"), (32, 8, 16, "crc"), (8, 32, 16, "rrr"), (16, 16, 16, "ccr"), (8, 32, 16, "ccc")]
    nibbles = np.stack([s << 4 >> 4, s >> 4], 2).reshape(33, 64)[:, :32].astype(int)
    bits = np.unpackbits(s.view("u1")[:, :16], axis=1).astype(int)
    integers = [product(16, 16, 16, "rrr", s), product(32, 8, 16, "ccr", s.view("u1")), product(8, 32, 16, "rcc", s)]
    integers += [(lines[:8] @ lines[1:9].T).ravel() for lines in (nibbles, bits)]
    params = [case.buffer(name, dtype, "in", x) for name, dtype in (("h", "f16"), ("g", "bf16"), ("f", "f32"))]
    params += [
        case.buffer("s", "s8", "in", s),
        case.buffer("i", "s32", "in", x),
        case.buffer("singles", "f32", "out", np.array([*(product(*row) for row in singles), product(16, 16, 8, "rrr")])),
        case.buffer("halves", "f16", "out", np.array([product(16, 16, 16, "crc"), product(8, 32, 16, "rcr")])),
        case.buffer("integers", "s32", "out", np.concatenate(integers)),
        words(case, "doubles", "out", product(8, 8, 4, "crr").astype("<f8")),
    ]
    case.write_cuda("80", 1, 32, params)


def nvrtc_fragments(case: Case) -> None:
    x, lane = np.arange(32 * 32).reshape(32, 32), np.arange(32)

    def held(*corners: tuple[int, int]) -> list[np.ndarray]:
        """Four lanes share a line of each 8 x 8 tile, and each has two neighbours in it."""
        return [x[line + lane // 4, start + lane % 4 * 2 + side] for line, start in corners for side in (0, 1)]

    down, across = held((0, 0), (8, 0), (0, 8), (8, 8)), held((0, 0), (0, 8), (8, 0), (8, 8))
    tall = held((0, 0), (8, 0), (16, 0), (24, 0))
    y = np.array(2 * down + 2 * across + 2 * down + 3 * tall, "<i2")
    inputs = [case.buffer("h", "f16", "in", x), case.buffer("f", "f32", "in", x)]
    case.write_cuda("80", 1, 32, [*inputs, words(case, "y", "out", y)])


def nvrtc_vectors(case: Case) -> None:
    x, t = case.random.integers(0, WORD, (32, 4), dtype="<u4"), np.arange(32)
    singles = case.random.integers(0, 100, 80).astype("<f4")
    sums = np.concatenate([[[t[j::4].sum(), 8, -16, 4] for j in range(4)], np.stack([t, 0 * t + 3], 1)], axis=None)
    halves, pairs = np.arange(8, dtype="<f2"), (case.random.integers(-4, 4, (32, 4)) + 0.5).astype(ml_dtypes.bfloat16)
    larger = np.maximum(pairs.astype("f4"), [2, -2, 3, 0]).astype(pairs.dtype)
    after = [(halves + 32 * np.arange(1, 9)).astype("<f2"), larger]
    y = np.zeros((4, 32, 4), "<u4")
    y[0, :, :2] = singles[16:].reshape(32, 2)
    y[1, :, :2] = pairs.view("<u4")
    y[1, :, 2] = x[:, 0].copy().view("<u2").reshape(8, 8).T.copy().view("<u4").ravel()
    y[2] = np.where(t[:, None] % 2, x, ~x)
    y[3] = np.stack([x[:, 1] + x[:, 3], x[:, 2], x[:, 1], x[:, 3]], 1)

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part.view("<u2") for part in parts], axis=None)

    params = [
        words(case, "x", "in", x),
        updated(case, "singles", singles, (singles + sums).astype("<f4")),
        updated(case, "halves", joined([halves, pairs]), joined(after)),
        updated(case, "wide", x, np.pad(x.view("u1")[:, 1:], ((0, 0), (0, 1)))),
        words(case, "y", "out", y),
    ]
    case.write_cuda("90", 1, 32, params)


def signed(value: int, bits: int = 32) -> int:
    return (value + 2**bits // 2) % 2**bits - 2**bits // 2


def clamp(value: int, bits: int, is_signed: bool = True) -> int:
    lowest = -(2**bits // 2) if is_signed else 0
    return min(max(value, lowest), lowest + 2**bits - 1)


def rarer_instructions(a: int, b: int, c: int) -> list[int]:
    """The rows of `nvrtc_integers`, for one lane."""
    s, t, u, p, q = signed(a), signed(b), signed(c), b % 40, c % 40

    def parts(bits: int, function: Callable[[int, int], int], signs: str = "ss") -> list[int]:
        def split(word: int, sign: str) -> list[int]:
            return [signed(word >> at, bits) if sign == "s" else (word >> at) % 2**bits for at in range(0, 32, bits)]

        return list(map(function, split(a, signs[0]), split(b, signs[1])))

    def join(values: list[int], bits: int = 0) -> int:
        bits = bits or 32 // len(values)
        return sum(value % 2**bits << index * bits for index, value in enumerate(values))

    def permuted(table: str) -> int:
        """The ISA's table has a row for each selector, with the highest byte first."""
        return join([(b * WORD + a) >> 8 * int(digit) for digit in table.split()[c % 4][::-1]])

    def toward(value: int) -> int:
        return int(directed(Fraction(value), np.float32)[0])

    base, n = b % 32, u >> 28
    ones = [bit for bit in (range(base, 32) if n > 0 else range(base, -1, -1) if n else [base]) if a >> bit & 1]
    tables = ["3210 4321 5432 6543", "5670 6701 7012 0123", "0000 1111 2222 3333"]
    tables += ["3210 3211 3222 3333", "0000 1110 2210 3210", "1010 3232 1010 3232"]
    return [
        *(abs(s - t) + c, abs(a - b) + c, clamp((s * t >> 32) + u, 32), max(s, t, 0)),
        *(join(parts(16, int.__add__)), join(parts(16, lambda x, y: max(min(x, y), 0))), join(parts(16, max, "uu"))),
        *((2**q - 1) << p, (2 ** (q % 32) - 1) << p % 32, signed(a, min(p, 32)), a % 2 ** (p % 32)),
        *((ones + [-1] * 9)[max(abs(n), 1) - 1], 1 - a % 2, a if u >= 0 else b),
        *map(permuted, tables),
        join([clamp(t >> 15, 16), clamp(s >> 15, 16)]),
        join([clamp(t >> 22, 8, False), clamp(s >> 22, 8, False)], 8) + (c << 16),
        join([clamp(t >> 27, 4), clamp(s >> 27, 4)], 4) + (c << 8),
        c + sum(parts(8, lambda x, y: abs(x - y), "uu")),
        join(parts(16, lambda x, y: clamp(abs(x - y), 16))),
        join(parts(8, lambda x, y: clamp(x - y, 8))),
        join(parts(16, lambda x, y: clamp(x + y, 16, False), "su")),
        join(parts(8, lambda x, y: (x + y + (x + y >= 0)) >> 1)),
        c + sum(parts(8, min)),
        join(parts(8, int.__lt__, "su")),
        -((s < t) ^ (c % 2 == 0)),
        min(abs(toward(s)), abs(toward(t))) * (-1 if (s < 0) != (t < 0) else 1),
    ]


def nvrtc_integers(case: Case) -> None:
    x = case.random.integers(0, WORD, (3, 32))
    # The widths and positions 0 and 32.
    x[1:, :3] = [[40, 72, 5], [32, 80, 32]]
    y = list(zip(*(rarer_instructions(*lane) for lane in x.T.tolist()), strict=True))
    case.write_cuda("90", 1, 32, [words(case, "x", "in", x.tolist()), words(case, "y", "out", y)])


def nvrtc_library(case: Case) -> None:
    x, t = case.random.integers(0, 1000, 64), np.arange(64)
    own = x + np.pad(x[32:], (0, 32))
    columns = [
        np.where(own % 2, own + t, own**2),
        np.where(t % 2, own // 2, -own),
        (t % 3 + 1) ** 2 + np.where(t % 2, ord("d"), ord("v")),
        1 << t % 4,
        own[t // 8 * 8 + 3],
    ]
    powers = (t - 32) / 4
    low, high = (np.exp(powers + error).astype("<f2") for error in (-2e-6, 2e-6))
    assert (low == high).all(), "a value is too near a tie"
    inputs = [case.buffer("x", "s32", "in", x), case.buffer("powers", "f16", "in", powers)]
    outputs = [case.buffer("y", "s32", "out", np.stack(columns, 1)), case.buffer("exponentials", "f16", "out", low)]
    case.write_cuda("80", 1, 64, inputs + outputs)


def nvrtc_device_map(case: Case) -> None:
    x, rows = case.random.integers(1, 200, (12, 24)), 10
    box = np.pad(x[3:rows, 8:20], ((0, 1), (0, 4))).reshape(8, 2, 8)
    # The 32-byte swizzle swaps the halves of a row in every second run of 128 bytes.
    y = np.concatenate([box[:4], box[4:, ::-1]])
    case.write_cuda(
        "90a", 1, 32, [case.buffer("x", "bf16", "in", x), case.buffer("y", "bf16", "out", y), scalar("rows", rows)]
    )


CASES = [nvrtc_carry, nvrtc_rounding, nvrtc_wmma, nvrtc_fragments, nvrtc_vectors, nvrtc_integers, nvrtc_library]
CASES += [nvrtc_device_map]
