"""One measurement of `accelrt bench io`."""

import mmap
import os
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import accelrt
from accelrt import cuda, cufile
from accelrt.cli._io_client import Client, Tally
from accelrt.cli._io_verify import verify
from accelrt.cli._threads import on_each

_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
_MOST_BYTES = 1 << 30  # in flight for one thread
_PIECE_BYTES = 1 << 20  # a queue cuts a larger request into pieces, and its depth counts those
_QUEUE_DEPTH_LIMIT = 1024
_SPARES = 64
_SPARE_BYTES = 4 << 20
_GPU_PAGE = 64 << 10
_ENDLESS = 1 << 62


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


class Settings(NamedTuple):
    """What the cases of one command have in common."""

    pattern: str
    mix: float | None
    engine: str
    seconds: float
    device: int
    register: bool
    verify: bool


@dataclass
class _Thread:
    client: Client
    buffers: Any
    share: range
    repeats_another: bool
    made: int = 0
    tally: Tally = field(default_factory=Tally)

    def warm_up(self, deadline: int) -> None:
        """The first requests start threads and allocate staging buffers."""
        self.made = self.client.run(Tally(), 0, len(self.buffers), deadline)

    def run(self, once: bool, deadline: int) -> None:
        self.made += self.client.run(self.tally, self.made, len(self.share) if once else _ENDLESS, deadline)

    def verify(self) -> int:
        return 0 if self.repeats_another else verify(self.client, self.buffers, min(self.made, len(self.share)))


class Load(NamedTuple):
    case: Case
    settings: Settings
    files: list[cufile.File]
    threads: list[_Thread]
    engine: Callable[[], str]
    registered: bool

    def stop(self) -> None:
        for thread in self.threads:
            thread.client.stop()


def _open(path: Path, case: Case, device: int) -> cufile.File:
    mode, direct = "r" if case.operation == "read" else "r+", case.cache == "direct"
    if case.on_device:
        return cufile.File(path, mode, case.route.removeprefix("device-"), device, direct=direct, cached=not direct)
    return cufile.File(path, mode, "posix", direct=direct, cached=not direct)


def _buffers(count: int, block: int, device: int | None) -> Any:
    host = np.frombuffer(mmap.mmap(-1, count * block, mmap.MAP_PRIVATE), "uint8").reshape(count, block)
    host[:] = np.frombuffer(np.random.default_rng().bytes(block), "uint8")
    if device is None:
        return host
    room = cuda.empty(host.size + _GPU_PAGE, "uint8", device)
    aligned = room[-room.ptr % _GPU_PAGE :][: host.size].reshape(count, block)
    cuda.copy(aligned, host)
    return aligned


def _register(buffers: cuda.Array) -> cufile.Registration:
    try:
        return cufile.register(buffers)
    except accelrt.Error as error:
        raise accelrt.Unsupported(f"{error}. --no-register measures without registering the buffers") from None


@contextmanager
def prepare(paths: Sequence[Path], length: int, case: Case, settings: Settings) -> Iterator[Load]:
    """Each thread gets a stretch of the blocks. Two have the same block only if there are more threads than blocks."""
    file_blocks, queued = length // case.block, case.depth > 1
    blocks, pieces = len(paths) * file_blocks, -(-case.block // _PIECE_BYTES)
    depth = min(case.depth, max(2, _MOST_BYTES // case.block))
    spares = min(_SPARES, _SPARE_BYTES // case.block) if queued and pieces == 1 else 0
    read_share = float(case.operation == "read") if settings.mix is None else settings.mix
    registered = case.route == "device-cufile" and settings.register
    with ExitStack() as stack:
        files = [stack.enter_context(_open(path, case, settings.device)) for path in paths]
        threads, queue, sharers = [], None, min(case.threads, blocks)
        for number in range(case.threads):
            share = range(number % sharers * blocks // sharers, (number % sharers + 1) * blocks // sharers)
            buffers = _buffers(depth + spares, case.block, settings.device if case.on_device else None)
            if registered:
                stack.enter_context(_register(buffers))
            if queued:
                queue = stack.enter_context(cufile.Queue(min(depth * pieces, _QUEUE_DEPTH_LIMIT), settings.engine))
            client = Client(files, file_blocks, share, buffers, queue, depth, settings.pattern == "random", read_share)
            threads.append(_Thread(client, buffers, share, number >= sharers))
        yield Load(case, settings, files, threads, lambda: queue.engine if queue else "blocking", registered)


def _evict(file: cufile.File, pattern: str) -> None:
    os.fdatasync(file.fileno())  # dirty pages would stay
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    # Between random blocks, reading ahead would cache the others.
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM if pattern == "random" else os.POSIX_FADV_SEQUENTIAL)


def _usage() -> Counter[str]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return Counter(
        nanoseconds=time.monotonic_ns(),
        cpu_nanoseconds=time.process_time_ns(),
        read=512 * usage.ru_inblock,
        write=512 * usage.ru_oublock,
    )


def _percentiles(tallies: Sequence[Tally]) -> dict[str, float]:
    latencies: Counter[int] = Counter()
    for tally in tallies:
        latencies.update(tally.latencies())
    times = sorted(latencies)
    up_to = np.cumsum([latencies[each] for each in times])
    return {name: round(times[up_to.searchsorted(rank * up_to[-1])] / 1000, 2) for name, rank in _PERCENTILES.items()}


def _run_passes(pool: ThreadPoolExecutor, load: Load) -> Counter[str]:
    """Returns what they used. An uncached pass ends once it has been to every block."""
    case, duration = load.case, max(int(load.settings.seconds * 1e9), 1)
    uncached, written = case.cache == "uncached", [] if case.operation == "read" else load.files
    used: Counter[str] = Counter()
    on_each(pool, partial(_Thread.warm_up, deadline=time.monotonic_ns() + duration), load.threads, load.stop)
    for file in written:
        file.sync()
    while used["nanoseconds"] < duration:
        # A direct write would otherwise be timed dropping the cached copy of its block.
        for file in load.files if uncached else written if case.cache == "direct" else ():
            _evict(file, load.settings.pattern)
        before = _usage()
        deadline = before["nanoseconds"] + duration - used["nanoseconds"]
        on_each(pool, partial(_Thread.run, once=uncached, deadline=deadline), load.threads, load.stop)
        for file in written:
            file.sync()
        used += _usage() - before
    return used


def measure(load: Load) -> dict[str, Any]:
    case = load.case
    with ThreadPoolExecutor(case.threads) as pool:
        used = _run_passes(pool, load)
        try:
            verified = sum(on_each(pool, _Thread.verify, load.threads, load.stop)) if load.settings.verify else 0
        except accelrt.Error as error:
            raise accelrt.Error(f"{error}, by the {case.route} route") from None
    tallies, seconds = [thread.tally for thread in load.threads], used["nanoseconds"] / 1e9
    requests = sum(tally.requests for tally in tallies)
    stored = used["read"] + used["write"] if case.operation == "mixed" else used[case.operation]
    return {
        "engine": load.engine(),
        "registered": load.registered,
        "bytes_per_second": round(requests * case.block / seconds),
        "requests_per_second": round(requests / seconds),
        "seconds": round(seconds, 6),
        "cpu_seconds": round(used["cpu_nanoseconds"] / 1e9, 6),
        "latency_us": _percentiles(tallies),
        "latency_samples": requests,
        "read_share": round(1 - sum(tally.writes for tally in tallies) / requests, 4),
        "storage_ratio": round(stored / (requests * case.block), 3),
        "verified_bytes": verified,
    }
