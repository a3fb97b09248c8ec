"""What one thread of `accelrt bench io` does: blocking calls, or a queue that it keeps full."""

import mmap
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import islice
from threading import Event
from typing import Any

import numpy as np

from accelrt import cuda, cufile

_BATCHES = 4


def _buffers(count: int, block: int, device: int | None) -> list[Any]:
    host = np.frombuffer(mmap.mmap(-1, count * block, mmap.MAP_PRIVATE), "uint8").reshape(count, block)
    host[:] = np.random.default_rng(0).integers(256, size=block, dtype="uint8")
    rows: Any = host if device is None else cuda.to_device(host, device)
    return [rows[index] for index in range(count)]


class BlockingJob:
    """Each call is timed."""

    def __init__(self, file: cufile.File, operation: str, block: int, device: int | None) -> None:
        self.latencies: list[int] = []
        self._transfer = getattr(file, operation)
        (self._buffer,) = _buffers(1, block, device)
        self._transfer(self._buffer, 0)  # the first one allocates staging buffers and starts threads

    def run(self, offsets: Iterator[int], stop: Event) -> int:
        """Returns the number of requests."""
        transfer, buffer, latencies, before = self._transfer, self._buffer, self.latencies, len(self.latencies)
        for offset in offsets:
            began = time.perf_counter_ns()
            transfer(buffer, offset)
            latencies.append(time.perf_counter_ns() - began)
            if stop.is_set():
                break
        return len(latencies) - before


class QueuedJob:
    """Batches keep the queue full, since a future for each request would measure Python.

    Latency is that of single requests among them, whose priority gives them the next free place.
    """

    def __init__(self, file: cufile.File, operation: str, block: int, device: int | None, queue: cufile.Queue) -> None:
        self.latencies: list[int] = []
        self._file, self._submit = file, getattr(queue, operation)
        # A large block takes several places in the queue, so fewer of them fill it.
        length = max(1, min(4 * queue.depth, (queue.depth << 20) // block))
        self._single, *rest = _buffers(1 + _BATCHES * length, block, device)
        self._groups = [rest[start : start + length] for start in range(0, len(rest), length)]
        self._submit([(file, self._single, 0)]).result()

    def run(self, offsets: Iterator[int], stop: Event) -> int:
        """Returns the number of requests."""
        idle, count = list(self._groups), 0
        busy: deque[tuple[Future[list[int]], list[Any]]] = deque()
        for offset in offsets:
            while busy and busy[0][0].done():
                future, group = busy.popleft()
                count += len(future.result())
                idle.append(group)
            while idle:
                group = idle.pop()
                places = zip(group, islice(offsets, len(group)), strict=False)
                busy.append((self._submit([(self._file, buffer, at) for buffer, at in places]), group))
            began = time.perf_counter_ns()
            self._submit([(self._file, self._single, offset)], priority=1).result()
            self.latencies.append(time.perf_counter_ns() - began)
            count += 1
            if stop.is_set():
                break
        return count + sum(len(future.result()) for future, _ in busy)
