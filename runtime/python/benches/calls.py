"""What a call costs on the host, against `torch.mm` of two 1x1 CPU tensors. Run it with `tests/python --bench`.

The driver does nothing, so the times leave out what a real one takes to launch a kernel.
"""

import sys
from itertools import cycle
from timeit import Timer

import torch

import kernelpack

ROUNDS, CALLS = 200, 2000
PEER = "torch.mm(one, one)"
# Each must take less time than the peer.
LIMITED = [
    "kernelpack.matmul(a, b)",
    "kernelpack.matmul(a, b, out=c)",
    "kernelpack.matmul(tiny, tiny)",
    "a @ b",
]
OTHERS = [
    "kernelpack.matmul(a, b, bias=bias, activation='relu')",
    "kernelpack.matmul(next(new_shapes), b)",
    "kernelpack.max_pool(image, 2)",
    "kernelpack.conv(image, weight, padding=1)",
]


def main() -> int:
    names = {
        "kernelpack": kernelpack,
        "torch": torch,
        "one": torch.ones(1, 1),
        "tiny": kernelpack.empty((1, 1), "float32"),
        "a": kernelpack.empty((16, 4096), "float16"),
        # So many that none of their plans is kept until it is needed again.
        "new_shapes": cycle([kernelpack.empty((rows, 4096), "float16") for rows in range(1, 65)]),
        "b": kernelpack.empty((4096, 4096), "float16").T,
        "c": kernelpack.empty((16, 4096), "float16"),
        "bias": kernelpack.empty((4096,), "float16"),
        "image": kernelpack.empty((8, 64, 56, 56), "float16", layout="nhwc"),
        "weight": kernelpack.prepare(kernelpack.empty((64, 64, 3, 3), "float16", layout="nhwc")),
    }
    timers = {call: Timer(call, globals=names) for call in [PEER, *LIMITED, *OTHERS]}
    # They take turns, so that a busy moment on the machine slows them all.
    rounds = [{call: timer.timeit(CALLS) / CALLS for call, timer in timers.items()} for _ in range(ROUNDS)]
    seconds = {call: min(one[call] for one in rounds) for call in timers}

    print(f"Measured on the CPU, with PyTorch {torch.__version__}; the fastest of {ROUNDS} rounds")
    for call, time in seconds.items():
        limit = "  (limit 1)" if call in LIMITED else ""
        print(f"{call:56}{time * 1e6:6.2f} us{time / seconds[PEER]:6.2f}{limit}")
    return int(any(seconds[call] >= seconds[PEER] for call in LIMITED))


if __name__ == "__main__":
    sys.exit(main())
