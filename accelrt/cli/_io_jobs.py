"""What one thread of `accelrt bench io` does: blocking calls, or a queue that it keeps full."""

import mmap
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from queue import SimpleQueue
from threading import Event
from typing import Any

import numpy as np

from accelrt import cuda, cufile

_BATCHES = 4
_MOST_BYTES = 1 << 30  # in flight for one thread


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
    """Each request is timed, and is replaced as soon as it ends."""

    def __init__(self, file: cufile.File, operation: str, block: int, device: int | None, queue: cufile.Queue) -> None:
        self.latencies: list[int] = []
        self._file, self._submit = file, getattr(queue, operation)
        self._buffers = _buffers(max(2, min(queue.depth, _MOST_BYTES // block)), block, device)
        self._ended: SimpleQueue[tuple[Any, Future[list[int]]]] = SimpleQueue()
        self._submit([(file, self._buffers[0], 0)]).result()

    def _note_end(self, buffer: Any, began: int, future: Future[list[int]]) -> None:
        self.latencies.append(time.perf_counter_ns() - began)
        self._ended.put((buffer, future))

    def _next_free(self) -> Any:
        buffer, future = self._ended.get()
        future.result()
        return buffer

    def run(self, offsets: Iterator[int], stop: Event) -> int:
        """Returns the number of requests."""
        idle, before = list(self._buffers), len(self.latencies)
        for offset in offsets:
            buffer = idle.pop() if idle else self._next_free()
            note_end = partial(self._note_end, buffer, time.perf_counter_ns())
            self._submit([(self._file, buffer, offset)]).add_done_callback(note_end)
            if stop.is_set():
                break
        while len(idle) < len(self._buffers):
            idle.append(self._next_free())
        return len(self.latencies) - before


class BatchedJob:
    """Batches keep the queue full, since a future for each small request would measure Python.

    Latency is that of single requests among them, whose priority gives them the next free place.
    """

    def __init__(self, file: cufile.File, operation: str, block: int, device: int | None, queue: cufile.Queue) -> None:
        self.latencies: list[int] = []
        self._file, self._submit = file, getattr(queue, operation)
        length = 4 * queue.depth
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
