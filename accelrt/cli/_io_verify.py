"""`accelrt bench io --verify`: make a thread's requests again, and compare each block with a plain read of it."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

import accelrt
from accelrt import cuda
from accelrt.cli._io_client import Client, Tally

_NO_DEADLINE = 2**63 - 1


def _require_same(path: str, offset: int, expected: NDArray[Any], write: bool) -> None:
    with open(path, "rb") as file:  # the measured descriptor may have O_DIRECT
        file.seek(offset)
        stored = file.read(len(expected))
    if stored != expected.tobytes():
        what = "the file does not hold what was written" if write else "a read did not give what the file holds"
        raise accelrt.Error(f"--verify: {what}, in the {len(expected)} bytes at offset {offset} of {path}")


def verify(client: Client, buffers: Any, count: int) -> int:
    """Check the first `count` requests, which must be for different blocks. Returns how many bytes were checked."""
    random, tally, (rows, block) = np.random.default_rng(), Tally(), buffers.shape
    on_device = isinstance(buffers, cuda.Array)
    for first in range(0, count, rows):
        # New bytes each time show up a read or a write that did nothing.
        sent = np.frombuffer(random.bytes(min(rows, count - first) * block), "uint8").reshape(-1, block)
        used = buffers[: len(sent)]
        (cuda.copy if on_device else np.copyto)(used, sent)
        if client.run(tally, first, len(sent), _NO_DEADLINE) < len(sent):
            break  # it was stopped
        received = used.numpy() if on_device else used
        for row in range(len(sent)):
            file, offset, write = client.request(first + row)
            _require_same(os.fsdecode(file.path), offset, (sent if write else received)[row], write)
    return int(tally.requests * block)
