"""Recording the shapes that a program runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native


@contextmanager
def record(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Counts the shapes that all threads run in the block, and writes files such as `gemm.csv` for a profile."""
    os.makedirs(folder, exist_ok=True)
    _native.start_recording()
    try:
        yield
    finally:
        _native.stop_recording(folder)
