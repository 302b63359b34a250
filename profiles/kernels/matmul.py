"""C = A B in half precision, in the manner of Triton's tutorial: pointers, strides and masks."""

import triton
import triton.language as tl


def tile(m: int, n: int, k: int, warps: int, stages: int) -> triton.Config:
    return triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP_M": 8}, num_warps=warps, num_stages=stages)


@triton.autotune(
    configs=[tile(128, 256, 64, 8, 3), tile(128, 128, 64, 4, 4), tile(64, 128, 64, 4, 4), tile(32, 64, 64, 2, 5)],
    key=["M", "N", "K"],
)
@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K,
    stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    ACTIVATION: tl.constexpr = "none",
):  # fmt: skip
    # Programs go down a group of rows before they go across, so that neighbours share tiles of B in L2.
    per_group = GROUP_M * tl.cdiv(N, BLOCK_N)
    group, place = tl.program_id(0) // per_group, tl.program_id(0) % per_group
    height = min(tl.cdiv(M, BLOCK_M) - group * GROUP_M, GROUP_M)
    rows = (group * GROUP_M + place % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = place // height * BLOCK_N + tl.arange(0, BLOCK_N)

    # What lies past an edge wraps around, and is not stored.
    depth = tl.arange(0, BLOCK_K)
    a_tile = a_ptr + (rows % M)[:, None] * stride_am + depth[None, :] * stride_ak
    b_tile = b_ptr + depth[:, None] * stride_bk + (columns % N)[None, :] * stride_bn
    sums = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for done in range(0, K, BLOCK_K):
        a = tl.load(a_tile, mask=depth[None, :] < K - done, other=0.0)
        b = tl.load(b_tile, mask=depth[:, None] < K - done, other=0.0)
        sums = tl.dot(a, b, sums)
        a_tile += BLOCK_K * stride_ak
        b_tile += BLOCK_K * stride_bk

    if ACTIVATION == "relu":
        sums = tl.maximum(sums, 0.0)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c_ptr + rows[:, None] * stride_cm + columns[None, :] * stride_cn, sums.to(tl.float16), mask=inside)
