"""One measurement of `accelrt bench io`."""

import os
import resource
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from accelrt import cufile
from accelrt.cli._io_jobs import BatchedJob, BlockingJob, QueuedJob

Job = BatchedJob | BlockingJob | QueuedJob
_MOST_OFFSETS = 1 << 20
_BATCHED_BELOW = 128 << 10


class Case(NamedTuple):
    route: str
    cache: str
    operation: str
    block: int
    threads: int
    depth: int

    @property
    def on_device(self) -> bool:
        return self.route.startswith("device")


def open_route(path: Path, case: Case, device: int) -> cufile.File:
    mode, direct = "r" if case.operation == "read" else "r+", case.cache == "direct"
    if case.on_device:
        return cufile.File(path, mode, case.route.removeprefix("device-"), device, direct=direct)
    return cufile.File(path, mode, "posix", direct=direct)


def _offsets(size: int, case: Case) -> list[list[int]]:
    """Each thread's share of the blocks, in a random order. They repeat only if there are more threads than blocks."""
    blocks = size // case.block
    chosen = np.random.default_rng(0).choice(blocks, min(blocks, _MOST_OFFSETS), replace=False) * case.block
    chosen = np.resize(chosen, max(len(chosen), case.threads))
    return [share.tolist() for share in np.array_split(chosen, case.threads)]


def _evict(file: cufile.File) -> None:
    os.fdatasync(file.fileno())  # dirty pages would stay
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # or reading ahead would cache the other blocks


def _storage_bytes(operation: str) -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return 512 * (usage.ru_inblock if operation == "read" else usage.ru_oublock)


def _run_pass(jobs: Sequence[Job], offsets: Sequence[Iterator[int]], seconds: float) -> int:
    """Until the time or the offsets run out. Returns the number of requests."""
    stop = Event()
    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            futures = [pool.submit(job.run, share, stop) for job, share in zip(jobs, offsets, strict=True)]
            wait(futures, seconds)
        finally:
            stop.set()
    return sum(future.result() for future in futures)


def measure(file: cufile.File, case: Case, engine: str, seconds: float, device: int) -> dict[str, Any]:
    shares, uncached = _offsets(file.size, case), case.cache == "uncached"
    work = file, case.operation, case.block, device if case.on_device else None
    with ExitStack() as stack:
        queues = [stack.enter_context(cufile.Queue(case.depth, engine)) for _ in shares if case.depth > 1]
        kind = BatchedJob if case.block < _BATCHED_BELOW else QueuedJob
        jobs: Sequence[Job] = [kind(*work, queue) for queue in queues] or [BlockingJob(*work) for _ in shares]
        requests, elapsed, stored_before = 0, 0.0, _storage_bytes(case.operation)
        while elapsed < seconds:
            if uncached:
                _evict(file)
            offsets = [iter(share) if uncached else cycle(share) for share in shares]
            began = time.perf_counter()
            requests += _run_pass(jobs, offsets, seconds - elapsed)
            if case.operation == "write":
                file.sync()
            elapsed += time.perf_counter() - began
        stored = _storage_bytes(case.operation) - stored_before
        engine_used = queues[0].engine if queues else "blocking"
    latencies = np.concatenate([job.latencies for job in jobs])
    return {
        "engine": engine_used,
        "bytes_per_second": round(requests * case.block / elapsed),
        "requests_per_second": round(requests / elapsed),
        "latency_us": {f"p{rank}": round(float(np.percentile(latencies, rank)) / 1000, 2) for rank in (50, 90, 99)},
        "latency_samples": len(latencies),
        "storage_ratio": round(stored / (requests * case.block), 3),
    }
