"""One measurement of `accelrt bench io`."""

import mmap
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from accelrt import cuda, cufile


def open_route(path: Path, route: str, operation: str, device: int) -> cufile.File:
    mode = "r" if operation == "read" else "r+"
    if route.startswith("host"):
        return cufile.File(path, mode, "posix", direct=route == "host-direct")
    return cufile.File(path, mode, route.removeprefix("device-"), device)


def measure(
    file: cufile.File, route: str, operation: str, block: int, threads: int, seconds: float, device: int
) -> dict[str, Any]:
    transfer, block_count, stop = getattr(file, operation), file.size // block, Event()

    def prepare(seed: int) -> tuple[Any, list[int]]:
        random = np.random.default_rng(seed)
        buffer: Any = np.frombuffer(mmap.mmap(-1, block), "uint8")  # aligned to a page
        buffer[:] = random.integers(256, size=block, dtype="uint8")
        if route.startswith("device"):
            buffer = cuda.to_device(buffer, device)
        transfer(buffer, 0)  # the first one allocates staging buffers and starts threads
        return buffer, (random.integers(block_count, size=1 << 16) * block).tolist()

    def drive(buffer: Any, offsets: list[int]) -> list[int]:
        latencies = []
        for offset in cycle(offsets):
            began = time.perf_counter_ns()
            transfer(buffer, offset)
            latencies.append(time.perf_counter_ns() - began)
            if stop.is_set():
                break
        return latencies

    workloads = [prepare(seed) for seed in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        began = time.perf_counter()
        try:
            futures = [pool.submit(drive, *workload) for workload in workloads]
            time.sleep(seconds)
        finally:
            stop.set()
    if operation == "write":
        file.sync()
    elapsed = time.perf_counter() - began
    latencies = np.concatenate([future.result() for future in futures])
    percentiles = {f"p{rank}": round(float(np.percentile(latencies, rank)) / 1000, 2) for rank in (50, 90, 99)}
    return {"bytes_per_second": round(len(latencies) * block / elapsed), "latency_us": percentiles}
