"""The I/O queue on a real disk, beside fio and Python's thread pools. Every byte that Python moves is verified."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import fio
import numpy as np
import pytest
from buffers import Contenders, counting_at, page_aligned, verified, write_counting
from harness import timed

from accelrt import cufile

KIB, MIB = 1 << 10, 1 << 20
FILE_BYTES = 1024 * MIB
# A block's size, and how many of them keep a disk busy for about as long as fio runs.
BLOCKS = {"4KiB": (4 * KIB, 40_000), "64KiB": (64 * KIB, 12_000), "1MiB": (MIB, 1024)}
Requests = list[tuple[Any, int]]


@pytest.fixture(scope="module")
def path(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    yield (path := write_counting(tmp_path_factory.mktemp("queue") / "data.bin", FILE_BYTES))
    path.unlink()


@pytest.fixture
def direct(path: Path) -> Iterator[cufile.File]:
    with cufile.File(path, direct=True) as file:
        yield file


@pytest.fixture
def cached(path: Path) -> Iterator[cufile.File]:
    with cufile.File(path) as file:
        file.read(np.empty(FILE_BYTES, "uint8"))
        yield file


@pytest.fixture
def folder(tmp_path: Path) -> Iterator[Path]:
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def pools() -> Iterator[dict[str, ThreadPoolExecutor]]:
    with ExitStack() as stack:
        yield {f"a pool of {size}": stack.enter_context(ThreadPoolExecutor(size)) for size in (1, 2, 4, 8, 32)}


def scattered(block: int, count: int) -> tuple[Requests, Any, Any]:
    """Requests for distinct random blocks, as fio makes them; their buffer; and what the file has for it."""
    offsets = (np.random.default_rng(0).permutation(FILE_BYTES // block)[:count] * block).tolist()
    buffer = page_aligned(count * block).reshape(count, -1)
    return list(zip(buffer, offsets, strict=True)), buffer, counting_at(offsets, block)


def asynchronous_fio(path: Path, operation: str, block: int) -> Contenders:
    jobs = ["fio, io_uring", "fio, libaio"] if cufile.default_queue().engine == "io_uring" else ["fio, libaio"]
    return {job: fio.contender(job, path, operation, block) for job in jobs}


@pytest.mark.parametrize("size", BLOCKS)
def test_direct_reads(compare: Any, path: Path, direct: cufile.File, size: str) -> None:
    block, count = BLOCKS[size]
    requests, buffer, expected = scattered(block, count)
    ours = verified({"accelrt": timed(lambda: direct.read_many(requests), count)}, buffer, expected)
    peers = asynchronous_fio(path, "read", block)
    result = compare(f"random direct reads of {size} by {cufile.default_queue().engine}", ours | peers, "us", 5)
    result.faster("accelrt", result.best(peers), 0.9)


@pytest.mark.parametrize("size", BLOCKS)
def test_thread_engine(compare: Any, path: Path, direct: cufile.File, size: str) -> None:
    block, count = BLOCKS[size]
    requests, buffer, expected = scattered(block, count)
    batch = [(direct, *request) for request in requests]
    with cufile.Queue(engine="threads") as queue:
        ours = verified({"accelrt": timed(lambda: queue.read(batch).result(), count)}, buffer, expected)
        peer = {"fio, 32 threads": fio.contender("fio, 32 threads", path, "read", block)}
        result = compare(f"random direct reads of {size} on the thread engine", ours | peer, "us", 5)
    result.faster("accelrt", "fio, 32 threads", 0.9)


def test_direct_writes(compare: Any, folder: Path) -> None:
    block, count = 64 * KIB, 8000
    path = write_counting(folder / "written.bin", FILE_BYTES)
    requests, buffer, expected = scattered(block, count)
    buffer[:] = ~expected
    with cufile.File(path, "r+", direct=True) as file:
        peers = asynchronous_fio(path, "write", block)
        ours = {"accelrt": timed(lambda: file.write_many(requests), count)}  # last, so that its bytes stay
        result = compare("random direct writes of 64KiB", peers | ours, "us", 5)
    with open(path, "rb") as written:
        assert all(os.pread(written.fileno(), block, offset) == row.tobytes() for row, offset in requests)
    result.faster("accelrt", result.best(peers), 0.9)


def read_by_futures(file: cufile.File, requests: Requests) -> None:
    for future in [file.submit_read(block, offset) for block, offset in requests]:
        future.result()


def test_futures(compare: Any, cached: cufile.File, pools: dict[str, ThreadPoolExecutor]) -> None:
    requests, buffer, expected = scattered(4 * KIB, 5000)
    descriptor = cached.fileno()

    def by_pool(pool: ThreadPoolExecutor) -> None:
        for future in [pool.submit(os.preadv, descriptor, [block], offset) for block, offset in requests]:
            future.result()

    contenders = {"accelrt": timed(partial(read_by_futures, cached, requests), len(requests))}
    contenders |= {name: timed(partial(by_pool, pool), len(requests)) for name, pool in pools.items()}
    result = compare("5,000 futures of a cached 4 KiB read", verified(contenders, buffer, expected), "us", 7)
    result.faster("accelrt", result.best(pools), 2.5)


Submit = Callable[[Any, int], Future[int]]


def tail_latency(submit_small: Submit, submit_bulk: Submit, bulk: Any) -> float:
    """The 99th percentile of small reads, while each row of `bulk` is read again and again."""
    small, random, stop = page_aligned(4 * KIB), np.random.default_rng(0), threading.Event()
    latencies = []

    def keep_reading(index: int) -> None:
        while not stop.is_set():
            assert submit_bulk(bulk[index], index * bulk[index].nbytes).result() == bulk[index].nbytes

    with ThreadPoolExecutor(len(bulk)) as feeders:
        feeding = [feeders.submit(keep_reading, index) for index in range(len(bulk))]
        deadline = time.perf_counter() + 0.7
        try:
            while time.perf_counter() < deadline:
                time.sleep(0.002)
                offset = int(random.integers(FILE_BYTES // small.nbytes)) * small.nbytes
                began = time.perf_counter()
                submit_small(small, offset).result()
                latencies.append(time.perf_counter() - began)
                assert np.array_equal(small, counting_at([offset], small.nbytes)[0])
        finally:
            stop.set()
    for each in feeding:
        each.result()
    return float(np.percentile(latencies, 99))


def test_latency_beside_bulk(compare: Any, direct: cufile.File, pools: dict[str, ThreadPoolExecutor]) -> None:
    bulk = page_aligned(FILE_BYTES // 2).reshape(4, -1)

    def on(pool: ThreadPoolExecutor) -> Submit:
        return lambda buffer, offset: pool.submit(os.preadv, direct.fileno(), [buffer], offset)

    full, roomy = on(pools["a pool of 4"]), on(pools["a pool of 8"])
    contenders = {
        "accelrt": partial(tail_latency, partial(direct.submit_read, priority=1), direct.submit_read, bulk),
        "accelrt with no priority": partial(tail_latency, direct.submit_read, direct.submit_read, bulk),
        "a pool that the bulk fills": partial(tail_latency, full, full, bulk),
        "a pool with threads to spare": partial(tail_latency, roomy, roomy, bulk),
    }
    result = compare("a direct 4 KiB read beside four of 128 MiB, 99th percentile", contenders, "ms", 3)
    assert np.array_equal(bulk.ravel(), np.arange(bulk.size, dtype="uint64"))
    result.faster("accelrt", "a pool that the bulk fills", 20)
    result.faster("accelrt", "a pool with threads to spare")


def write_file(name: str, block: Any) -> None:
    with open(name, "wb", buffering=0) as file:
        os.pwrite(file.fileno(), block, 0)


def read_file(name: str, block: Any) -> None:
    with open(name, "rb", buffering=0) as file:
        os.preadv(file.fileno(), [block], 0)


class Files:
    """A file for each row of a buffer."""

    def __init__(self, folder: Path, count: int, nbytes: int) -> None:
        folder.mkdir()
        self.folder = folder
        self.names = [str(folder / f"{index}.bin") for index in range(count)]
        self.expected = counting_at([index * nbytes for index in range(count)], nbytes)
        self.buffer = page_aligned(count * nbytes).reshape(count, -1)
        self.buffer[:] = self.expected
        self.rows = list(self.buffer)
        self.requests = [(name, row, 0) for name, row in zip(self.names, self.rows, strict=True)]

    def write(self) -> None:
        cufile.default_queue().write(self.requests).result()

    def read(self) -> None:
        cufile.default_queue().read(self.requests).result()

    def on_pool(self, pool: ThreadPoolExecutor, transfer: Callable[[str, Any], None]) -> None:
        list(pool.map(transfer, self.names, self.rows))

    def remove(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()

    def evict(self) -> None:
        for name in self.names:
            with open(name, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def verify(self) -> None:
        for name, row in zip(self.names, self.expected, strict=True):
            assert Path(name).read_bytes() == row.tobytes()


def test_files_written(compare: Any, folder: Path, pools: dict[str, ThreadPoolExecutor]) -> None:
    """The pools do less: their files can be seen half written."""
    files = Files(folder / "blocks", 2000, 256 * KIB)
    runs = {"accelrt": files.write} | {name: partial(files.on_pool, pool, write_file) for name, pool in pools.items()}
    contenders = {name: timed(write, before=files.remove) for name, write in runs.items()}
    for measure in contenders.values():
        measure()
        files.verify()
    result = compare("2,000 new files of 256 KiB, written by path", contenders, "ms", 5)
    result.faster("accelrt", result.best(pools), 1.5)


@pytest.mark.parametrize("state", ["cached", "cold"])
def test_files_read(compare: Any, folder: Path, pools: dict[str, ThreadPoolExecutor], state: str) -> None:
    files = Files(folder / "blocks", 2000, 256 * KIB)
    files.write()
    os.sync()  # a dirty page cannot be evicted, and writing it back would disturb the rounds
    runs = {"accelrt": files.read} | {name: partial(files.on_pool, pool, read_file) for name, pool in pools.items()}
    contenders = {name: timed(read, before=files.evict if state == "cold" else None) for name, read in runs.items()}
    verified(contenders, files.buffer, files.expected)
    result = compare(f"2,000 {state} files of 256 KiB, read by path", contenders, "ms", 3 if state == "cold" else 7)
    result.faster("accelrt", result.best(pools), 1.5)


def test_cached_small_reads(compare: Any, cached: cufile.File) -> None:
    requests, buffer, expected = scattered(4 * KIB, 4096)
    descriptor, preadv = cached.fileno(), os.preadv

    def one_by_one() -> None:
        for block, offset in requests:
            cached.read(block, offset)

    def by_preadv() -> None:
        for block, offset in requests:
            preadv(descriptor, [block], offset)

    runs: dict[str, Callable[[], object]] = {
        "accelrt": one_by_one,
        "accelrt read_many": partial(cached.read_many, requests),
        "os.preadv": by_preadv,
    }
    contenders = {name: timed(read, len(requests)) for name, read in runs.items()}
    result = compare("cached reads of 4 KiB", verified(contenders, buffer, expected))
    result.faster("accelrt", "os.preadv", 1.1)
    result.faster("accelrt read_many", "os.preadv", 2.2)


def test_cached_large_read(compare: Any, cached: cufile.File) -> None:
    buffer = page_aligned(512 * MIB)
    contenders = {
        "accelrt": timed(lambda: cached.read(buffer, 0)),
        "os.preadv": timed(lambda: os.preadv(cached.fileno(), [buffer], 0)),
    }
    verified(contenders, buffer, np.arange(buffer.size, dtype="uint64"))
    compare("a cached read of 512 MiB", contenders, "ms", 11).faster("accelrt", "os.preadv", 1.3)


@pytest.mark.parametrize("form", ["direct requests", "cached requests", "futures"])
def test_growth_with_requests(compare: Any, request: pytest.FixtureRequest, form: str) -> None:
    file = request.getfixturevalue("cached" if form == "cached requests" else "direct")
    read = partial(read_by_futures, file) if form == "futures" else file.read_many
    requests, buffer, expected = scattered(4 * KIB, 50_000)
    contenders = verified({"50,000": timed(partial(read, requests))}, buffer, expected)
    # The same blocks in ten parts, so that the processor's caches favour neither.
    tenths = [requests[start : start + 5000] for start in range(0, len(requests), 5000)]
    contenders["5,000"] = timed(lambda: [read(tenth) for tenth in tenths], len(tenths))
    compare(f"ten times the {form}", contenders, "ms", 3).within("50,000", "5,000", 12)


def test_growth_with_files(compare: Any, folder: Path) -> None:
    sets = {"2,000": Files(folder / "few", 2000, 4 * KIB), "20,000": Files(folder / "many", 20_000, 4 * KIB)}
    contenders = {}
    for count, files in sets.items():
        contenders[f"writing {count}"] = timed(files.write, before=files.remove)
        files.write()
        contenders |= verified({f"reading {count}": timed(files.read)}, files.buffer, files.expected)
    result = compare("ten times the files, of 4 KiB", contenders, "ms", 3)
    result.within("writing 20,000", "writing 2,000", 12)
    result.within("reading 20,000", "reading 2,000", 12)
