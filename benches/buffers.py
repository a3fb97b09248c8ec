"""Files and buffers whose bytes can be verified."""

import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Contenders = dict[str, Callable[[], float]]


def write_counting(path: Path, nbytes: int) -> Path:
    """Each 8-byte word holds its own index."""
    with open(path, "wb") as file:
        for start in range(0, nbytes // 8, 1 << 23):
            np.arange(start, min(start + (1 << 23), nbytes // 8), dtype="uint64").tofile(file)
        file.flush()
        os.fsync(file.fileno())
    return path


def counting_at(offsets: list[int], block: int) -> Any:
    """The blocks that such a file has at those offsets."""
    return np.array(offsets, "uint64")[:, None] // 8 + np.arange(block // 8, dtype="uint64")


def page_aligned(nbytes: int) -> Any:
    array = np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), "uint64")
    array.fill(0)
    return array


def verified(contenders: Contenders, buffer: Any, expected: Any) -> Contenders:
    for name, measure in contenders.items():
        buffer.fill(0)
        measure()
        assert np.array_equal(buffer, expected), name
    return contenders
