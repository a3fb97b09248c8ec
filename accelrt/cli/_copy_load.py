"""One measurement of `accelrt bench copy`."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import accelrt
from accelrt import cuda
from accelrt.cli._threads import on_each

_ROUNDS = 10  # about how often a measurement waits for its stream

# Where a copy's target or source is: on the GPU with that ordinal, or in "pinned" or "pageable" memory.
Place = int | str


class Way(NamedTuple):
    target: Place
    source: Place
    device: int  # whose stream carries it


def _empty(place: Place, size: int, device: int) -> Any:
    if isinstance(place, int):
        return cuda.empty(size, "uint8", place)
    return np.asarray(cuda.empty_pinned(size, "uint8", device)) if place == "pinned" else np.empty(size, "uint8")


def _holding(content: NDArray[Any], place: Place, device: int) -> Any:
    array = _empty(place, len(content), device)
    (cuda.copy if isinstance(place, int) else np.copyto)(array, content)
    return array


class _Copier:
    """The copies of one way, on a stream of their own."""

    def __init__(self, stack: ExitStack, way: Way, size: int, page: int | None) -> None:
        self._way, self._page = way, page or size
        self._content = np.arange(1, size // 8 + 2, dtype="uint64").view("uint8")[:size]
        self._target = _holding(np.zeros(size, "uint8"), way.target, way.device)
        source = _holding(self._content, way.source, way.device)
        self._stream = stack.enter_context(cuda.Stream(way.device))
        self._enqueue = self._batches(source) if page else self._whole_copies(stack, source)
        self._run_round(1)

    def _whole_copies(self, stack: ExitStack, source: Any) -> Callable[[int], object]:
        plan = stack.enter_context(accelrt.Plan())
        plan.copy_async(self._target, source, self._stream)
        return plan.run

    def _batches(self, source: Any) -> Callable[[int], object]:
        targets, sources, stream = self._target.reshape(-1, self._page), source.reshape(-1, self._page), self._stream
        # In reverse order no two pages are neighbours at both ends, so none are merged.
        pairs = [(targets[len(targets) - 1 - index], sources[index]) for index in range(len(sources))]

        def enqueue(times: int) -> None:
            for _ in range(times):
                cuda.copy_many_async(pairs, stream)

        return enqueue

    def _run_round(self, times: int) -> None:
        self._enqueue(times)
        self._stream.synchronize()

    def run(self, began: float, seconds: float, stop: Event) -> int:
        """Returns how many copies it made."""
        copies, times = 0, 1
        while not stop.is_set():
            round_began = time.perf_counter()
            self._run_round(times)
            copies, now = copies + times, time.perf_counter()
            if now >= began + seconds:
                break
            if now - round_began < min(seconds / _ROUNDS, 0.05):
                times *= 2
        return copies

    def verify(self) -> None:
        arrived = self._target.numpy() if isinstance(self._target, cuda.Array) else self._target
        if not np.array_equal(arrived.reshape(-1, self._page)[::-1], self._content.reshape(-1, self._page)):
            source, target = (
                f"GPU {place}" if isinstance(place, int) else f"{place} memory"
                for place in (self._way.source, self._way.target)
            )
            raise accelrt.Error(f"a copy of {len(arrived)} bytes from {source} to {target} gave the wrong bytes")


def measure(ways: list[Way], size: int, page: int | None, seconds: float) -> dict[str, Any]:
    """Each way has a thread, since a copy of pageable memory keeps the thread that enqueues it."""
    with ExitStack() as stack:
        copiers, stop = [_Copier(stack, way, size, page) for way in ways], Event()
        with ThreadPoolExecutor(len(copiers)) as pool:
            began, cpu_began = time.perf_counter(), time.process_time()
            copies = sum(on_each(pool, lambda copier: copier.run(began, seconds, stop), copiers, stop.set))
            elapsed, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
        for copier in copiers:
            copier.verify()
    return {
        "bytes_per_second": round(copies * size / elapsed),
        "copies": copies,
        "seconds": round(elapsed, 6),
        "cpu_seconds": round(cpu_seconds, 6),
    }
