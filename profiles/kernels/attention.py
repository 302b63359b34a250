"""Causal attention with an online softmax, in the manner of Triton's tutorial: tensor descriptors from the host."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


def has_tma() -> bool:
    return triton.runtime.driver.active.get_current_target().arch >= 90


configs = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n}, num_warps=warps, num_stages=3 if has_tma() else 2)
    for m, n, warps in [(64, 64, 4), (128, 64, 4), (128, 128, 8)]
]


@triton.jit
def attend(sums, total, peak, q, desc_k, desc_v, head, rows, begin, end, scale,
           BLOCK_N: tl.constexpr, HEAD_DIM: tl.constexpr, MASKED: tl.constexpr):  # fmt: skip
    for start in range(begin, end, BLOCK_N):
        k = desc_k.load([head, start, 0]).reshape(BLOCK_N, HEAD_DIM)
        scores = tl.dot(q, k.T) * scale
        if MASKED:
            scores = tl.where(start + tl.arange(0, BLOCK_N)[None, :] <= rows[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.math.exp2(scores - new_peak[:, None])
        decay = tl.math.exp2(peak - new_peak)
        v = desc_v.load([head, start, 0]).reshape(BLOCK_N, HEAD_DIM)
        sums = tl.dot(weights.to(tl.float16), v, sums * decay[:, None])
        total = total * decay + tl.sum(weights, 1)
        peak = new_peak
    return sums, total, peak


@triton.autotune(configs=configs, key=["HEAD_DIM"])
@triton.jit
def attention_kernel(desc_q, desc_k, desc_v, desc_o, sm_scale,
                     HEAD_DIM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):  # fmt: skip
    first, head = tl.program_id(0) * BLOCK_M, tl.program_id(1)
    rows = first + tl.arange(0, BLOCK_M)
    q = desc_q.load([head, first, 0]).reshape(BLOCK_M, HEAD_DIM)
    sums = tl.zeros((BLOCK_M, HEAD_DIM), dtype=tl.float32)
    total = tl.zeros((BLOCK_M,), dtype=tl.float32)
    peak = tl.full((BLOCK_M,), -float("inf"), dtype=tl.float32)

    # Only the keys on the diagonal need a mask.
    scale = sm_scale * LOG2_E
    sums, total, peak = attend(
        sums, total, peak, q, desc_k, desc_v, head, rows, 0, first, scale, BLOCK_N, HEAD_DIM, False
    )
    sums, total, peak = attend(
        sums, total, peak, q, desc_k, desc_v, head, rows, first, first + BLOCK_M, scale, BLOCK_N, HEAD_DIM, True
    )
    desc_o.store([head, first, 0], (sums / total[:, None]).to(tl.float16).reshape(1, BLOCK_M, HEAD_DIM))
